"""The calls that the tests make beyond those of `gnnops check`. Each costs a few compilations."""

from gnnops._verify.cases import NAMED, case, dot_attention, dst, edge, gat, gatv2, src

EVERYTHING = {"self_loops": True, "dropout": 0.25, "return_attention": True}

OPTIONS = (
    *(case("spmm", x=src(16), reduce=reduce) for reduce in ("sum", "mean", "min")),
    case("spmm", x=src(16), edge_weight=edge(), reduce="mean"),
    case("spmm", x=src(16), edge_weight=edge(), reduce="max", return_arg=True),
    case("spmm", x=src(2, 8), edge_weight=edge(2), reduce="min", return_arg=True),
    case("spmm", x=src(2, 8), edge_weight=edge(2), self_weight=dst()),
    case("spmm", x=src(2, 8), edge_weight=edge(), self_weight=dst(2)),
    case("spmm", x=src(2, 2, 4), edge_weight=edge()),
    case("spmm", x=src(16)).but(weighted=True),
    case("spmm", x=src(16), edge_weight=edge()).but(weighted=True),
    case("spmm", x=src(16), reduce="max", return_arg=True).but(weighted=True),
    case("aggregate", x=src(16), edge_x=edge(16)),
    case("aggregate", x=src(2, 8), edge_x=edge(2, 8), combine="mul", reduce="mean"),
    case("aggregate", x=src(16), edge_x=edge(16), combine="mul", activation="relu", reduce="max"),
    case("aggregate", x=src(16), edge_x=edge(16), reduce="min"),
    case("aggregate", x=None, edge_x=edge(16)).but(weighted=True),
    case("aggregate", x=None, edge_x=edge(16), activation="relu", reduce="mean"),
    case("sddmm", src_x=src(2, 8), dst_x=dst(2, 8)),
    *(case("sddmm", src_x=src(2, 8), dst_x=dst(2, 8), op=op) for op in ("add", "sub", "mul")),
    case("edge_softmax", scores=edge()),
    case("gcn_norm", edge_weight=edge(), improved=True, degree="out"),
    case("gcn_norm", edge_weight=edge(), degree="both"),
    case("gcn_norm", edge_weight=edge(), self_loops=False),
    case("gcn_norm", edge_weight=edge(), self_loops=False, degree="both"),
    case("gcn", x=src(16), edge_weight=edge()),
    case("gcn", x=src(16), improved=True, degree="both").but(weighted=True),
    case("gcn", x=src(2, 8), degree="out"),
    case("gcn", x=src(16), self_loops=False, degree="both"),
    *(gat(), gat(negative_slope=3.0), gat(negative_slope=0.0), gat(negative_slope=-0.5)),
    gat(edge_score=edge(2), **EVERYTHING),
    gat(edge_score=edge(2), dropout=0.5),
    gatv2(negative_slope=3.0),
    gatv2(edge_x=edge(2, 8), **EVERYTHING),
    gatv2(self_loops=True, dropout=0.5),
    dot_attention(scale=-0.75),
    dot_attention(edge_x=edge(2, 8), edge_score=edge(2), **EVERYTHING),
    dot_attention(edge_x=edge(2, 8), edge_score=edge(2), dropout=0.5),
    *(case("scatter", values=edge(16), reduce=reduce) for reduce in ("sum", "mean", "min")),
    case("scatter", values=edge(2), reduce="logsumexp"),
    case("segment_reduce", values=edge(2, 8)),
    case("segment_reduce", values=edge(16), reduce="max", return_arg=True),
    case("segment_reduce", values=edge(2), reduce="logsumexp"),
    *(case("dropout", x=src(2, 8), p=p) for p in (0.0, 1.0)),
)

#: Halves with float32 weights and scores.
MIXED = (
    NAMED["spmm"].but(dtype="float16", score_type="float32"),
    gat(self_loops=True, dropout=0.25).but(dtype="bfloat16", score_type="float32"),
    gatv2().but(dtype="float16", score_type="float32"),
    case("gcn", x=src(16), edge_weight=edge()).but(dtype="bfloat16", score_type="float32"),
)

WIDTHS = (
    *(case("spmm", x=src(*tail), edge_weight=edge()) for tail in ((), (7,), (1030,))),
    case("spmm", x=src(41), reduce="max", return_arg=True).but(dtype="float16"),
    case("spmm", x=src(17, 3), edge_weight=edge(17)),
    case("spmm", x=src(256)),
    case("sddmm", src_x=src(41), dst_x=dst(41), op="mul").but(dtype="bfloat16"),
    case("edge_softmax", scores=edge(41)),
    case("edge_softmax", scores=edge(1030)),
    case("dropout", x=src(7), p=0.25),
    gat(1, 1),
    gat(19, 7, dropout=0.25),
    gat(2, 1030),
    gat(3, 41).but(dtype="bfloat16"),
    gatv2(41, 1),
    gatv2(3, 7).but(dtype="float64"),
    gatv2(1, 1030),
    dot_attention(3, 41, v=src(3, 7)),
    dot_attention(17, 1, v=src(17, 4)),
    dot_attention(1, 7, v=src(1, 1030)),
)
