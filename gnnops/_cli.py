"""The command line. Each command is a module of `_commands` with `add_arguments`, `run` and `describe`."""

import argparse
import contextlib
import importlib
import io
import json
import math
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from gnnops._backends.compiler import CompileError
from gnnops._version import __version__

_COMMANDS = {
    "run": "run a program unchanged, with its graph code on gnnops",
    "train": "train and evaluate a model",
    "predict": "write predictions or embeddings from checkpoints",
    "info": "show back ends and versions, or a graph file's summary",
    "check": "compare every operator with float64 on this machine's devices",
    "bench": "measure time and memory beside the installed peers",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _Options(argparse.Namespace):
    """Refuses a second value for an option that takes one, where argparse would keep the last."""

    def __init__(self, parser: _Parser) -> None:
        vars(self).update(_parser=parser, _given=set())

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):  # argparse sets the default first
            old = getattr(self, name)
            is_extended = isinstance(old, list) and isinstance(value, list) and value[: len(old)] == old
            if name in self._given and value != old and not is_extended:
                self._parser.error(f"--{name.replace('_', '-')} was given twice, as {old} and {value}; keep one")
            self._given.add(name)
        super().__setattr__(name, value)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = _Parser(prog="gnnops", description="Fused sparse operators for graph neural networks.")
    parser.add_argument("--version", action="version", version=f"gnnops {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    module: Any = None
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if argv[:1] == [name]:  # only this command is imported, to save time
            module = importlib.import_module(f"gnnops._commands.{name}")
            module.add_arguments(command)
            if name == "run":  # its arguments are the program's, and it prints nothing of its own
                if argv[1:2] not in ([], ["-h"], ["--help"]):
                    module.start(argv[1:])
                continue
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.parse_args(argv[1:], _Options(command))  # looks for repeated options
    args = parser.parse_args(argv)
    try:
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: print(f"warning: {message}", file=sys.stderr)
            result = module.run(args)
    except (ValueError, TypeError, OSError, ImportError, MemoryError, CompileError) as error:
        print(f"gnnops {args.command}: {error or type(error).__name__}", file=sys.stderr)
        return 2
    except RuntimeError as error:
        # PyTorch has no type of its own for this on the host.
        if not re.search("out of memory|can't allocate memory", cause := str(error).partition("\n")[0]):
            raise
        print(f"gnnops {args.command}: not enough memory: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if result is None:  # only the first process of a distributed run prints
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    print(json.dumps(_finite(result)) if args.json else module.describe(result))
    if result.get("interrupted"):
        return 130
    return 1 if result.get("failed") else 0
