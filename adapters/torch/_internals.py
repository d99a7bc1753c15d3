"""The private parts of PyTorch that the adapter calls. No other module imports one.

A release may drop any of them. Each then gives way to a public route, which is slower and warns once, or to an
error that names the releases that work. They are bound here once, so a call costs what PyTorch's own does.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_REMEDY = "gnnops is known to work with PyTorch 2.11 to 2.16; install one of those, or a newer gnnops"
#: Every path that was looked up.
PATHS: list[str] = []


def _private(path: str, *constants: str, public: Callable[..., Any] | None = None) -> Any:
    """The function at `path`, with the constants at the other paths as its first arguments.

    If one is missing, this gives `public` after a warning, or else a function that raises.
    """
    PATHS.extend((path, *constants))
    return _resolved(path, *constants, public=public)


def _resolved(path: str, *constants: str, public: Callable[..., Any] | None = None) -> Any:
    found = []
    for name in (path, *constants):
        try:
            found.append(pkgutil.resolve_name(name))
        except (ImportError, AttributeError):
            return _replacement(f"PyTorch {torch.__version__} has no {name.replace(':', '.')}", public)
    function, *arguments = found
    return functools.partial(function, *arguments) if arguments else function


def _replacement(lack: str, public: Callable[..., Any] | None) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"{lack}, which this call needs. {_REMEDY}.")

    if public is None:
        return refuse
    warnings.warn(f"{lack}, so gnnops takes a slower route. {_REMEDY}.", stacklevel=1)
    return public


def _yes(*args: Any) -> bool:
    return True


def _unwrap_once(x: Tensor) -> Tensor:
    return torch.func.debug_unwrap(x, recurse=False)


def _is_wrapped(x: Tensor) -> bool:
    return _unwrap_once(x) is not x


def _has_address(x: Tensor) -> bool:
    with contextlib.suppress(RuntimeError):
        return x.data_ptr() >= 0
    return False


def _unknown_modes() -> list[object]:
    return [object()] if torch.overrides.has_torch_function((None,)) else []


def _no(*args: Any) -> bool:
    return False


def _empty_on_host(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


#: Inductor's allocator. It skips the dispatcher, and so takes half the time of `torch.empty`.
empty_on_host = _private("torch._C:_dynamo.guards._empty_strided_cpu", public=_empty_on_host)


def _current_stream(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


#: The address of a GPU's current stream, in a fortieth of the public function's time. A build without CUDA lacks it.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", _current_stream)

# TorchScript, which PyTorch is removing. Where a part is gone, nothing can be using it.

_jit = getattr(torch, "jit", None)
_jit_is_tracing = getattr(_jit, "is_tracing", _no)
is_scripting = getattr(_jit, "is_scripting", _no)
#: Decorates a function for which TorchScript calls back into Python.
unscripted = getattr(_jit, "ignore", lambda function: function)
script_optimisation = getattr(_jit, "optimized_execution", contextlib.nullcontext)
#: The Python functions that `torch.jit.script` has compiled.
_scripted_functions = getattr(getattr(_jit, "_state", None), "_jit_caching_layer", ())
SCRIPTED = tuple(getattr(_jit, name) for name in ("ScriptModule", "ScriptFunction") if hasattr(_jit, name))

# What is watching a call. "Yes" is safe where it only sends the call through the registered operators.

transforming = _private("torch._C:_are_functorch_transforms_active", public=_yes)
dispatch_mode_count = _private("torch._C:_len_torch_dispatch_stack", public=_yes)
#: Negative outside `forward_ad.dual_level`.
dual_level = functools.partial(getattr, torch.autograd.forward_ad, "_current_level", 0)
jit_tracing = _private("torch._C:_is_tracing", public=_jit_is_tracing)
export_tracing = _private(
    "torch._C:_dispatch_tls_is_dispatch_key_included",
    "torch._C:DispatchKey.PreDispatch",
    public=torch.compiler.is_exporting,
)
has_global_hooks = _private("torch.nn.modules.module:_has_any_global_hook", public=_yes)
#: Takes True. Gives something true inside a `checkpoint`, or under other hooks on saved tensors.
hooks_saved_tensors = _private("torch._C._autograd:_top_saved_tensors_default_hooks", public=lambda _: (None, None))
function_modes = _private("torch.overrides:_get_current_function_mode_stack", public=_unknown_modes)
fake_mode = _private("torch._C:_get_dispatch_mode", "torch._C:_TorchDispatchModeKey.FAKE")
proxy_mode = _private("torch._C:_get_dispatch_mode", "torch._C:_TorchDispatchModeKey.PROXY")

# Contexts that hide work from those watchers, and the decorator that hides it from Dynamo.

no_dispatch_modes = _private("torch.utils._python_dispatch:_disable_current_modes")
no_torch_function = _private("torch._C:DisableTorchFunction", public=contextlib.nullcontext)
no_transform_stack = _private("torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack")
#: Unlike the public one, it imports Dynamo only when the function is first called.
disable_dynamo = _private("torch:_disable_dynamo", public=torch.compiler.disable)
_FRAMES = "torch._C:_dynamo.eval_frame"
_set_strategy = _private(f"{_FRAMES}.set_code_exec_strategy", public=_yes)
#: Takes the action for a function's callees, and gives the strategy that skips the function itself.
_skipping = _private(f"{_FRAMES}._FrameExecStrategy", f"{_FRAMES}._FrameAction.SKIP", public=_yes)

# What a tensor is.

has_storage = _private("torch._C:_has_storage", public=_has_address)
is_zero_tensor = _private("torch:Tensor._is_zerotensor", public=lambda x: not x.data_ptr())
is_wrapped = _private("torch._C._functorch:is_functorch_wrapped_tensor", public=_is_wrapped)
unwrap_once = _private("torch._C._functorch:get_unwrapped", public=_unwrap_once)
is_grad_wrapper = _private("torch._C._functorch:is_gradtrackingtensor")
#: Whether a tensor belongs to the older `vmap` behind `autograd.grad(is_grads_batched=True)`.
is_batched_gradient = _private("torch._C._functorch:is_legacy_batchedtensor")
transform_level = _private("torch._C._functorch:maybe_get_level")
innermost_transform = _private("torch._functorch.pyfunctorch:retrieve_current_functorch_interpreter")
#: The tensor that a view was made of, or else None.
viewed_by = _private("torch:Tensor._base.__get__", public=_no)
#: Counts a tensor's changes in place.
version = _private("torch:Tensor._version.__get__")
#: The parts of a COO matrix that need not be coalesced, and any sparse matrix's number of entries.
coo_indices = _private("torch:Tensor._indices", public=Tensor.indices)
coo_values = _private("torch:Tensor._values", public=Tensor.values)
entry_count = _private("torch:Tensor._nnz", public=lambda x: len(x.values()))


def _copy_each(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources):
        target.copy_(source)


#: Reshapes a tensor that nothing else refers to. Unlike `view`, it gives one that may be detached in place.
reshape_new = _private("torch:ops.aten._unsafe_view.default", public=Tensor.view)
#: On a GPU it is one launch.
copy_all = _private("torch:_foreach_copy_", public=_copy_each)

# Autograd.

will_execute = _private("torch._C:_will_engine_execute_node", public=_yes)
forward_mode_enabled = _private("torch._C:_is_fwd_grad_enabled", public=_yes)
set_forward_mode = _private("torch.autograd.forward_ad:_set_fwd_grad_enabled")
_below_autograd = _private("torch._C:_AutoDispatchBelowAutograd")
_keys_after_autograd = _private("torch._C:_after_autograd_keyset.__and__")

# Capture.

#: Gives something true while compiled code is running, and Dynamo looks at every new frame.
dynamo_callback = _private("torch._C:_dynamo.eval_frame.get_eval_frame_callback", public=_yes)
saved_tensor_hooks = _private("torch._C._autograd:_top_saved_tensors_default_hooks")
tensor_without_memory = _private("torch:Tensor._make_wrapper_subclass")
#: After it, asking for the tensor's address raises.
refuse_address = _private("torch._C:_set_throw_on_mutable_data_ptr", public=_yes)
backward_hooks = _private("torch:Tensor._backward_hooks.__get__", public=_yes)
tree_leaves = _private("torch.utils._pytree:tree_leaves")
tree_map_only = _private("torch.utils._pytree:tree_map_only")

# Capture under a compiler or a transform.

_set_dynamo_callback = _private(f"{_FRAMES}.set_eval_frame")
#: Gives something true while a back end of `torch.compile` traces. There, PyTorch 2.11's `is_compiling` says no.
compile_context = _private("torch._guards:CompileContext.try_get", public=_no)
#: Those of `torch.func` that are in force, or None.
transforms = _private("torch._C._functorch:get_interpreter_stack")
#: Each of them runs through one of these, which takes the user's function first. A missing one is only not fused.
TRANSFORMS = (
    "torch._functorch.vmap.vmap_impl",
    *(
        f"torch._functorch.eager_transforms.{x}"
        for x in ("grad_and_value_impl", "_vjp_with_argnums", "_jvp_with_argnums")
    ),
)


def constant_for_dynamo(function: Any) -> Any:
    """`torch.compiler.assume_constant_result`, which would import Dynamo."""
    function._dynamo_marked_constant = True
    return function


def is_exporting() -> bool:
    """For code that Dynamo traces. There, PyTorch 2.11's public function says yes to `torch.compile` too."""
    return bool(getattr(torch.compiler, "_is_exporting_flag", True)) and torch.compiler.is_exporting()


def is_stand_in_type(kind: type) -> bool:
    """Whether a tracer puts tensors of this class in the place of ordinary ones."""
    return kind.__module__.startswith("torch._subclasses.")


def uncompiled(module: Any) -> Any:
    """The module that `torch.compile` wrapped in this one, or else this one."""
    return getattr(module, "_orig_mod", module) if type(module).__name__ == "OptimizedModule" else module


def example_of(size: Any) -> int | None:
    return size.node.hint


@constant_for_dynamo
def has_size_with_range() -> bool:
    """Whether the user has given a range to a size of the code that is being traced, as `mark_dynamic` can."""
    context = _resolved("torch._guards:TracingContext.try_get")()
    sizes = context and context.fake_mode and context.fake_mode.shape_env
    inputs = (x.symbolic_context for x in (sizes and sizes.tracked_fakes) or ())
    return any(hasattr(limit, "vr") for x in inputs for limit in getattr(x, "constraint_sizes", None) or ())


def size_from_data(least: int) -> Any:
    """For an operator's fake: a size that only the data tell. The public way to make one causes a graph break."""
    return _resolved("torch._library.fake_impl:allocate_size")(torch.library.get_ctx()._shape_env, least)


def at_compile_time() -> Any:
    """Takes a function, which Dynamo calls with a context as it traces. It imports Dynamo."""
    return _resolved("torch._dynamo.comptime:comptime", public=_no)


def recompile_if(question: Callable[[], bool]) -> None:
    """Call while Dynamo traces and the answer is no. The code is compiled again for a call that gets a yes."""
    tracer = _resolved("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")()
    name = tracer.output.install_global_by_id("gnnops_question", question)
    asked = _resolved("torch._dynamo.source:GlobalSource")(name)
    answer = _resolved("torch._dynamo.source:CallFunctionNoArgsSource")(asked)
    guard = answer.make_guard(_resolved("torch._dynamo.guards:GuardBuilder.EQUALS_MATCH"))
    _resolved("torch._dynamo.guards:install_guard")(guard)


@constant_for_dynamo
def is_in_subgraph() -> bool:
    """Whether Dynamo is tracing the body of a `checkpoint`, a `cond` or the like, in which no mode may begin."""
    tracer = _resolved("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")()
    return tracer.output.current_tracer.parent is not None


def frame_of(context: Any) -> Any:
    """Dynamo's state for the function that it is tracing."""
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def local_of(context: Any, name: str) -> Any:
    """The module, function or constant in a local variable of that function."""
    variable = context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    return variable.get_function() if hasattr(variable, "get_function") else variable.value


def before_back_end(context: Any, rewrite: Callable[[Any], None]) -> None:
    """Has Dynamo call `rewrite`, once, on the graph that it is making."""
    output = frame_of(context).output
    if rewrite not in output.register_finalizer_fns:
        output.add_graph_finalizer(rewrite)


def rebind_sizes(node: Any, result: Any) -> None:
    """Tells the compiler that the sizes of `result` that only data can tell are those that it knows from `node`."""
    if node.meta.get("unbacked_bindings") and (mode := fake_mode()):
        _resolved("torch.fx.experimental.symbolic_shapes:rebind_unbacked")(mode.shape_env, node, result)


def is_awaited(node: Any) -> bool:
    """Whether the backward pass that is running wants the gradient that this node would take."""
    try:
        return will_execute(node)
    except RuntimeError:  # the answer for a leaf that `autograd.grad` asked for, or outside a backward pass
        return True


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling `module` runs anything but its `forward`. True if this release keeps its hooks elsewhere."""
    try:
        own = module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
    except AttributeError:
        return True
    return bool(own)


def redispatch_below_autograd(overload: Any, keys: Any, *args: Any) -> Any:
    with _below_autograd():
        return overload.redispatch(_keys_after_autograd(keys), *args)


def only_inlined(handler: Callable[..., Any], callees: str = "SKIP") -> Callable[..., Any]:
    """Lets Dynamo trace a mode's `__torch_function__` inside other code, but never compile it by itself.

    Code that was compiled for one of Tensor's methods would be run again for the others.
    """
    if _yes in (_set_strategy, _skipping):
        return disable_dynamo(handler)
    _set_strategy(handler.__code__, _skipping(_resolved(f"{_FRAMES}._FrameAction.{callees}")))
    return handler


#: The same for a function that all models pass through, and whose callees Dynamo may compile.
passed_through = functools.partial(only_inlined, callees="DEFAULT")


@passed_through
def call_with_dynamo(callback: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` with Dynamo as it was when `dynamo_callback` gave `callback`. None switches Dynamo off."""
    before = _set_dynamo_callback(callback)
    try:
        return function(*args, **kwargs)
    finally:
        _set_dynamo_callback(before)


def with_own_code(wrapper: Any, name: str) -> Any:
    """Dynamo keeps its compilations by code object, and allows few for each."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    return wrapper


@functools.cache
def unscript_for(kind: type) -> None:
    """From now on, a scripted function that is given a tensor of this kind runs the Python that it was made from.

    No mode or subclass hears of a call of such a function, so this replaces its class's `__call__`. A traced function
    runs as it is, since the Python values that it fixed may have changed.
    """
    scripted: Any = getattr(torch._C, "ScriptFunction", None)
    if scripted is None:
        return
    compiled_call = scripted.__call__

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        has_kind = any(type(x) is kind for x in (*args, *kwargs.values()))
        original = getattr(function, "_torchdynamo_inline", None) if has_kind else None
        if original is not None and original in _scripted_functions:
            return original(*args, **kwargs)
        return compiled_call(function, *args, **kwargs)

    scripted.__call__ = call


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python layer, which asks what `_modes.is_unobserved` has asked already."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)
