"""The chart: how many times as long the fastest peer takes, for each kind of work."""

import statistics
from pathlib import Path
from typing import Any

from gnnops._bench import report
from gnnops._bench.cases import CALLS, DENSE_LIMIT, FUSED_AND_COMPILED, LIMIT, ON_OUR_PRODUCTS, by_case

FORMATS = (".png", ".svg", ".pdf")
_AHEAD, _BEHIND, _INK, _FAINT = "#2a6fbb", "#c8553d", "#1f2328", "#656d76"
#: In the chart's order: whole models first.
_TITLES = {
    "research": "step, in plain PyTorch",
    "step": "training step",
    "epoch": "epoch",
    "batch": "step on a new batch",
    "sampled": "step on sampled neighbours",
    "hetero": "step on new relations",
    "message": "message",
    "spmm": "SpMM",
    "sum": "SpMM without weights",
    "max": "Max",
    "sddmm": "SDDMM",
    "gat": "GAT",
    "gatv2": "GATv2",
    "dot_attention": "Dot attention",
    "rgcn": "RGCNConv",
    "prepare": "Graph preparation",
    "call": "Tiny call",
    "plain_call": "Tiny call, not recorded",
}


def check(path: str) -> None:
    """Raises now what would stop `draw` after a long run."""
    if Path(path).suffix.lower() not in FORMATS:
        raise ValueError(f"--chart is {path!r}; expected a name that ends in {', '.join(FORMATS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ImportError("--chart needs matplotlib: pip install 'gnnops[train]'") from None


def _shown(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """The cases that have a ratio, in the chart's order. Those beside peers crowd out the rest."""
    no_rivals = LIMIT, DENSE_LIMIT, FUSED_AND_COMPILED, ON_OUR_PRODUCTS
    rows = [row for row in rows if not row["contender"].startswith(no_rivals)]
    groups = [group for group in by_case(rows) if any(row["ratio"] for row in group[1:])]
    beside_peers = [g for g in groups if g[0]["compare"] == "peers" and g[0]["work"] not in CALLS]
    place = {work: number for number, work in enumerate(_TITLES)}
    return sorted(
        beside_peers or groups,
        key=lambda g: (g[0]["arrays"] == "jax", place.get(g[0]["work"], 0), g[0]["backward"]),
    )


def bars(rows: list[dict[str, Any]]) -> dict[str, list[tuple[float, str]]]:
    """By title, each case's ratio and fastest other contender."""
    found: dict[str, list[tuple[float, str]]] = {}
    for first, *rest in _shown(rows):
        title = f"{(first['model'] or '').upper()} {_TITLES.get(first['work'], first['work'])}".strip()
        title += " with backward" * first["backward"] + " in JAX" * (first["arrays"] == "jax")
        title += "" if first["dtype"] == "float32" else f", {first['dtype']}"
        others = [(row["ratio"], row["contender"]) for row in rest if row["ratio"]]
        if first["compare"] == "peers":
            found.setdefault(title, []).append(min(others))
        else:
            for other in others:
                found.setdefault(f"{title}, {other[1]}", []).append(other)
    return found


def _peers(cases: list[tuple[float, str]]) -> str:
    names = dict.fromkeys(
        "PyTorch sparse" if name.startswith("torch") and name != "torch.mul" else name for _, name in cases
    )
    return " or ".join(names)


def draw(result: dict[str, Any], path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    found = bars(result["rows"])
    if not found:
        raise ValueError("--chart needs a case in which gnnops and another contender were both timed")
    every = [ratio for cases in found.values() for ratio, _ in cases]
    low, high = min(1, *every) / 1.15, max(2, *every) * 1.15
    # Names stay text: no dollar sign starts a formula. Fixed ids make a redrawn SVG the same file.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "gnnops", "font.size": 10}):
        height = 1.25 + 0.42 * len(found)
        figure = Figure(figsize=(8.6, height), facecolor="white")
        axes = figure.add_axes((0.33, 0.4 / height, 0.585, 0.42 * len(found) / height))
        across = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points", "va": "center"}
        for y, (title, cases) in enumerate(found.items()):
            ratios = [ratio for ratio, _ in cases]
            mean = statistics.geometric_mean(ratios)
            colour = _AHEAD if mean >= 1 else _BEHIND
            axes.barh(y, mean - 1, 0.56, 1, color=colour, zorder=2)
            if len(ratios) > 1:
                axes.scatter(ratios, [y] * len(ratios), 13, "white", edgecolors=_INK, linewidths=0.6, zorder=4)
            shown = f"{mean:.0f}" if mean >= 10 else f"{mean:.1f}" if mean >= 1.1 else f"{mean:.2f}"
            label: dict[str, Any] = {"ha": "right", **across}
            axes.annotate(f"{shown}\N{MULTIPLICATION SIGN}", (1, y), (42, 0), color=colour, weight="bold", **label)
            axes.annotate(report.printable(title), (0, y), (-8, 5), color=_INK, **label)
            axes.annotate(report.printable(f"vs {_peers(cases)}"), (0, y), (-8, -6.5), color=_FAINT, size=8, **label)
        axes.set_xscale("log")
        ticks = [t for power in range(-4, 5) for step in (1, 2, 5) if low <= (t := step * 10.0**power) <= high]
        ticks = ticks if len(ticks) < 12 else [t for t in ticks if f"{t:e}"[0] == "1"]
        axes.set_xticks(ticks, [f"{tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks])
        axes.set(xlim=(low, high), ylim=(len(found) - 0.5, -0.5), yticks=[])
        axes.minorticks_off()
        axes.tick_params(length=0, colors=_FAINT, labelsize=9)
        axes.grid(axis="x", color="#e3e6ea", zorder=0)
        axes.axvline(1, color=_INK, linewidth=1, zorder=3)
        axes.spines[:].set_visible(False)
        kinds = {group[0]["compare"] for group in _shown(result["rows"])}
        against = "the fastest peer timed" if kinds == {"peers"} else "the other contender"
        figure.text(
            0.02,
            1 - 0.33 / height,
            f"Time of {against} over time of gnnops",
            size=13,
            weight="bold",
            color=_INK,
        )
        caption = f"{report.hardware(result)}. Bars are geometric means, and dots are single cases."
        figure.text(0.02, 1 - 0.58 / height, caption, size=9, color=_FAINT)
        figure.savefig(path, dpi=160, metadata={"Date": None} if path.lower().endswith(".svg") else None)
