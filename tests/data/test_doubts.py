"""Where the data contradict a guess, the reader asks, and its advice leads to the right graph."""

import numpy as np
import pandas as pd
import pytest

from gnnops.data import load
from tests.data.helpers import edges, ids, labels_by_id, refusal, write

TIMES = 1_700_000_000 + np.arange(60)


@pytest.fixture
def read(tmp_path):
    """Load a ring of 60 nodes with these columns, or this text, as a table in these roles."""
    graph = write(tmp_path, "g.csv", "".join(f"{node},{(node + 1) % 60}\n" for node in range(60)))

    def read(table, roles, **options):
        text = table if isinstance(table, str) else pd.DataFrame({"id": range(60), **table}).to_csv(index=False)
        return load(graph, **dict.fromkeys(roles.split(), write(tmp_path, "t.csv", text)), **options)

    return read


@pytest.mark.parametrize("values", [TIMES, TIMES + 0.5, 48.8566 + np.arange(60) * 1e-7, np.r_[0, TIMES[1:]]])
def test_numbers_that_float32_would_blur_stay_exact(values, read):
    assert read({"a": values, "b": 1}, "features").features[:, 0].tolist() == values.tolist()
    assert read({"v": [f"[{value}, 1]" for value in values]}, "features").features[:, 0].tolist() == values.tolist()
    assert read({"y": values}, "labels", label_kind="numbers").labels.tolist() == values.tolist()
    assert read({"a": values, "b": 0.5}, "labels", label_column="a,b").labels[:, 0].tolist() == values.tolist()


def test_times_stay_exact_in_other_formats_and_on_edges(tmp_path):
    frame = pd.DataFrame({"source": range(60), "target": range(60), "time": TIMES})
    frame.to_parquet(tmp_path / "g.parquet")
    np.save(tmp_path / "x.npy", TIMES)
    options = {"features": tmp_path / "x.npy", "labels": tmp_path / "x.npy", "label_kind": "numbers"}
    data = load(tmp_path / "g.parquet", edge_feature_columns=["time"], **options)
    assert data.features[:, 0].tolist() == data.edge_features[:, 0].tolist() == data.labels.tolist() == TIMES.tolist()


def test_ordinary_numbers_are_float32(read):
    table = {"noise": np.random.default_rng(0).normal(size=60), "constant": 0.1, "year": 2000 + np.arange(60)}
    assert read(table, "features").features.dtype == np.float32


@pytest.mark.parametrize(
    ("words", "options", "categories"),
    [
        (["Na", "Cl"], {}, ("Cl", "Na")),
        (["None", "Low", "-", ""], {}, ("-", "Low", "None")),
        (["Nan", "Ann", "NaN"], {}, ("Ann", "Nan")),
        (["NA", "EU", "APAC", "null"], {}, ("APAC", "EU", "NA")),
        (["NA", "Rome"], {}, ("Rome",)),
        (["NA", "Rome", "unknown"], {"missing": "unknown"}, ("NA", "Rome")),
    ],
)
def test_a_real_word_is_no_gap(words, options, categories, read):
    column = np.resize(words, 60)
    data = read({"a": column}, "features", mixed_features=True, **options)
    assert data.feature_categories == (categories,)
    assert np.isnan(data.features[:, 0]).tolist() == [word not in categories for word in column]


def test_categories_that_repeat_only_far_down_are_kept(tmp_path):
    table = write(tmp_path, "t.csv", "id,shop\n" + "".join(f"{n},s{n % 150}\n" for n in range(600)))
    assert load(write(tmp_path, "g.csv", "0,1\n"), features=table, mixed_features=True).feature_names == ("shop",)


def test_minus_one_beside_zero_and_one(read, tmp_path):
    signs = np.arange(60) % 3 - 1
    with pytest.raises(ValueError, match=r"--missing '' .* --missing=-1"):
        read({"y": signs}, "labels")
    assert read({"y": signs}, "labels", missing="").class_names == (-1, 0, 1)
    assert read({"y": ["NA", *signs[1:]]}, "labels", missing="-1").labels.tolist() == signs.tolist()
    np.savez(tmp_path / "g.npz", edges=[[0, 1], [1, 2], [2, 59]], y=signs)
    refusal("--missing", tmp_path / "g.npz")
    # A split that leaves them out settles it.
    assert read({"y": signs, "split": np.where(signs < 0, "", "train")}, "labels").labels.tolist() == signs.tolist()
    np.savez(tmp_path / "g.npz", edges=[[0, 1], [1, 2], [2, 59]], y=signs, train_mask=signs >= 0)
    assert load(tmp_path / "g.npz").labels.tolist() == signs.tolist()


@pytest.mark.parametrize(
    ("values", "tags"),
    [
        (["Comedy Drama", "Drama"], ("Comedy", "Drama")),
        (["Comedy Drama", "Drama War"], ("Comedy", "Drama", "War")),
        (["Science Fiction", "Drama"], ("Drama", "Science Fiction")),
        (["Science Fiction|Drama", "Fiction"], ("Drama", "Fiction", "Science Fiction")),
    ],
)
def test_tags_between_blanks(values, tags, read):
    assert read({"y": values * 30}, "labels", label_kind="multilabel").label_names == tags


@pytest.mark.parametrize("title", [",Visual Properties,Labels,Layout", ",Looks,,Place", "Exported today"])
@pytest.mark.parametrize("key", ["Vertex", "user"])
def test_a_title_above_a_node_tables_header(title, key, read):
    text = f"{title}\n{key},Color,Label,X\n" + "".join(f"{n},red,{'ab'[n % 2]},{n}.5\n" for n in range(60))
    for options in ({}, {"table_skip_rows": 1}):
        data = read(text, "features labels", **options)
        assert (data.feature_names, data.class_names, data.num_nodes) == (("X",), ("a", "b"), 60)


def test_a_title_that_could_be_the_header(read):
    text = "Study 7,2024\n" + "".join(f"{n},{n % 2}\n" for n in range(60))
    with pytest.raises(ValueError, match="--table-skip-rows 1"):
        read(text, "labels")
    assert read(text, "labels", table_skip_rows=1).labels.tolist() == [0, 1] * 30


@pytest.mark.parametrize(
    "header",
    ["head_id:token\trelation_id:token\ttail_id:token", "h\tr\tt", "S\tP\tO", "h_id\tr_id\tt_id", "sub\tpred\tobj"],
)
@pytest.mark.parametrize("rows", ["a\tlikes\tb\nb\tknows\tc\n", "10\t1\t11\n11\t0\t12\n"])
def test_usual_names_of_triples(header, rows, tmp_path):
    data = load(write(tmp_path, "g.kg", f"{header}\n{rows}"))
    assert (data.src.tolist(), data.dst.tolist(), data.edge_type.tolist()) == ([0, 1], [1, 2], [1, 0])


@pytest.mark.parametrize("top", ["who,whom,", "Exported,2024"])
def test_a_first_row_without_a_number_above_the_numbers_is_no_edge(top, tmp_path):
    path = write(tmp_path, "g.csv", f"{top}\nann,bob,3\nbob,cy,4\n")
    refusal("--skip-rows 1", path)
    assert edges(load(path, skip_rows=1)) == [("ann", "bob"), ("bob", "cy")]


def test_a_gap_in_the_first_row_makes_no_header(tmp_path):
    graph = write(tmp_path, "g.csv", "ann,bob,\nbob,cy,4\ncy,di,5\n")
    data = load(graph, labels=write(tmp_path, "l.csv", "ann,\nbob,1\ncy,0\ndi,1\n"))
    assert (data.num_edges, labels_by_id(data)) == (3, {"ann": None, "bob": 1, "cy": 0, "di": 1})


def test_a_time_called_t_is_no_target(tmp_path):
    assert edges(load(write(tmp_path, "g.csv", "u,v,t\n1,2,9\n2,3,9\n"))) == [(1, 2), (2, 3)]


PAYMENTS = "txn_id,customer_id,shop_id,fraud\n" + "".join(f"{n},{n % 7},{10 + n % 3},{n % 2}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        (
            "date,rating,movieId,userId\n2020-01-01,4,7,1\n2020-01-02,5,8,1\n",
            {"columns": ["userId", "movieId"]},
            (1, 7),
        ),
        ("date,movieId,userId\n2020-01-01,7,1\n2020-01-02,8,1\n", {"columns": ["userId", "movieId"]}, (1, 7)),
        ("stars,user,item\n4,1,7\n5,1,8\n", {"columns": ["user", "item"]}, (1, 7)),
        (PAYMENTS, {"columns": ["customer_id", "shop_id"]}, (0, 10)),
        ("who,how,whom,n\nann,likes,bob,1\nbob,knows,cy,2\n", {"type_column": "how"}, ("ann", "bob")),
        ("who,how,whom\n1,likes,2\n2,likes,3\n3,likes,1\n", {"type_column": "how"}, (1, 2)),
        ("smiles,protein\nCC(=O)O,p1\nc1ccccc1,p2\n", {"columns": [1, 2]}, ("CC(=O)O", "p1")),
        ('a,b\n1,"2, 3"\n2,"3, 4"\n', {"ids": "text"}, ("1", "2, 3")),
    ],
)
def test_ends_that_the_data_contradict(text, options, first, tmp_path):
    path = write(tmp_path, "g.csv", text)
    refusal(f"{next(iter(options))}=", path)
    assert edges(load(path, **options))[0] == first


@pytest.mark.parametrize("role", ["labels", "features"])
@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [0, 3]])
@pytest.mark.parametrize("rows", [41, 30])
def test_a_table_of_edges_is_not_joined_to_nodes(role, kept, rows, tmp_path):
    graph, options = write(tmp_path, "tx.csv", PAYMENTS), {"columns": ["customer_id", "shop_id"]}
    lines = [",".join(line.split(",")[column] for column in kept) for line in PAYMENTS.splitlines()[:rows]]
    refusal("table of edges.*--id-column", graph, **{role: write(tmp_path, "t.csv", "\n".join(lines))}, **options)


def test_many_isolated_nodes_are_no_edges(tmp_path):
    graph = write(tmp_path, "g.csv", "source,target\n0,1\n")
    table = "user_id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(40))
    assert load(graph, labels=write(tmp_path, "t.csv", table)).num_nodes == 40
    table = write(tmp_path, "t.csv", "user_id,source,target\n" + "".join(f"{n},web,{n % 2}\n" for n in range(40)))
    refusal("--id-column", graph, labels=table)
    assert load(graph, labels=table, id_column="user_id").labels.tolist() == [0, 1] * 20


@pytest.mark.parametrize("apart", [1, 2, 500])
@pytest.mark.parametrize("separator", ",\t ")
def test_stray_quotes_hide_no_rows(apart, separator, tmp_path):
    rows = [[f"a{n}", f"b{n}"] for n in range(1000)]
    rows[200][0], rows[200 + apart][0] = '"a', 'z"'
    path = write(tmp_path, "g.csv", "\n".join(map(separator.join, [["source", "target"], *rows])))
    assert refusal(f"closes on line {202 + apart}.*stray quotes", path).line == 202
    assert load(write(tmp_path, "g.csv", path.read_text().replace('"', ""))).num_edges == 1000


def test_stray_quotes_in_an_unused_column(tmp_path):
    rows = [f"{n},{n + 1}," + {5: '"big', 30: 'disk 5"'}.get(n, "ok") for n in range(40)]
    assert refusal("stray quotes", write(tmp_path, "g.csv", "\n".join(["source,target,remark", *rows]))).line == 7


@pytest.mark.parametrize("cell", ["#DIV/0!", "#WERT!", "five"])
@pytest.mark.parametrize("header", ["user,item,rating\n", "who,what,stars\n"])
def test_a_broken_first_rating_is_named(cell, header, tmp_path):
    path = write(tmp_path, "g.csv", f"{header}1,7,{cell}\n2,8,4\n3,9,5\n4,9,5\n")
    assert refusal(f"finite number .* found '{cell}'", path, weight_column=3).line == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "smiles,logp\nCCO,0.1\nc1ccccc1,2.1\nCC(=O)O,0.2\n"),
        ("m.csv", "name,SMILES\nethanol,CCO\nbenzene,c1ccccc1\n"),
        ("m.csv", "CC(=O)O,1\nc1ccccc1,0\nC[C@H](N)C(=O)O,1\n"),
        ("m.txt", "CC(=O)O\nc1ccccc1\nCC#N\n"),
        ("m.smi", "CCO ethanol\n"),
    ],
)
def test_molecules_must_first_become_tables(name, text, tmp_path):
    refusal("must first become tables", write(tmp_path, name, text))


def test_molecules_as_the_tables_that_the_message_asks_for(tmp_path):
    bonds = write(tmp_path, "bonds.csv", "mol_id,source,target\nsalt,0,1\nwater,0,1\nwater,0,2\n")
    atoms = write(tmp_path, "atoms.csv", "mol_id,id,element\nsalt,0,Na\nsalt,1,Cl\nwater,0,O\nwater,1,H\nwater,2,H\n")
    data = load(bonds, features=atoms, mixed_features=True)
    assert [data.feature_categories[0][int(code)] for code in data.features[:, 0]] == ["Na", "Cl", "O", "H", "H"]


@pytest.mark.parametrize(
    ("text", "encoding"), [("0 1", "utf-16-le"), ("0 1\n" * 100 + "0 1 é\n", "cp1252")], ids=["short", "long"]
)
def test_text_that_does_not_decode_names_the_option(text, encoding, tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text._EXAMINED", 100)
    path = write(tmp_path, "g.txt", text.encode(encoding))
    refusal(f"--encoding .*{encoding}", path)
    assert ids(load(path, encoding=encoding)) == [0, 1]


def test_the_ends_keep_their_names_in_data_that_is_read_alike(tmp_path):
    first = load(write(tmp_path, "a.csv", "payer,payee\n1,2\n3,4\n"))
    assert edges(load(write(tmp_path, "b.csv", "Payee,Payer\n2,1\n4,3\n"), defaults=first.options)) == edges(first)
    assert edges(load(write(tmp_path, "b.csv", "from,to\n1,2\n3,4\n"), defaults=first.options)) == edges(first)


def test_labels_by_side(tmp_path):
    graph = write(tmp_path, "g.csv", "a,b\n1,1\n2,2\n3,1\n")
    data = load(graph, labels=write(tmp_path, "l.csv", "id,label\n1,x\n2,y\n"), bipartite=True)
    assert data.labels.tolist() == [-1, -1, -1, 0, 1]  # Its ids are exactly those of the second side.
    assert labels_by_id(data) == {1: "x", 2: "y", 3: None}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("card,shop", "CC{0},s{1}"),
        ("who,book,stars", "{0},b{1},3"),
        ("from,to,subject", "a{0},b{1},hello"),
        ("gene,partner", "CCNB{0},TP{1}"),
        ("citing,cited,journal_id,author_id", "{0},{1},7,8"),
        ("user_id,item_id,session_id", "{0},{1},7"),
    ],
)
def test_ends_that_the_data_do_not_contradict(header, row, tmp_path):
    text = "\n".join([header, *(row.format(n, (n + 1) % 30) for n in range(30))])
    assert [str(end) for end in edges(load(write(tmp_path, "g.csv", text)))[0]] == row.format(0, 1).split(",")[:2]


def test_a_row_of_totals_is_no_node(tmp_path):
    table = write(tmp_path, "t.csv", "id,sales\nann,1\nbob,2\nTotal,3\n")
    graph = write(tmp_path, "g.csv", "from,to\nann,bob\n")
    assert refusal("'Total' looks like a sum.*--ids text", graph, features=table).line == 4
    assert load(graph, features=table, ids="text").num_nodes == 3
    assert load(write(tmp_path, "g.csv", "from,to\nann,Total\n"), features=table).num_nodes == 3


@pytest.mark.parametrize("separator", ", \t")
def test_a_quote_that_r_escaped(separator, tmp_path):
    text = '"from","to"\n"a","b"\n"b","the \\"x\\""\n"c","a"\n'.replace(",", separator)
    assert refusal("qmethod", write(tmp_path, "g.txt", text)).line == 3
    data = load(write(tmp_path, "g.txt", text.replace('\\"', '""')))
    assert edges(data) == [("a", "b"), ("b", 'the "x"'), ("c", "a")]


def test_stray_quotes_in_the_targets_of_two_rows(tmp_path):
    path = write(tmp_path, "g.csv", 'from,to\na,b\nb,"c\nc,d"\nd,a\n')
    assert refusal("stray quotes", path).line == 3


@pytest.mark.parametrize("header", ["amount,payer,payee", "year,exporter,importer"])
def test_two_later_columns_that_share_their_values(header, tmp_path):
    pairs = [(100 + n, 100 + 7 * n % 30) for n in range(30)]
    path = write(tmp_path, "g.csv", header + "".join(f"\n{a % 4},{a},{b}" for a, b in pairs))
    refusal("share their values.*--columns", path)
    assert edges(load(path, columns=header.split(",")[1:])) == pairs
