"""A sparse `adj_t` under torch.compile, which takes a graph break."""

import pytest
import torch

from gnnops.adapters.torch import nn


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_compiled_layer_takes_a_sparse_matrix(layout):
    torch.manual_seed(0)
    torch.compiler.reset()
    dense, x, layer = torch.rand(6, 6) * (torch.rand(6, 6) < 0.4), torch.randn(6, 4), nn.GraphConv(4, 4)
    got = torch.compile(layer, backend="aot_eager")(x, dense.to_sparse(layout=layout))
    torch.testing.assert_close(got, layer.lin_rel(dense @ x) + layer.lin_root(x))
