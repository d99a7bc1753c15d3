"""Each column of a node table gets its own role: id, feature, label or split."""

import numpy as np
import pytest

from gnnops.data import load
from tests.data.helpers import noted, refusal, write

# The ids are also row numbers, and the rows are out of order, so a join on the wrong column succeeds.
ORDER = [3, 0, 4, 1, 2]
FEATURES = [[node + 0.5, node + 0.25] for node in range(5)]
LABELS = [0, 1, 1, 0, 2]
PARTS = ["train", "test", "val", "train", ""]
SPLIT = [[0, 3], [2], [1]]


def table(header, row):
    """A row for each node. `n` counts the rows from 0 and `r` from 1; `m` are the three masks and `f` their flags."""
    lines = [header]
    for n, node in enumerate(ORDER):
        (a, b), masks = FEATURES[node], [PARTS[node] == part for part in ("train", "val", "test")]
        fields = {"id": node, "a": a, "b": b, "y": LABELS[node], "part": PARTS[node], "back": 4 - n, "far": 70 + node}
        lines.append(row.format(n=n, r=n + 1, m=masks, f=[*map(int, masks)], **fields))
    return "\n".join(lines) + "\n"


@pytest.fixture
def files(tmp_path):
    """The arguments of `load` for a feature table and a label table; equal tables are one file."""

    def arguments(features=None, labels=None):
        paths = {"name_or_path": write(tmp_path, "g.csv", "0,1\n1,2\n2,3\n3,4\n")}
        for role, spec in (("features", features), ("labels", labels)):
            if spec:
                paths[role] = write(tmp_path, "f.csv" if spec == features else "l.csv", table(*spec))
        return paths

    return arguments


def split(data):
    return [None if part is None else part.tolist() for part in (data.train, data.val, data.test)]


@pytest.mark.parametrize(
    ("column", "label"), [("group", "group"), ("Group ", "group"), ("y", "y"), ("V1", "V1"), ("x", "x")]
)
def test_the_label_column_is_no_feature_in_another_file(column, label, files):
    paths = files((f"id,a,{column},b", "{id},{a},{y},{b}"), (f"id,{label}", "{id},{y}"))
    data = load(**paths)
    assert (data.features.tolist(), data.feature_names, data.labels.tolist()) == (FEATURES, ("a", "b"), LABELS)
    assert noted(data, repr(column.strip()))
    assert load(**paths, feature_columns=[column]).features[:, 0].tolist() == LABELS


def test_the_label_and_the_split_are_left_out_by_name_when_coded_otherwise(files):
    features = ("id,a,b,group,subset", "{id},{a},{b},1{y},{f[0]}")
    data = load(**files(features, ("id,group,subset", "{id},c{y},{part}")))
    assert (data.features.tolist(), split(data)) == (FEATURES, SPLIT)
    assert noted(data, "not used as features in f.csv: 'group', 'subset'")


@pytest.mark.parametrize(("features", "labels"), [(",0,1", ",0"), ("id,x,y", "id,y"), ("id,V1,V2", "id,V1")])
def test_a_name_shared_by_chance_is_no_leak(features, labels, files):
    data = load(**files((features, "{id},{a},{b}"), (labels, "{id},{y}")))
    assert (data.features.tolist(), data.labels.tolist(), data.notes) == (FEATURES, LABELS, ())


def test_a_copy_of_the_labels_under_another_name_is_pointed_out(files):
    data = load(**files(("id,a,team", "{id},{a},1{y}"), ("id,label", "{id},1{y}")))
    assert data.feature_names == ("a", "team")
    assert noted(data, "column 'team' of f.csv equals the labels")


@pytest.mark.parametrize("name", ["user_id", "userId", "id_user", "Paper ID", "id", "user"])
@pytest.mark.parametrize(
    ("index", "row"),
    [("", "{n}"), ("Unnamed: 0", "{n}"), ("index", "{n}"), ('""', '"{r}"'), (",Unnamed: 0", "{n},{n}")],
)
def test_a_row_index_gives_way_to_the_ids(name, index, row, files):
    features, labels = (f"{index},{name},a,b", row + ",{id},{a},{b}"), (f"{index},{name},team", row + ",{id},{y}")
    data = load(**files(features, labels))
    assert (data.features.tolist(), data.feature_names, data.labels.tolist()) == (FEATURES, ("a", "b"), LABELS)
    assert noted(data, f"ids were taken from column {name!r} of f.csv")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (",a,b,user_id", "{n},{a},{b},{id}"),
        ("a,b,user_id,", "{a},{b},{id},{n}"),
        (",user_id,a,b", "{n}.0,{id}.0,{a},{b}"),
        ("train_mask,user,a,b", "{f[0]},{id},{a},{b}"),
    ],
)
def test_ids_in_other_places_and_spellings(header, row, files):
    assert load(**files((header, row))).features.tolist() == FEATURES


def test_text_ids_behind_a_row_index(tmp_path):
    labels = write(tmp_path, "l.csv", ",user,team\n0,cy,red\n1,ann,blue\n")
    assert load(write(tmp_path, "g.csv", "ann,bob\nbob,cy\n"), labels=labels).labels.tolist() == [0, -1, 1]


def test_an_index_that_holds_the_ids_is_kept(files):
    data = load(**files((",paper_id,a,b", "{id},{far},{a},{b}"), (",class_id,split", "{id},{y},{part}")))
    assert (data.features.tolist(), data.labels.tolist()) == (FEATURES, LABELS)
    assert noted(data, "not used as features in f.csv: 'paper_id'")


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        (",user_id,a,b", "{id},{back},{a},{b}", 1),
        (",user_id,friend_id,a,b", "{n},{id},{back},{a},{b}", 2),
        (",a,b,user", "{n},{a},{b},{id}", 4),
    ],
)
def test_two_columns_that_could_be_the_ids(header, row, column, files):
    paths = files((header, row))
    assert refusal("could each hold the ids; choose with --id-column", **paths).line == 2
    assert load(**paths, id_column=column, feature_columns=["a", "b"]).features.tolist() == FEATURES


def test_some_of_the_ids_behind_a_row_index(files, tmp_path):
    path = write(tmp_path, "l.csv", ",user_id,label\n0,4,1\n1,2,0\n")
    assert load(**files(), labels=path).labels.tolist() == [-1, -1, 0, -1, 1]
    refusal("--id-column", **files(), labels=write(tmp_path, "l.csv", ",user,label\n0,4,a\n1,2,b\n"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"a" "b" "label"', '"{id}" {a} {b} {y}'),
        ('"user_id" "a" "b" "label"', '"{r}" {id} {a} {b} {y}'),
        ('"id" "a" "b" "label"', '"{far}" {id} {a} {b} {y}'),
        ("a\tb\tlabel", "{id}\t{a}\t{b}\t{y}"),
        ("user a b label", "{r} {id} {a} {b} {y}"),
    ],
)
def test_a_header_without_a_name_for_the_row_names(header, row, files):
    data = load(**files((header, row), (header, row)))
    assert (data.features.tolist(), data.feature_names, data.labels.tolist()) == (FEATURES, ("a", "b"), LABELS)


def test_a_title_of_as_many_words_is_no_header(files):
    data = load(**files(("Node features", "{id} {a} {b}"), ('"x"', '"{id}" {y}')))
    assert (data.features.tolist(), data.feature_names, data.labels.tolist()) == (FEATURES, None, LABELS)


def test_a_header_that_may_lack_its_last_name(files):
    assert refusal("one field fewer .* --table-header", **files(("id,a", "{id},{a},{b}"))).line == 1


@pytest.mark.parametrize("where", ["one file", "labels", "features"])
@pytest.mark.parametrize(
    ("names", "row"),
    [
        ("train_mask,val_mask,test_mask", "{m[0]},{m[1]},{m[2]}"),
        ("Test Mask,valid_mask,trainMask", "{f[2]}.0,{f[1]}.0,{f[0]}.0"),
        ("is_train,is_val,is_test", "{f[0]},{f[1]},{f[2]}"),
        ("train,val,test", "{f[0]},{f[1]},{f[2]}"),
        ("split", "{part}"),
        ("split,train_mask", "{part},{f[0]}"),
    ],
)
def test_the_split(names, row, where, files):
    features, labels = ("id,a,b", "{id},{a},{b}"), ("id,team", "{id},{y}")
    if where == "one file":
        features = labels = (f"id,a,b,label,{names}", "{id},{a},{b},{y}," + row)
    elif where == "labels":
        labels = (f"{labels[0]},{names}", f"{labels[1]},{row}")
    else:
        features = (f"{features[0]},{names}", f"{features[1]},{row}")
    data = load(**files(features, labels))
    assert (data.features.tolist(), data.labels.tolist(), split(data)) == (FEATURES, LABELS, SPLIT)


def test_several_splits(files):
    header = "id,label,train_mask_0,test_mask_0,train_mask_1,test_mask_1"
    paths = files(labels=(header, "{id},{y},{f[0]},{f[2]},{f[1]},{f[0]}"))
    assert split(load(**paths)) == [[0, 3], None, [1]]
    assert split(load(**paths, split=1)) == [[2], None, [0, 3]]
    refusal("from 0 to 1", **paths, split=2)


def test_a_lone_word_of_a_vocabulary_is_no_mask(files):
    data = load(**files(("id,test,a,train", "{id},{f[0]},{a},{f[1]}")))
    assert (data.feature_names, data.train) == (("test", "a", "train"), None)
    assert noted(data, "not read as the split")


@pytest.mark.parametrize(
    ("names", "row", "line", "cause"),
    [
        ("train_mask", "{y}", 4, "1 or 0 in column 'train_mask', found '2'"),
        ("split,test_mask", "{part},{f[0]}", 2, "different splits"),
        ("val_mask,valid_mask", "{f[0]},{f[1]}", 2, "same part"),
    ],
)
def test_broken_masks(names, row, line, cause, files):
    assert refusal(cause, **files(labels=(f"id,label,{names}", "{id},{y}," + row))).line == line


def test_a_coordinate_is_not_the_label(files):
    words = ("id,x,y,community", "{id},{id},{far},c{y}")
    data = load(**files(words, words))
    assert (data.feature_names, data.labels.tolist()) == (("x", "y"), LABELS)
    assert noted(data, "labels were taken from column 'community'")
    for numbers in [("id,X,Y,community", "{id},{id},{far},{y}"), ("id,a,y,community", "{id},{a},{b},{y}")]:
        refusal("--label-column", **files(numbers, numbers))


def test_a_whole_y_among_features_is_the_label(files):
    both = ("id,x1,x2,y", "{id},{a},{b},{y}")
    data = load(**files(both, both))
    assert (data.features.tolist(), data.labels.tolist()) == (FEATURES, LABELS)
    assert noted(data, "labels were taken from column 'y'")


def test_parts_that_overlap_are_counted(files, tmp_path):
    data = load(**files(labels=("id,label,train_mask,test_mask", "{id},{y},{f[0]},1")))
    assert noted(data, "2 of the 5 test nodes are training nodes too")
    np.savez(tmp_path / "g.npz", edges=[[0, 1], [2, 3], [3, 4]], train=[0, 1, 2], val=[2, 3], test=[1, 2, 4])
    assert load(tmp_path / "g.npz").notes == (
        "the split overlaps: 1 of the 2 validation nodes are training nodes too",
        "the split overlaps: 2 of the 3 test nodes are training nodes too",
        "the split overlaps: 1 of the 3 test nodes are validation nodes too",
    )
