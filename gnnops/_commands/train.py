"""Train a model of nodes, graphs or links, and test the epoch with the best validation metric."""

import argparse
import dataclasses
import itertools
import os
from pathlib import Path
from typing import Any

from gnnops._commands import _run_options
from gnnops._commands._data_options import add_data_arguments

_METRICS = "accuracy, macro_f1, roc_auc, average_precision, rmse, mae, r2, mrr or hits@10"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="NAME_OR_PATH", help="a known name, a file or a folder (default: karate)")
    add_data_arguments(parser)

    switch: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
    add = parser.add_argument_group("task").add_argument
    add("--task", help="classify, multilabel, regress or link (default: the labels decide)")
    add("--metric", help=f"picks the epoch: {_METRICS}")
    add("--class-weights", **switch, help="weigh each class, or each label's positives, by its rarity")
    add("--negatives", type=int, metavar="N", help="non-links drawn for each end of a link (default: 1; typed: 32)")
    add("--preprocess", **switch, help="scale numbers, encode categories and fill gaps (default: for tables)")
    add("--ignore-edge-features", action="store_true", default=None, help="keep them from a model that could use them")
    add("--allow-leaks", action="store_true", default=None, help="go on if the test set or a feature leaks the labels")

    add = parser.add_argument_group("model", "Defaults depend on the model.").add_argument
    add("--model", help="gcn, gat, gatv2 or transformer; sage or rgcn for nodes and links; gin or gine for graphs")
    add("--layers", type=int, metavar="N")
    add("--hidden", type=int, metavar="N", help="width of a hidden layer, or of one of its heads")
    add("--heads", type=int, metavar="N", help="attention heads")
    add("--dropout", type=float, metavar="P")
    add("--residual", **switch, help="add each layer's input to its output (nodes and links)")
    add("--norm", help="layer, batch or none: normalise between the layers (nodes and links)")
    add("--pooling", help="scaled (a sum over the mean graph size), sum or mean (graphs)")
    add("--flow", help="source_to_target, target_to_source to send messages against the edges, or both")

    add = parser.add_argument_group("optimisation").add_argument
    add("--epochs", "--max_iter", "--max-iter", type=int, metavar="N")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--lr", type=float, metavar="RATE", help="Adam's learning rate")
    add("--weight-decay", type=float, metavar="W")
    add("--schedule", help="constant, or step to cut the rate at intervals")
    add("--lr-step", type=int, metavar="N", help="epochs between cuts (default: 50)")
    add("--lr-decay", type=float, metavar="F", help="factor of each cut (default: 0.5)")
    add("--patience", type=int, metavar="N", help="stop after N epochs without a better validation result")
    add("--ema", type=float, metavar="DECAY", help="judge and keep a moving average of the weights")
    add("--folds", type=int, metavar="K", help="stratified cross-validation (default for graphs: 10)")

    add = parser.add_argument_group("mini-batches", "On one graph, these turn on neighbour sampling.").add_argument
    add(
        "--fanouts",
        type=_run_options.fanouts,
        metavar="25,10",
        help="edges kept per node at each hop, or all",
    )
    add("--batch-size", type=int, metavar="N", help="labelled nodes, graphs or links in a step, over all processes")
    add("--max-nodes", type=int, metavar="N", help="fill each process's batch up to this many nodes")
    add("--max-edges", type=int, metavar="N", help="fill each process's batch up to this many edges")
    add("--half", action="store_true", default=None, help="keep the features as float16 in a mapped file")

    add = parser.add_argument_group("the run").add_argument
    add("--out", type=Path, metavar="DIR", help="folder for checkpoints, logs and a plot")
    add(
        "--resume",
        nargs="?",
        const=True,
        type=Path,
        metavar="DIR",
        help="continue the run in DIR, or in --out",
    )
    add("--save-every", type=int, metavar="N", help="epochs between checkpoints (default: 10)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--cuda-graph", action="store_true", help="replay the step as a CUDA graph (whole graph, one GPU)")
    add("--profile", action="store_true", help="report the costliest operations of five steps")

    add = parser.add_argument_group("as in fuseGNN's trainer").add_argument
    add("--mode", help="geo, ref, gas or gar: fuseGNN's models and settings")
    add("--gpus", metavar="0,1", help="the GPU of each process")
    add("--log_dir", "--log-dir", type=Path, metavar="DIR", help="like --out, in a new folder under DIR")


def run(args: argparse.Namespace) -> dict[str, Any] | None:
    from gnnops.training import Settings, train
    from gnnops.training._run.folder import latest_checkpoint

    folder = _folder(args)
    saved = latest_checkpoint(folder) if args.resume and folder else {}
    names = [field.name for field in dataclasses.fields(Settings)]
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    settings = Settings(**saved.get("settings", {}) | given)
    source = _run_options.data_source(args, saved)
    reading = _run_options.reading_of(saved) if saved else _run_options.reading_for(settings.task, settings.preprocess)
    notes = _run_options.flags_of_meaning(saved) | _run_options.portable(source)  # the data may have moved
    del saved
    result = train(
        _run_options.load_source(source, reading),  # not kept here, so that a partitioned run can let it go
        settings,
        folder=folder,
        resume=bool(args.resume),
        save_every=args.save_every,
        device=_device(args),
        cuda_graph=args.cuda_graph,
        profile=args.profile,
        progress=True,
        notes=notes,
    )
    return result if os.environ.get("RANK", "0") == "0" or result["processes"] == 1 else None


def _folder(args: argparse.Namespace) -> Path | None:
    if args.log_dir is not None:
        if args.out or args.resume:
            raise ValueError("--log_dir starts a new folder, so it goes with neither --out nor --resume")
        numbered = (args.log_dir / f"run-{number}" for number in itertools.count(1))
        return next(folder for folder in numbered if not folder.exists())
    if not isinstance(args.resume, Path):
        return args.out
    if args.out is not None and args.out.resolve() != args.resume.resolve():
        raise ValueError(f"a run continues in its own folder, but --resume is {args.resume} and --out {args.out}")
    return args.resume


def _device(args: argparse.Namespace) -> str | None:
    if args.gpus is None:
        return args.device
    gpus = [gpu.strip() for gpu in args.gpus.split(",")]
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if args.device is not None:
        raise ValueError("give --gpus or --device, not both")
    if not all(gpu.isdecimal() for gpu in gpus):
        raise ValueError(f"--gpus must list GPU numbers such as 0,1, found {args.gpus!r}")
    if len(gpus) != processes:
        raise ValueError(
            f"--gpus must name one GPU for each of {processes} processes, found {len(gpus)}; "
            "start several processes with torchrun"
        )
    return f"cuda:{int(gpus[int(os.environ.get('LOCAL_RANK', 0))])}"


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"


def _figure(metric: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    if metric in ("rmse", "mae"):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"


def describe(result: dict[str, Any]) -> str:
    metric = result["metric"]
    headline = f"{result['model']} on {result['data']}: test {metric} {_figure(metric, result['test_metric'])}"
    if "folds" in result:
        headline += f" ± {_figure(metric, result['test_metric_std'])} over {len(result['folds'])} folds"
    else:
        headline += f" at epoch {result['best_epoch']} of {result['epochs']}"
    guess = "random scores" if result["task"] == "link" else "constant guess"
    lines = [
        headline,
        f"  {'':<18}{'test':>10}{guess:>16}",
        *(
            f"  {name:<18}{_figure(name, value):>10}{_figure(name, result['baselines'][name]):>16}"
            for name, value in result["metrics"].items()
        ),
        f"validation {metric} {_figure(metric, result['val_metric'])}, last training loss {result['train_loss']:.4f}",
        f"{result['seconds_per_epoch'] * 1e3:,.1f} ms an epoch on the {result['backend']} back end, "
        f"peak memory {_size(result['peak_memory_bytes'])}",
    ]
    for rank, process in enumerate(result["per_process"]):
        figures = [
            f"{name.replace('_bytes', '').replace('_', ' ')} {_size(value) if 'bytes' in name else value}"
            for name, value in process.items()
        ]
        if result["processes"] > 1 or "peak_device_memory_bytes" in process:
            lines.append(f"process {rank}: {', '.join(figures)}")
    if "profile" in result:
        lines.append(f"{'operation':<50} {'calls':>6} {'CPU ms':>9} {'device ms':>10}")
        lines += [
            f"{row['name'][:50]:<50} {row['calls']:>6} {row['cpu_seconds'] * 1e3:>9.2f} "
            f"{row['device_seconds'] * 1e3:>10.2f}"
            for row in result["profile"]
        ]
    if result["folder"]:
        lines.append(f"checkpoints, logs and curves are in {result['folder']}")
    return "\n".join(lines)
