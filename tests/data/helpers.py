"""Small files to read, and plain views of what was read."""

import zipfile

import pytest

from gnnops.data import DataError, load


def write(folder, name, contents):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # ext4 waits for the disk where a file is overwritten in place
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def write_all(folder, files):
    for name, contents in files.items():
        write(folder, name, contents)
    return folder


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return path


def ids(data):
    return list(range(data.num_nodes)) if data.node_ids is None else data.node_ids.tolist()


def edges(data):
    """The edges in order, under the user's ids."""
    names = ids(data)
    return [(names[a], names[b]) for a, b in zip(data.src.tolist(), data.dst.tolist())]


def noted(data, text):
    return any(text in note for note in data.notes)


def labels_by_id(data):
    names = data.class_names or range(data.num_classes)
    return {node: None if label < 0 else names[label] for node, label in zip(ids(data), data.labels)}


def refusal(cause, *arguments, **options):
    """The DataError, matching `cause`, that `load` raises."""
    with pytest.raises(DataError, match=cause) as caught:
        load(*arguments, **options)
    return caught.value


TINY_TU = {
    "T_A.txt": "1, 2\n2, 1\n3, 4\n4, 3\n4, 5\n",
    "T_graph_indicator.txt": "1\n1\n2\n2\n2\n",
    "T_graph_labels.txt": "1\n-1\n",
    "T_node_labels.txt": "3\n5\n5\n3\n9\n",
}
