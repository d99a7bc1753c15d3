"""A small file that claims much is refused before the memory is taken."""

import gzip
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gnnops.data import load
from tests.data.helpers import edges, refusal, write, write_all
from tests.data.test_formats import BANNER


def many_line_ends(folder):
    return write(folder, "g.gz", gzip.compress(b"\n" * (8 << 20)) * 8)


def many_rows_of_parquet(folder):
    ones = pa.table({"src": np.ones(1 << 20, np.int8), "dst": np.ones(1 << 20, np.int8)})
    pyarrow.parquet.write_table(pa.concat_tables([ones] * 17), folder / "g.parquet")
    return folder / "g.parquet"


def one_long_text_in_many_rows(folder):
    texts = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int8), ["x" * 20_000])
    pyarrow.parquet.write_table(pa.table({"src": texts, "dst": texts}), folder / "g.parquet", store_schema=False)
    return folder / "g.parquet"


def saved(folder, **arrays):
    np.savez(folder / "g.npz", **arrays)
    return folder / "g.npz"


CLAIMS = {
    "line ends": many_line_ends,
    "parquet": many_rows_of_parquet,
    "parquet text": one_long_text_in_many_rows,
    "mtx": lambda folder: write(folder, "m.mtx", BANNER + "130000000 130000000 1\n1 2 1\n"),
    "npz count": lambda folder: saved(folder, src=[0], dst=[1], num_nodes=130_000_000),
    "npz id": lambda folder: saved(folder, src=[0], dst=[130_000_000]),
    "ogb": lambda folder: write_all(
        folder, {"edge.csv": "0,1", "num-node-list.csv": "130000000", "num-edge-list.csv": "1"}
    ),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_out_of_proportion(claim, tmp_path):
    path = CLAIMS[claim](tmp_path)
    tracemalloc.start()
    refusal("past the limit.*--max-bytes", path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000_000


def test_a_trusted_claim(tmp_path):
    assert load(saved(tmp_path, src=[0], dst=[130_000_000]), max_bytes=5 << 30).num_nodes == 130_000_001


def test_one_long_id_or_label_does_not_widen_the_others(tmp_path):
    listed = [("x" * 2000, "n0"), *((f"n{n}", f"n{n + 1}") for n in range(5000))]
    text = "".join(f"{a},{b}\n" for a, b in listed)
    data = load(write(tmp_path, "g.csv", "from,to\n" + text), labels=write(tmp_path, "l.csv", "id,label\n" + text))
    assert edges(data) == listed
    assert data.node_ids.nbytes < 100_000
