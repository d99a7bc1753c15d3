"""An ordinary edge list reads as its clean form would; any other is refused at its line."""

import bz2
import gzip
import lzma
import random

import numpy as np
import pytest

from gnnops.data import load
from tests.data.helpers import edges, noted, refusal, write, write_zip

EDGES = [(10, 20), (20, 30), (1040, 10), (20, 30), (7, 7)]


def spell(row, top="", end="\n"):
    return top + "".join(row.format(a, b, n=n) + end for n, (a, b) in enumerate(EDGES))


CLEAN = spell("{},{}")
ORDINARY = {
    **{f"separator {s!r}": spell("{}" + s + "{}") for s in [",", "\t", " ", ";", "|", ", ", "   ", "\t\t", " \t"]},
    "CRLF": spell("{} {}", end="\r\n"),
    "CR": spell("{} {}", end="\r"),
    "doubled CR": spell("{} {}", end="\r\r\n"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n \n" + spell("{},{}", end="\n,\n\n"),
    "comments": spell("{} {}", "# a\n% b, c\n// d\n", "\n  # e\n"),
    "remarks": spell("{},{} # seen"),
    "mixed blanks": CLEAN.replace(",", " ", 2).replace(",", "\t"),
    "header": spell("{},{}", "who,whom\n"),
    "repeated header": spell("a,b\n{},{}"),
    "header with spaces": spell("{} {}", "From Node To Node\n"),
    "title": spell("{},{}", "My graph\n\n"),
    "padded title and header": spell("{};{}", "Edges, 2024;\n;\nsource;target\n"),
    "title of two words": spell("{} {}", "My graph\nsrc dst\n"),
    "title with a number": spell("{} {}", "2024 edges\nsrc dst\n"),
    "target first": spell("{1},{0}", "Target,Source\n"),
    "commented header": spell("{1} {0}", "# dst src\n"),
    "pandas index": spell("{n},{},{}", ",a,b\n"),
    "pandas default names": spell("{n},{},{}", ",0,1\n"),
    "edge ids": spell("{n},{},{}", "id,a,b\n"),
    "R row names": '"from" "to"\n' + "".join(f'"{n}" {a} {b}\n' for n, (a, b) in enumerate(EDGES, 1)),
    **{
        f"R {kind}, separator {s!r}": (top + "".join(row.format(*e, n=n) for n, e in zip(names, EDGES))).replace(" ", s)
        for kind, top, row, names in [
            ("default names", '"V1" "V2"\n', '"{n}" {} {}\n', range(1, 6)),
            ("without quotes", "V1 V2\n", "{n} {} {}\n", range(1, 6)),
            ("subset", '"who" "whom"\n', '"{n}" {} {}\n', [9, 2, 4, 17, 5]),
        ]
        for s in " \t,"
    },
    "title above R's header": 'Friends\n"a" "b"\n' + spell('"{n}" {} {}'),
    "R row names and a margin": '"from","to",\n' + spell('"{n}",{},{},'),
    "title above a third column": spell("{} {} 1", "My graph\n"),
    "margin": spell(",{},{},,"),
    "quotes": spell('"{}" , "{}"'),
    "extra columns": spell("{} {} 0.5 2020-01-01"),
    "remarks on some rows": CLEAN.replace("1040,10", "1040,10,odd"),
    "quoted line break": spell('{},{},"one,\n# two"', "a,b,remark\n"),
    "networkx": spell("{} {} {{'a': 1, 'b': 2}}"),
    "floats": spell("{}.0,{}.0"),
    "savetxt": spell("{:.18e} {:.18e}"),
    "thousands": spell('"{:,}","{:,}"'),
    "Excel's separator line": spell("{};{}", "sep=;\n"),
    "Markdown": spell("| {} | {} |", "| from | to |\n|---|---|\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    **{code: CLEAN.encode(code) for code in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
}


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_forms(form, tmp_path):
    data = load(write(tmp_path, "g.txt", ORDINARY[form]))
    assert edges(data) == EDGES
    assert data.node_ids.tolist() == [7, 10, 20, 30, 1040]
    assert data.weight is None


def test_a_zip_holding_one_list(tmp_path):
    archive = write_zip(tmp_path / "g.zip", {"g/list.csv": CLEAN, "g/README": "x", "__MACOSX/g/._list": "x"})
    assert edges(load(archive)) == EDGES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 1\n", [(0, 1)]),
        *((text.encode(code), [(0, 1)]) for text in ("0    1", "0 , 1\n") for code in ("utf-16-le", "utf-16-be")),
        ("0 1\n%note here\n", [(0, 1)]),
        ("#made\n#today\n0,1\n", [(0, 1)]),
        ("ann,bob\n#note\n", [("ann", "bob")]),
        ("ann bob\nbob cy\n", [("ann", "bob"), ("bob", "cy")]),
        ("from,to\nann,bob\ncy,di\n", [("ann", "bob"), ("cy", "di")]),
        ("node1,node2\nnode2,node3\n", [("node1", "node2"), ("node2", "node3")]),
        ("#made by hand\nann bob\nbob cy\n", [("ann", "bob"), ("bob", "cy")]),
        ('Links, March\n"from" "to"\n"a" "b"\n"c" "d"\n', [("a", "b"), ("c", "d")]),
        ("id_1,id_2\na,b\nid_1,id_2\nc,d\n", [("a", "b"), ("c", "d")]),
        (",p,q,n\n0,a,b,5\n,p,q,n\n1,c,d,6\n2,e,f,7\n", [("a", "b"), ("c", "d"), ("e", "f")]),
        ("n1,n2\nn3,n4\n", [("n1", "n2"), ("n3", "n4")]),
        ("Friends of the club\nann bob\nbob cy\n", [("ann", "bob"), ("bob", "cy")]),
        ('New York,"Paris, TX"\nNA,New York\n', [("New York", "Paris, TX"), ("NA", "New York")]),
        ("a,b,n\nann,bob,1\ncy,di,2\n", [("ann", "bob"), ("cy", "di")]),
        ("1,tea\n2,tea\n", [("1", "tea"), ("2", "tea")]),
        ("007,010\n010,123\n", [("007", "010"), ("010", "123")]),
        ("Jose\u0301,a\na,Jos\u00e9\n", [("Jos\u00e9", "a"), ("a", "Jos\u00e9")]),
        ("Jos\u00e9,a\na,b\n".encode("cp1252"), [("Jos\u00e9", "a"), ("a", "b")]),
        (f"{2**63 - 1} {2**63 - 2}\n-5 0\n", [(2**63 - 1, 2**63 - 2), (-5, 0)]),
        (f"{2**64} 1\n", [(str(2**64), "1")]),
    ],
)
def test_ids(text, expected, tmp_path):
    data = load(write(tmp_path, "g.csv", text))
    assert edges(data) == expected
    assert data.num_nodes == len({node for edge in expected for node in edge})


@pytest.mark.parametrize(
    "form",
    [
        "{src}\n{dst}\n",
        "# edge_index\n{floats}",
        "{numbers}\n{src}\n{dst}\n",
        ",{numbers}\n0,{src}\n1,{dst}\n",
        ",{numbers}\ntarget,{dst}\nsource,{src}\n",
        "src,{src}\ndst,{dst}\n",
    ],
)
@pytest.mark.parametrize("count", [12, 3000])
def test_a_row_of_sources_above_a_row_of_targets(form, count, tmp_path):
    index = np.random.default_rng(0).integers(500, size=(2, count)).tolist()
    src, dst, numbers = (",".join(map(str, row)) for row in [*index, range(count)])
    floats = "\n".join(" ".join(f"{node:.18e}" for node in row) for row in index)
    data = load(write(tmp_path, "g.txt", form.format(src=src, dst=dst, numbers=numbers, floats=floats)))
    assert edges(data) == list(zip(*index))
    assert f"the sources and the targets of {count:,} edges" in data.notes[0]


def test_ids_that_differ_only_in_case_are_pointed_out(tmp_path):
    data = load(write(tmp_path, "g.csv", "from,to\nann,bob\nBob,ann\n"))
    assert (data.num_nodes, data.notes) == (3, ("'Bob' and 'bob' are separate nodes",))


def test_ids_that_are_already_node_numbers_are_not_stored(tmp_path):
    assert load(write(tmp_path, "g.csv", "2,0\n1,2\n")).node_ids is None


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,weight\n1,2,0.5\n2,3,-1234.5\n",
        "Weight\tfrom\tto\n.5\t1\t2\n\u22121.2345e3\t2\t3\n",
        "a;b;w\n1;2;0,5\n2;3;-1.234,5\n",
        'a,b,w\n1,2,0.5\n2,3,"-1,234.5"\n',
        "# source target weight\n1 2 0,5\n2 3 -1234,5\n",
    ],
)
def test_weights(text, tmp_path):
    data = load(write(tmp_path, "g.csv", text))
    assert (edges(data), data.weight.tolist()) == ([(1, 2), (2, 3)], [0.5, -1234.5])


def test_an_unnamed_third_column_is_a_weight_only_on_request(tmp_path):
    path = write(tmp_path, "g.txt", "1 2 7\n2 3 9\n")
    assert load(path).weight is None
    assert "--weight-column" in load(path).notes[0]
    assert load(path, weight_column=3).weight.tolist() == [7, 9]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("0 1\n\n# c\n2\n3 4\n", 4, "expected 2 fields, found 1: '2'"),
        ("3\n0 1\n1 2\n", 1, "--skip-rows 1"),
        ("".join(f"{n},{n % 3},{n % 5}\n" for n in range(30)), 1, "counts the rows"),
        ("0,1\r\n1,2\r\n2,x\r\n", 3, "whole number as the id, found 'x'"),
        ("0,1\n1,2.5\n", 2, "'2.5'"),
        (",1\n1,2\n2,3\n", 1, "found nothing"),
        ("O,1\n1,2\n2,3\n", 1, "header or data"),
        ("0,1\n#REF!,2\n2,3\n", 2, "#REF!"),
        ("0,1\n1,2\nTotal,2\n", 3, "'Total'"),
        ("0 1\n1 2 2 3\n3 4\n4 5\n", 2, "expected 2 fields, found 4"),
        ("from,to\nann,Paris, TX\nbob,cy\n", 2, "expected 2 fields, found 3"),
        ('a,b,c\n0,1,"open\n1,2,x\n', 2, "not closed"),
        ("a,b,weight\n0,1,1\n1,2,nan\n", 3, "finite number in column 'weight'"),
        ("a,b,weight\n0,1,1e39\n", 2, "finite number"),
        ("a;b;weight\n0;1;0.5\n1;2;0,5\n", 3, "'0,5'"),
        ("1,2\n1.23457E+11,2\n", 2, "rounded"),
        ("(0, 1)\n(1, 2)\n", 1, "part of a list"),
        ("0 1 0 1\n1 0 1 0\n0 1 0 0\n1 0 0 0\n", 1, "matrix"),
        ("0 1\n1", 2, "expected 2 fields, found 1"),
        ("0 1 2 3\n1 2 3 4\n2 3\n", 1, "which fields"),
        ("1 2 " * 9 + "\n" + "3 4 " * 8, 2, "rows of 18, 16 fields"),
        ("1 2 " * 9 + "\n" + "3 4 " * 8 + "5 6.5", 2, "'6.5' as id 18"),
        (("1 2 " * 9 + "\n") * 3, 3, "save it transposed"),
        ("e 1 2\ne 2 3\n", 1, "which fields"),
        ("source,target\n", 1, "no rows"),
        ("1\n2\n", 1, "a source and a target"),
        ("0,1\n\0\0\0", None, "binary"),
        pytest.param("0,1\n" * 200 + "\0", 201, "binary", id="a stray zero"),
        ("", None, "no rows"),
        (gzip.compress(b"0 1\n" * 1000, mtime=0)[:-9], None, "cut short"),
    ],
)
def test_broken_files(text, line, cause, tmp_path):
    path = write(tmp_path, "g.csv", text)
    error = refusal(cause, path)
    assert (error.file, error.line) == (str(path), line)
    assert str(error).startswith(f"{path}, line {line}: " if line else f"{path}: ")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("ann,bob\ncy,di\n", {"header": True}, [("cy", "di")]),
        ("ann,bob\ncy,di\n", {"header": False}, [("ann", "bob"), ("cy", "di")]),
        ("source,target\nsource,a\n", {"header": True}, [("source", "a")]),
        ("3 2\n0 1\n1 2\n", {"skip_rows": 1}, [(0, 1), (1, 2)]),
        ("3 2\n0 1\n1 2\n", {"header": False}, [(3, 2), (0, 1), (1, 2)]),
        ("Links 2024\nann bob\nbob cy\n", {"skip_rows": 1}, [("ann", "bob"), ("bob", "cy")]),
        ("7,1\n007,2\n", {"ids": "integer"}, [(7, 1), (7, 2)]),
        ("7,1\n007,2\n", {"ids": "text"}, [("7", "1"), ("007", "2")]),
        ("a,b\n#c,a\n", {"comments": "none", "header": False}, [("a", "b"), ("#c", "a")]),
        ("a,b\nb,a\n#c,a\n", {"comments": "#"}, [("a", "b"), ("b", "a")]),
        ("a,b;c\nc;a,b\n", {"separator": ";"}, [("a,b", "c"), ("c", "a,b")]),
        ("1::2\n2::3\n", {"separator": "::"}, [(1, 2), (2, 3)]),
        ("who whom\n1 5 6\n2 6 7\n", {"header": True}, [(5, 6), (6, 7)]),
        ("My graph\n1 5 6\n2 6 7\n", {"skip_rows": 1}, [(1, 5), (2, 6)]),
        ("0 1 1 2\n1 0 2 1\n", {"columns": [1, 2]}, [(0, 1), (1, 0)]),
        ("1 2 5 70 3\n2 3 5 80 1\n", {"columns": [1, 2]}, [(1, 2), (2, 3)]),
        ("0 -> 1\n2 -> 3\n", {"columns": [1, 3]}, [(0, 1), (2, 3)]),
        ("a likes b\nb knows c\n", {"columns": [1, 3]}, [("a", "b"), ("b", "c")]),
        ("id,a,b\n5,1,2\n", {"columns": ["b", 2]}, [(2, 1)]),
        ("a;b;weight\n0;1;1,250\n", {"decimal": ","}, [(0, 1)]),
        ("a,b,weight\n0,1,heavy\n", {"weight_column": "none"}, [(0, 1)]),
    ],
)
def test_a_refusal_names_the_option_that_settles_it(text, options, expected, tmp_path):
    path = write(tmp_path, "g.csv", text)
    refusal(f"{next(iter(options))}=|header=", path)
    assert edges(load(path, **options)) == expected


@pytest.mark.parametrize(("mark", "weight"), [(",", 1.25), (".", 1250)])
def test_the_decimal_mark_is_obeyed(mark, weight, tmp_path):
    assert load(write(tmp_path, "g.csv", "a;b;w\n0;1;1,250\n"), decimal=mark).weight.tolist() == [weight]


def test_a_named_encoding(tmp_path):
    path = write(tmp_path, "g.csv", "\u042f,\u042e\n\u042e,a\n".encode("cp1251"))
    assert edges(load(path, encoding="cp1251"))[0] == ("\u042f", "\u042e")
    assert "not UTF-8" in load(path).notes[0]
    assert refusal("not valid", path, encoding="utf-8").line == 1


@pytest.mark.parametrize("row", ["{} {}", '"{}","{}"'])
@pytest.mark.parametrize("largest", [50, 10**12])
def test_files_of_many_blocks(row, largest, tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text.BLOCK", 97)
    monkeypatch.setattr("gnnops.data._edges.CHUNK", 33)
    draw = random.Random(0)
    expected = [(draw.randrange(largest), draw.randrange(largest)) for _ in range(300)]
    lines = ["# note"] * 40 + [row.format(*edge) for edge in expected]
    path = write(tmp_path, "g.txt", "\r\n".join(lines))
    assert edges(load(path)) == expected
    assert sorted(edges(load(path, undirected=True))) == sorted({*expected, *((b, a) for a, b in expected)})
    lines[250] = row.format(1, "x")
    assert refusal("'x'", write(tmp_path, "g.txt", "\r\n".join(lines))).line == 251


@pytest.mark.parametrize(("merge", "weight"), [("sum", 4), ("mean", 2), ("min", 1), ("max", 3)])
def test_undirected_weights_that_differ_need_a_rule(merge, weight, tmp_path):
    path = write(tmp_path, "g.csv", "src,dst,w\n5,6,1\n6,5,3\n6,7,8\n7,7,9\n")
    refusal("nodes 5 and 6 .* --merge", path, undirected=True)
    data = load(path, undirected=True, merge=merge)
    assert data.num_edges == 5
    assert dict(zip(edges(data), data.weight)) == {
        (5, 6): weight,
        (6, 5): weight,
        (6, 7): 8,
        (7, 6): 8,
        (7, 7): 9,
    }


def test_reverse(tmp_path):
    np.testing.assert_array_equal(edges(load(write(tmp_path, "g", CLEAN), reverse=True)), np.fliplr(EDGES))


def test_unknown_names_above_many_numbered_ids_are_a_header(tmp_path):
    pairs = [(f"user_{n}", f"user_{n + 1}") for n in range(20)]

    def under_names(rows):
        return write(tmp_path, "e.csv", "user,friend\n" + "".join(f"{a},{b}\n" for a, b in rows))

    data = load(under_names(pairs))
    assert edges(data) == pairs and noted(data, "taken as its header")
    refusal("header or data", under_names(pairs[:5]))
    refusal("header or data", under_names([*pairs, ("ann", "bob")]))
    assert edges(load(under_names([*pairs, ("user_1", "friend")])))[0] == ("user", "friend")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("0,1\n0,1\n1,2\n2,3\n", {"header": True}),
        ('id source target remark\n0 0 1 ok\n1 1 2 ok\n2 2 3 ""\n', {}),
        ("0,1,ok\n1,2,ok,0.5\n2,3,ok\n", {"columns": [1, 2]}),
    ],
)
def test_numbered_headers_and_uneven_remarks(text, options, tmp_path):
    assert edges(load(write(tmp_path, "g.csv", text), **options)) == [(0, 1), (1, 2), (2, 3)]
