"""Runs a Python program with gnnops in place of the compiled extensions, and with its PyTorch models fused."""

import argparse
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT [ARGS]\n       %(prog)s -m MODULE [ARGS]"
    parser.add_argument("script", help="a file, or a Python program on the PATH, such as torchrun")


def start(arguments: list[str]) -> NoReturn:
    """Becomes `python ARGUMENTS`, so signals, streams and the exit status are the program's own.

    The environment leads Python to `_run_site/sitecustomize.py`, here and in every process that the program starts.
    """
    if importlib.util.find_spec("torch") is None:
        print("gnnops run: PyTorch is not installed; install gnnops's torch extra", file=sys.stderr)
        sys.exit(2)
    program = arguments[0] if os.path.exists(arguments[0]) else shutil.which(arguments[0]) or arguments[0]
    paths = str(Path(__file__).with_name("_run_site")), os.environ.get("PYTHONPATH")
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "GNNOPS_RUN": f"{os.getpid()} {sys.prefix}"}
    os.execve(sys.executable, [sys.executable, program, *arguments[1:]], os.environ | settings)
