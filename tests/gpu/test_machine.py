"""First light: each library reaches the GPU, and they can share one graph."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gnnops


@pytest.mark.real_gpu
def test_pytorch_sees_the_gpu():
    assert torch.cuda.is_available(), f"PyTorch {torch.__version__} cannot use this driver; see docs/install.md"


@pytest.mark.real_gpu
def test_jax_sees_the_gpu():
    assert jax.default_backend() == "gpu", "JAX has no CUDA plugin; see docs/install.md"


@pytest.mark.emulate
@pytest.mark.parametrize("builder", ["CuPy", "PyTorch", "JAX"])
def test_one_graph_serves_three_libraries(torch_device, jax_device, builder):
    import cupy

    libraries = {
        "CuPy": (cupy.asarray, cupy.asnumpy),
        "PyTorch": (lambda x: torch.tensor(x, device=torch_device), lambda x: x.numpy(force=True)),
        "JAX": (jnp.array, np.asarray),
    }
    rng = np.random.default_rng(0)
    src, dst = rng.integers(30, size=(2, 200), dtype=np.int32)
    weight, x = rng.random(200, np.float32), rng.random((30, 8), np.float32)
    expected = np.zeros((30, 8))
    np.add.at(expected, dst, weight[:, None].astype(np.float64) * x[src])

    put = libraries[builder][0]
    graph = gnnops.Graph(put(src), put(dst), 30, weight=put(weight))
    assert graph.device == "cuda:0"
    for name, (put, get) in libraries.items():
        np.testing.assert_allclose(get(gnnops.spmm(graph, put(x))), expected, rtol=1e-5, err_msg=name)
