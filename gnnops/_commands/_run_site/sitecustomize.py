"""Starts each Python process of `gnnops run`.

It imports neither PyTorch nor gnnops before the program does, since a program may first set their environment.
"""

import atexit
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

_EXTENSIONS = ("torch_scatter", "torch_sparse", "torch_cluster", "pyg_lib")
_FUSING = "gnnops.adapters.torch._extensions.fusing"


class _Imports:
    """Calls `install` when an extension is first asked for, and watches modules' calls once PyTorch is loaded."""

    def __init__(self) -> None:
        self.waits_for = {*_AFTER_LOADING, *_EXTENSIONS}
        self.installed: dict[str, Any] = {}

    def find_spec(self, name: str, *_: Any) -> Any:
        if name in _AFTER_LOADING and name in self.waits_for:
            self.waits_for.remove(name)
            spec: Any = importlib.util.find_spec(name)
            self.waits_for.add(name)  # this may only be a question, and not an import
            spec.loader.exec_module = functools.partial(_load, spec.loader.exec_module)
            return spec
        if name in self.waits_for:
            self.waits_for -= set(_EXTENSIONS)
            importlib.import_module("gnnops.adapters.torch").install()
            self.installed[name] = sys.modules.pop(name)
        return importlib.machinery.ModuleSpec(name, self) if name in self.installed else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, placeholder: Any) -> None:
        sys.modules[placeholder.__name__] = self.installed[placeholder.__name__]


def _fusing() -> Any:
    return sys.modules.get(_FUSING) or importlib.import_module(_FUSING)


def _load(load: Any, module: Any) -> None:
    load(module)
    _AFTER_LOADING[module.__name__](sys.modules["torch"])


def _watch_modules(torch: Any) -> None:
    plain_call, plain_train = torch.nn.Module.__call__, torch.nn.Module.train
    is_compiling = torch.compiler.is_dynamo_compiling

    def __call__(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            from gnnops.adapters.torch._extensions import fusing  # Dynamo cannot trace `importlib`

            return fusing.call_while_compiling(plain_call, module, args, kwargs)
        return _fusing().call(plain_call, module, args, kwargs)

    @functools.wraps(plain_train)
    def train(self: Any, mode: bool = True) -> Any:
        return plain_train(self, mode) if is_compiling() else _fusing().train(plain_train, self, mode)

    torch.nn.Module.__call__, torch.nn.Module.train = __call__, train
    torch.compile = _with_fused_methods(torch.compile)
    torch.export.export = _unfused(torch.export.export)
    if hasattr(getattr(torch, "jit", None), "trace"):
        torch.jit.trace = _unfused(torch.jit.trace)


def _show_calls_to_dynamo(torch: Any) -> None:
    """Dynamo goes straight to `forward` if `__call__` is the function that it found on import. A copy is traced."""
    call = torch.nn.Module.__call__
    torch.nn.Module.__call__ = types.FunctionType(call.__code__, call.__globals__, closure=call.__closure__)


_AFTER_LOADING = {"torch": _watch_modules, "torch._dynamo": _show_calls_to_dynamo}


def _with_fused_methods(compile: Any) -> Any:
    """A model's method that is compiled by itself never passes through `Module.__call__`."""

    @functools.wraps(compile)
    def call(model: Any = None, **options: Any) -> Any:
        return compile(_fusing().fused_method(model) if isinstance(model, types.MethodType) else model, **options)

    return call


def _unfused(export: Any) -> Any:
    return functools.wraps(export)(lambda *args, **kwargs: _fusing().call_unfused(export, args, kwargs))


def _report(first_process: str) -> None:
    if _FUSING in sys.modules:
        if os.environ.get("RANK", "0") == "0":
            print(_fusing().report(), file=sys.stderr)
    elif first_process == str(os.getpid()):
        print("gnnops run: the main process called no PyTorch model", file=sys.stderr)


def _start() -> None:
    first_process, _, prefix = os.environ.get("GNNOPS_RUN", "").partition(" ")
    if prefix == sys.prefix:  # another environment's Python may have no gnnops
        sys.meta_path.insert(0, _Imports())
        atexit.register(_report, first_process)
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    hidden = importlib.machinery.PathFinder.find_spec(__name__)  # the environment's own `sitecustomize`
    if hidden and hidden.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
