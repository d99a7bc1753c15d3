"""What features and labels really hold: vectors, text, gaps, several targets, and codes."""

import numpy as np
import pytest

from gnnops.data import load
from tests.data.helpers import TINY_TU, noted, refusal, write, write_all
from tests.data.test_formats import BANNER, TINY_OGB
from tests.datasets import data_path

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    """Load a graph of the nodes 0, 1 and 2 with a table in these roles."""

    def read(text, roles="labels", **options):
        files = dict.fromkeys(roles.split(), write(tmp_path, "t.csv", text))
        return load(write(tmp_path, "g.csv", "0,1\n1,2\n"), **files, **options)

    return read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("node_id\tfeature\tlabel", "{n}\t{0},{1},{2}\t1"),
        ("id,vector", '{n},"[{0}, {1}, {2}]"'),
        ("id,vector", "{n},[{0} {1}  {2}]"),
        (":ID\tvector:float[]", "{n}\t{0};{1};{2}"),
        ("id,a,rest", '{n},{0},"({1}, {2})"'),
        ("3 3", "{n} {0} {1} {2}"),
    ],
)
def test_vectors_in_one_field_and_embeddings(header, row, read):
    values = [[0, 1, 0], [1, 0.5, -2], [0, 0, 3]]
    data = read("\n".join([header, *(row.format(*values[n], n=n) for n in (2, 0, 1))]), "features")
    assert data.features.tolist() == values


def test_vectors_of_unlike_length(read, tmp_path):
    with pytest.raises(ValueError, match=r"line 3: expected 3 finite numbers in column 'v'"):
        read("id\tv\n0\t1,2,3\n1\t1,2\n2\t4,5,6\n", "features")


def test_mixed_features_keep_text_and_gaps(read):
    text = "id,age,city,member\n1,,Rome,true\n0,31,NA,false\n"
    data = read(text, "features", mixed_features=True)
    np.testing.assert_array_equal(data.features, [[31, NAN, 0], [NAN, 0, 1], [NAN] * 3])
    assert (data.feature_categories, data.from_table, data.published) == ((None, ("Rome",), None), True, False)
    with pytest.raises(ValueError, match="found nothing"):
        read(text, "features")
    with pytest.raises(ValueError, match=r"line 4: .* found '3O'"):
        read("id,age\n0,1\n1,2\n2,3O\n", "features", mixed_features=True)


def test_text_that_no_rows_share_is_no_category(tmp_path):
    table = write(tmp_path, "t.csv", "id,name,city\n" + "".join(f"{n},p{n},c{n % 3}\n" for n in range(30)))
    assert load(write(tmp_path, "g.csv", "0,1\n"), features=table, mixed_features=True).feature_names == ("city",)


@pytest.mark.parametrize(
    ("text", "options", "labels", "names"),
    [
        ("id,cat,dog\n0,0,1\n1,1,0\n2,0,0\n", {}, [1, 0, -1], ("cat", "dog")),
        ('id,label\n0,"[0, 1]"\n1,"[1, 0]"\n2,"[1, 0]"\n', {}, [1, 0, 0], None),
        ("id,cat,dog\n0,0,1\n1,1,0\n2,0,0\n", {"label_kind": "multilabel"}, [[0, 1], [1, 0], [0, 0]], ("cat", "dog")),
        ("id,cat,dog\n0,1,1\n1,,0\n", {}, [[1, 1], [NAN, 0], [NAN, NAN]], ("cat", "dog")),
        ("id,tags\n0,x|z\n1,y\n2,\n", {"label_kind": "multilabel"}, [[1, 0, 1], [0, 1, 0], [NAN] * 3], ("x", "y", "z")),
        ('id,tags\n0,"2,5"\n1,5\n2,2\n', {"label_kind": "multilabel"}, [[1, 1], [0, 1], [1, 0]], ("2", "5")),
        *(
            (
                f"userId,tags\n0,2{mark}5\n1,5{mark}2\n2,2\n",
                {"label_kind": "multilabel"},
                [[1, 1], [1, 1], [1, 0]],
                ("2", "5"),
            )
            for mark in "|; "
        ),
        ("id,y\n0,-1\n1,40\n2,NA\n", {"label_kind": "numbers"}, [-1, 40, NAN], ("y",)),
        ("id,a,b,c\n0,1,2,3\n1,4,5,6.5\n2,7,8,\n", {"label_column": "c,a"}, [[3, 1], [6.5, 4], [NAN, 7]], ("c", "a")),
        ("id,y\n0,-1\n1,0\n2,1\n", {"missing": ""}, [0, 1, 2], (-1, 0, 1)),
        ("id,y\n0,-1\n1,1\n2,1\n", {"missing": "-1"}, [-1, 0, 0], (1,)),
    ],
)
def test_kinds_of_label(text, options, labels, names, read):
    data = read(text, **options)
    np.testing.assert_array_equal(data.labels, labels)
    assert (data.class_names or data.label_names) == names


def test_labels_that_could_be_lists_of_tags_name_the_kind(read):
    assert noted(read("id,tags\n0,2;5\n1,5;7\n"), "--label-kind multilabel")
    with pytest.raises(ValueError, match="--label-kind multilabel"):
        read("id,tags\n0,2;5\n1,5\n")


def test_labels_of_minus_one_are_counted(read):
    assert noted(read("id,y\n0,-1\n1,0\n2,-1\n"), "2 labels of -1 were read as no label; --missing")


@pytest.mark.parametrize(
    ("text", "kind"), [("id,y\n0,a\n", "numbers"), ("id,y\n0,0.5\n", "classes"), ("id,a,b\n0,1,1\n", "classes")]
)
def test_labels_that_are_not_of_the_kind(text, kind, read):
    with pytest.raises(ValueError, match=r"number"):
        read(text, label_kind=kind)


@pytest.mark.parametrize("roles", ["labels", "features"])
def test_a_split_coded_0_1_2(roles, read):
    data = read("id,y,split\n0,1,2\n1,0,0\n2,1,1\n", roles)
    assert (data.train.tolist(), data.val.tolist(), data.test.tolist()) == ([1], [2], [0])
    assert noted(data, "0 is train")


def test_two_codes_could_be_any_parts(read):
    with pytest.raises(ValueError, match="all of 0, 1 and 2"):
        read("id,y,split\n0,1,1\n1,0,0\n")


def test_a_published_sets_classes_as_numbers(tmp_path):
    assert load(write_all(tmp_path, TINY_TU), label_kind="numbers").labels.tolist() == [1, -1]


def test_tu_as_pyg_reads_it(tmp_path):
    write_all(tmp_path, {**TINY_TU, "T_A.txt": "1, 2\n2, 2\n", "T_graph_attributes.txt": "0.5\n2\n"})
    data = load(tmp_path)
    assert (data.num_edges, data.features.shape[1], data.labels.tolist()) == (2, 3, [1, 0])
    assert sum("--like-pyg" in note for note in data.notes) == 3
    data = load(tmp_path, like_pyg=True)
    assert (data.num_edges, data.labels.tolist(), data.notes) == (1, [0.5, 2], ())
    np.testing.assert_array_equal(data.features, np.eye(7)[[0, 2, 2, 0, 6]])


def test_ogb_weights_types_and_tasks(tmp_path):
    more = {
        "edge_weight": "2\n3\n",
        "edge_reltype": "1\n0\n",
        "edge_year": "1\n1\n",
        "node-label": "0,1\n1,0\n0,0\n0,0\n",
    }
    data = load(write_all(tmp_path, {**TINY_OGB, **{f"raw/{name}.csv": text for name, text in more.items()}}))
    assert (data.weight.tolist(), data.edge_type.tolist()) == ([2, 3], [1, 0])
    assert data.labels.tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]
    assert noted(data, "not used: edge_year.csv")
    assert load(tmp_path, weight_column="none").weight is None
    refusal("sequences of words", write_all(tmp_path / "ogbg_code2", TINY_OGB))


def test_molecules_have_codes_and_bonds_both_ways():
    data = load(data_path("formats/ogbg_molesol"))
    assert (data.num_edges, data.published) == (2 * 15_428, True)
    for values, categories in (
        (data.features, data.feature_categories),
        (data.edge_features, data.edge_feature_categories),
    ):
        assert (values.max(0) < list(map(len, categories))).all()


@pytest.mark.parametrize(("field", "value"), [("real", "1.5D+01"), ("unsigned-integer", "15")])
def test_matrix_market_as_fortran_and_scipy_write_it(field, value, tmp_path):
    assert load(write(tmp_path, "m.mtx", f"{BANNER.replace('real', field)}2 2 1\n1 2 {value}\n")).weight.tolist() == [
        15
    ]


@pytest.mark.parametrize("names", [("(0, 10]", "(10, 20]"), ("[0, 5)", "[5, 9)")])
def test_labels_in_brackets_that_are_no_vectors(names, read):
    data = read('id,label\n0,"{1}"\n1,"{0}"\n2,"{1}"\n'.format(*names))
    assert (data.labels.tolist(), data.class_names) == ([1, 0, 1], names)


def test_categories_that_are_mostly_digits(read):
    assert read("id,a\n0,01\n1,02\n2,A3\n", "features", mixed_features=True).feature_categories == (("01", "02", "A3"),)
    text = "id,a\n0,1\n1,2\n2,A3\n"
    with pytest.raises(ValueError, match=r"'A3'.*--category-columns"):
        read(text, "features", mixed_features=True)
    assert read(text, "features", category_columns=["A"]).feature_categories == (("1", "2", "A3"),)
    with pytest.raises(ValueError, match="'b', which is no feature"):
        read(text, "features", category_columns=["a", "b"])


def test_a_column_of_categories_is_found_whatever_its_spelling(read):
    text = "id,Zip Code,f1_1,f11\n0,1,5,7\n1,2,5,7\n2,1,5,7\n"
    data = read(text, "features", category_columns=["zip_code", "f11"])
    assert data.feature_categories == (("1", "2"), None, ("7",))
    assert read(text, "features", defaults=data.options).feature_categories == data.feature_categories


@pytest.mark.parametrize("values", [["1", "2", "A3"], ["007", "8", "9"], [f"c{n:02}" for n in range(25)]])
def test_categories_stay_so_in_data_that_is_read_alike(values, read):
    first = read("id,a\n0,x\n1,y\n2,x\n", "features", mixed_features=True)
    text = "id,a\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))
    assert read(text, "features", defaults=first.options).feature_categories == (tuple(values),)
