"""Text in a field stays whole, and whatever is skipped or cut is counted."""

import csv
import gzip
import random

import pandas as pd
import pytest

from gnnops.data import load
from tests.data.helpers import edges, labels_by_id, noted, refusal, write

PIECES = ["#", "%", "//", '"', "'", ",", ";", "|", "\t", "\n", "\n\n", "\n# ", " ", "50", "7", "a", "Oats", "é", "中"]


def random_text(draw):
    return ("".join(draw.choices(PIECES, k=draw.randint(0, 4))) + draw.choice("xyz")).strip()


def save(path, rows, draw):
    """Write the rows with `csv` or with pandas, in one of their usual styles."""
    separator, quoting = draw.choice(",\t;|"), draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16"])
    if draw.random() < 0.5:
        frame = pd.DataFrame(rows[1:], columns=rows[0])
        frame.to_csv(path, sep=separator, quoting=quoting, encoding=encoding, index=draw.random() < 0.5)
    else:
        with path.open("w", newline="", encoding=encoding) as stream:
            csv.writer(stream, delimiter=separator, quoting=quoting).writerows(rows)
    return path


@pytest.mark.parametrize("seed", range(60))
def test_random_tables_are_read_back_whole(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    # Small blocks make pyarrow and the splitting by row take turns within a file.
    monkeypatch.setattr("gnnops.data._io.text.BLOCK", draw.choice([60, 1 << 20]))
    count = draw.choice([3, 12, 150])
    nodes = (
        list(range(count))
        if seed % 2
        else [f"{draw.choice(['', '#', '%'])}n{random_text(draw)}{n}" for n in range(count)]
    )
    listed = [(draw.choice(nodes), node) for node in nodes]
    kinds = {node: random_text(draw) for node in nodes}
    order = draw.sample(range(4), 4)
    rows = [["id", "n", "name", "label"], *([node, 52, random_text(draw), kinds[node]] for node in nodes)]
    graph = save(tmp_path / "g.csv", [["source", "target", "remark"], *([*e, random_text(draw)] for e in listed)], draw)
    table = save(tmp_path / "l.csv", [[row[place] for place in order] for row in rows], draw)
    data = load(graph, labels=table)
    assert (edges(data), labels_by_id(data)) == (listed, kinds)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,n,name,kind\n1,52,100% Oats,shop\n2,53,#1 Oats,mill\n", ["shop", "mill"]),
        ("id,kind\n1,50% off\n2,50% more\n", ["50% off", "50% more"]),
        ("1,50% off\n2,50 % more\n", ["50% off", "50 % more"]),
        ("id,kind\n1,7\n2,50 % more\n", ["7", "50 % more"]),
        ("id,kind\n1,7 # b\n2,4 // 2\n", ["7 # b", "4 // 2"]),
        ("kind,id\n# one,1\n%,2\n", ["# one", "%"]),
        ("id,kind\n1,4 # checked\n2,5\n", [4, 5]),
        ("id,kind\n1,4\t# checked\n2,5\n", [4, 5]),
        ("id\tkind\n1\t4\t# checked\n2\t5\n", [4, 5]),
        ("id\tn\tkind\tm\n1\t4\t# one\t7\n2\t5\tb\t8\n", ["# one", "b"]),
        ("id,kind\n1,a\n#2,c\n2,b\n", ["a", "b"]),
        ("1,a\n#note\n", ["a", None]),
    ],
)
def test_a_comment_mark_cuts_no_text(text, expected, tmp_path):
    data = load(
        write(tmp_path, "g.csv", "1,2\n"),
        labels=write(tmp_path, "l.csv", text),
        label_column="kind" if "kind" in text else 2,
    )
    assert labels_by_id(data) == dict(zip([1, 2], expected))


@pytest.mark.parametrize("header", ["id,label\n", ""])
def test_a_comment_mark_hides_no_id(header, tmp_path):
    graph = write(tmp_path, "g.csv", "from,to\nann,#ai\n#ai,#ml\n")
    data = load(graph, labels=write(tmp_path, "l.csv", f"{header}#ai,1\nann,0\n#bob,1\n#ml,0\n"))
    assert labels_by_id(data) == {"#ai": 1, "#ml": 0, "ann": 0}
    assert noted(data, "l.csv: 1 skipped as comments")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a,b\n1,2\na,b\n2,3\n2,3\n", "1 skipped as repeats of the header"),
        ("1,2 # seen\n2,3 # heard\n", "2 cut at a remark"),
        ("1,2\n2,3,odd\n", "not used: 3"),
        ("1,2\n#5,6\n2,3\n", "1 skipped as comments"),
        ("1,2\n" * 3 + "2,3,odd\n" + "1,2\n" * 3, "1 cut to 2 fields"),
    ],
)
def test_what_is_skipped_or_cut_is_counted(text, note, tmp_path):
    data = load(write(tmp_path, "g.csv", text))
    assert set(edges(data)) == {(1, 2), (2, 3)}
    assert noted(data, note)


def test_an_id_that_may_mean_a_gap_is_counted(tmp_path):
    assert noted(load(write(tmp_path, "g.csv", "from,to\na,NULL\nb,NULL\na,b\n")), "2 edges have an end such as 'NULL'")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_short_and_much_accented_text_in_every_encoding(encoding, tmp_path):
    draw = random.Random(encoding)
    for _ in range(10):
        listed = [
            tuple(draw.sample(["é", "Zoë", "€uro", "Ærø", "ß", "l\u2019été"], 2)) for _ in range(draw.randint(1, 4))
        ]
        text = "from,to\n" + "".join(f"{a},{b}\n" for a, b in listed)
        assert edges(load(write(tmp_path, "g.csv", text.encode(encoding)))) == listed


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_comes_after_a_megabyte(encoding, tmp_path):
    text = "from,to\n" + f"{'a' * 50},b\n" * 25_000 + "b,José\n"
    assert edges(load(write(tmp_path, "g.csv", text.encode(encoding))))[-1] == ("b", "José")


def test_a_line_is_found_far_into_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text.BLOCK", 50)
    text = "a,b,weight,remark\n" + '1,2,3,"two\nlines"\n\n' * 60 + "1,2,heavy,\n"
    assert refusal("'heavy'", write(tmp_path, "g.csv", text)).line == 182


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_file_that_ends_in_ctrl_z(encoding, tmp_path):
    text = "from,to\n" + "José,a\n" * 20 + "\x1a"
    assert edges(load(write(tmp_path, "g.csv", text.encode(encoding)))) == [("José", "a")] * 20


@pytest.mark.parametrize("remark", [" # seen", " #seen", " // seen", " % seen", "\t#seen"])
@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize("row", [0, 1])
def test_a_remark_after_numbers_in_any_row(remark, separator, row, tmp_path):
    rows = [separator.join(digits) for digits in ("124", "235", "346", "457")]
    rows[row] += remark
    data = load(write(tmp_path, "g.csv", "\n".join(rows)), weight_column=3)
    assert (edges(data), data.weight.tolist()) == ([(1, 2), (2, 3), (3, 4), (4, 5)], [4, 5, 6, 7])
    assert noted(data, "1 cut")


@pytest.mark.parametrize("text", ["1|2\t# x\n", "1| 2 # a, b\n", "1,2 // a; b\n"])
def test_a_remark_does_not_choose_the_separator(text, tmp_path):
    assert edges(load(write(tmp_path, "g.csv", text))) == [(1, 2)]


def test_remarks_on_every_edge_below_a_header(tmp_path):
    assert edges(load(write(tmp_path, "g.csv", "from,to\n1,2 # seen\n2,3 # heard\n"))) == [(1, 2), (2, 3)]


def test_text_that_starts_as_ascii_is_utf_8(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text._EXAMINED", 1000)
    text = "source;target\n" + "".join(f"Film {n};Sci Fi\n" for n in range(99)) + "José;Noir\n"
    data = load(write(tmp_path, "g.csv", text))
    assert (edges(data)[-1], data.notes) == (("José", "Noir"), ())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_line_that_does_not_decode(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text.BLOCK", 5000)
    path = write(tmp_path, "g.csv", pack("é,b\n".encode() * 9000 + b"b,\xe9\n" + b"a,b\n" * 9000))
    assert refusal("--encoding", path, encoding="utf-8").line == 9001
