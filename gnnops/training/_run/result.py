"""The result of a run: its best epoch, tested, beside a baseline."""

import statistics
from typing import Any

import torch

import gnnops
from gnnops.adapters.torch import _device
from gnnops.training._feeds.labelled import Feed
from gnnops.training._group import Group, peak_memory
from gnnops.training._metrics import RANKING, mean, merit
from gnnops.training._notes import note
from gnnops.training._run.loop import Loop


def judge_best(loop: Loop, feed: Feed, settings: dict[str, Any]) -> dict[str, Any]:
    """The figures of one finished round. It leaves the best weights in the model."""
    history, best_epoch, metric = loop.progress.history, loop.progress.best_epoch, settings["metric"]
    baselines = feed.baselines(metric)
    loop.judged.load_state_dict(loop.progress.best_weights)
    best = loop.evaluate({"test": tuple(baselines)}, final=True) | history[best_epoch - 1]
    kept = ("test_accuracy", "val_accuracy") if settings["task"] == "classify" else ()
    return {
        "test_metric": best[f"test_{metric}"],
        "val_metric": best[f"val_{metric}"],
        "baseline": baselines[metric],
        "metrics": {name: best[f"test_{name}"] for name in baselines},
        "baselines": baselines,
        **{name: best[name] for name in (*kept, "test_loss", "val_loss")},
        "train_loss": history[-1]["train_loss"],
        "epochs": len(history),
        "best_epoch": best_epoch,
        "seconds_per_epoch": statistics.median(row["seconds"] for row in history),  # the first one compiles
    }


def summarise(
    rounds: list[dict[str, Any]], header: dict[str, Any], group: Group, traffic: dict[str, int]
) -> dict[str, Any]:
    settings = header["settings"]
    counts = {"peak_memory_bytes": peak_memory(), "gradient_bytes": group.gradient_bytes} | traffic
    if group.device.type == "cuda":
        counts["peak_device_memory_bytes"] = torch.cuda.max_memory_allocated(group.device)
    per_process = group.collect(counts)
    return {
        "task": settings["task"],
        "metric": settings["metric"],
        **(rounds[0] if len(rounds) == 1 else _over_folds(rounds)),
        "data": header["data"]["name"],
        "model": settings["model"],
        "backend": gnnops.backend(_device.name_of(group.device)),
        "device": str(group.device),
        "processes": group.size,
        "peak_memory_bytes": max(process["peak_memory_bytes"] for process in per_process),
        "per_process": per_process,
        "settings": settings,
    }


def _over_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {"profile": folds[0].pop("profile")} if "profile" in folds[0] else {}
    for name, value in folds[0].items():
        if isinstance(value, dict):
            result[name] = {metric: mean(fold[name][metric] for fold in folds) for metric in value}
        elif name not in ("epochs", "best_epoch"):
            result[name] = mean(fold[name] for fold in folds)
        if name in ("test_metric", "test_accuracy"):
            defined = [fold[name] for fold in folds if fold[name] is not None]
            result[f"{name}_std"] = statistics.stdev(defined) if len(defined) > 1 else None
    if undefined := sum(fold["test_metric"] is None for fold in folds):
        note(f"the metric is undefined on {undefined} of the {len(folds)} test folds, which its mean leaves out")
    return result | {"folds": folds}


def warn_if_useless(result: dict[str, Any]) -> None:
    metric, metrics, baselines = result["metric"], result["metrics"], result["baselines"]
    guess = "random scores" if result["task"] == "link" else "a constant guess"
    if result["val_metric"] is None:
        note(f"{metric} is undefined on the validation set, whose targets are all alike; its loss picked the epoch")
    if result["test_metric"] is None:
        note(f"{metric} is undefined on the test set, whose targets are all alike; choose another split or --metric")
    elif merit(metric, result["test_metric"]) <= merit(metric, result["baseline"]):
        figures = f"{result['test_metric']:.4g}, against {result['baseline']:.4g}"
        note(f"the model does not beat the baseline of {guess}: its test {metric} is {figures}")
    elif result["task"] == "classify" and metric in RANKING and metrics["macro_f1"] < baselines["macro_f1"] + 0.05:
        advice = "" if result["settings"]["class_weights"] else "; see --class-weights"
        note(f"the scores beat chance, but the predicted classes are hardly better than a constant guess{advice}")
