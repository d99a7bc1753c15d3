"""NVIDIA's compute-sanitizer watches a sample of the kernels, where it is installed and accepts the GPU."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_gpu

# Without CuPy's pool each array is an allocation of its own, so a stray access cannot land in a neighbour.
SAMPLE = """
import cupy
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC
from gnnops._verify.devices import Device
from gnnops._verify.trial import Trial
cupy.cuda.set_allocator(None)
for case in BASIC:
    if case.operator in ("spmm", "gat", "edge_softmax"):
        Trial(case, graphs.standard()["hubs"], Device(cupy)).check_gradients()

# Several blocks and tiles in the sort, and every size of team.
import gnnops
src, dst = (cupy.random.random((2, 30_000)) ** 3 * 3000).astype("int32")
for graph in (gnnops.Graph(src, dst, 3000), gnnops.Graph(src, dst, 3000).clustered()):
    for width in (4, 16, 64, 128):
        assert gnnops.spmm(graph, cupy.ones((3000, width), "float32")).sum() == 30_000 * width
"""


def sanitized(tool, program):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", sys.executable, "-c", program]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_a_sample_of_the_kernels(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on the PATH")
    if sanitized(tool, "import cupy; assert (cupy.arange(4) + 1).tolist()[3] == 4").returncode:
        pytest.skip("compute-sanitizer fails here even without gnnops")
    done = sanitized(tool, SAMPLE)
    assert done.returncode == 0, done.stdout
