"""Reads a torch module by recording the functions that it calls on one batch.

Modules, their functional forms, hooks and reparametrised weights all come down to the same few
functions, and Python that branches on shapes just runs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from snnkit.conversion.dnn.builder import Builder, Value, first_line, require
from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.operators import Shape
from snnkit.conversion.dnn.torch_functions import FUNCTIONS, KEEP_VALUES, METADATA
from snnkit.conversion.dnn.torch_program import Program
from snnkit.errors import ConversionError

TOLERANCE = 1e-3
"""How far the graph may be from the module, as a share of the largest output."""


def read_torch(module: nn.Module, input_shape: Shape, batch: int = 2) -> Dnn:
    """Read a copy of `module` in eval mode, and check the graph against it on new inputs."""
    # A caller's inference mode would switch off the version counters that show in-place changes.
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        module = float_copy(module)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise ConversionError("the module has lazy layers that have no weights yet")
        torch.default_generator.manual_seed(0)
        builder = Builder(batch, input_shape)
        if not _takes_batches(module, builder.input.shape):
            builder = Builder(1, input_shape)
        dnn = builder.finish(_Recorder(builder).record(module))
        _check(dnn, module, torch.randn(builder.input.shape))
        _check(dnn, module, 255 * torch.rand(builder.input.shape))
    return dnn


def float_copy(module: nn.Module) -> nn.Module:
    """A copy without wrappers, in float32 and eval mode, on the CPU."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):  # torch.compile
        module = next(module.children())
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ConversionError("TorchScript cannot be read: pass the Python module, or export ONNX")
    # Weight norm and pruning leave computed tensors on a module, which deepcopy would refuse.
    computed = {
        id(tensor): tensor.detach().clone()
        for part in module.modules()
        for tensor in _tensors(vars(part))
        if not tensor.is_leaf
    }
    try:
        return copy.deepcopy(module, computed).cpu().float().eval()
    except Exception as error:
        raise ConversionError(f"cannot copy the module: {first_line(error)}") from error


def _takes_batches(module: nn.Module, shape: Shape) -> bool:
    """False for a module written for one sample at a time, as with `x.view(1, -1)`."""
    try:
        return _run(module, torch.randn(shape)).shape[:1] == shape[:1]
    except ConversionError:
        return False


def _run(module: nn.Module, batch: Tensor) -> Tensor:
    try:
        outputs = _outputs(module(batch))
    except ConversionError:
        raise
    except Exception as error:  # A user's forward may raise anything.
        raise ConversionError(
            f"the module does not run on one input of shape {tuple(batch.shape)[1:]}: "
            f"{first_line(error)}"
        ) from error
    if len(outputs) != 1:
        raise ConversionError(f"the module must have one output tensor, and has {len(outputs)}")
    return outputs[0]


def _outputs(result: object) -> list[Tensor]:
    """The `logits` of a module's result if it has them, and else all its tensors."""
    if not isinstance(result, Tensor | Mapping):
        result = getattr(result, "logits", getattr(result, "__dict__", None) or result)
    return list(_tensors(result.get("logits", result) if isinstance(result, Mapping) else result))


def _check(dnn: Dnn, module: nn.Module, batch: Tensor) -> None:
    sample = tuple(batch.shape[1:])
    as_given = dnn.input_shape in (sample, (sample[0], 1, *sample[1:]))
    logits = dnn((batch if as_given else batch.movedim(-1, 1)).reshape(-1, *dnn.input_shape))
    ours = logits
    if dnn.head:
        ours = getattr(torch, dnn.head)(logits, 1) if "softmax" in dnn.head else logits.sigmoid()
    theirs = _run(module, batch.clone())
    if dnn.head:  # The log of a softmax underflows where log_softmax does not.
        ours, theirs = ours.clamp(min=-80), theirs.clamp(min=-80)
    bound = TOLERANCE * float(logits.abs().max()) + 1e-6
    if ours.numel() != theirs.numel() or not (ours.ravel() - theirs.ravel()).abs().max() <= bound:
        raise ConversionError(
            "the module's output differs from that of the layers read from it: "
            "it is random, keeps state between calls, or computes outside torch's functions"
        )


class _Traced(NamedTuple):
    """A tensor that depends on the input. Holding it keeps its id from being used again."""

    tensor: Tensor
    version: int
    value: Value | ConversionError


class _Recorder(TorchFunctionMode):
    """Hands each call on an activation to the builder.

    A refusal travels along with the activation, and is raised only if it reaches the output: a
    side branch or a hook that gathers statistics does no harm.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._traced: dict[int, _Traced] = {}
        self._running: list[tuple[str, nn.Module]] = []

    def record(self, module: nn.Module) -> Value:
        """Run the module once, and return its output."""
        paths = {part: path for path, part in module.named_modules()}

        def enter(part: nn.Module, *_: object) -> None:
            self._running.append((paths[part], part))

        def leave(*_: object) -> None:
            self._running.pop()

        for part in paths:
            part.register_forward_pre_hook(enter, prepend=True)
            part.register_forward_hook(leave)
        batch = torch.randn(self._builder.input.shape)
        self._trace(batch, self._builder.input)
        with self:
            output = _run(module, batch)
        with self._builder.at("", "the module's output"):
            value = self._operand(output)
        if not isinstance(value, Value):
            raise ConversionError("the module's output is not a torch function of its input")
        return value

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name(func)
        inputs = list(_tensors((args, kwargs)))
        if name in KEEP_VALUES:  # In `a.view_as(b)` and the like, b gives no values.
            inputs = inputs[:1]
        if name in METADATA or not any(id(tensor) in self._traced for tensor in inputs):
            return func(*args, **kwargs)

        node, description = self._place(name)
        value: Value | ConversionError
        try:
            with self._builder.at(node, description):
                # First, because the call may work in place.
                operands = self._operand((inputs, {}) if name in KEEP_VALUES else (args, kwargs))
        except ConversionError as error:
            operands, value = None, error
        result = func(*args, **kwargs)
        outputs = list(_tensors(result))
        if not outputs:
            raise ConversionError(
                f"cannot convert {description}: it takes an activation's values out of the graph"
            )
        if operands:
            try:
                with self._builder.at(node, description):
                    value = self._translate(name, outputs[0], *operands)
            except ConversionError as error:
                value = error
        self._trace(outputs[0], value)
        refusal = ConversionError(f"cannot convert {description}: only its first result is read")
        for output in outputs[1:]:
            self._trace(output, value if isinstance(value, ConversionError) else refusal)
        return result

    def _translate(self, name: str, result: Tensor, args: Any, kwargs: dict[str, Any]) -> Value:
        require(name in FUNCTIONS or name in KEEP_VALUES, "this operator is not supported")
        require(result.dtype in (torch.float32, torch.float64), f"it gives {result.dtype}")
        if name in KEEP_VALUES:
            return self._builder.reshape(args[0], tuple(result.shape))
        translate: Callable[..., Value] = FUNCTIONS[name]
        return translate(self._builder, *args, **kwargs)

    def _place(self, function: str) -> tuple[str, str]:
        """A name for the node, and words that lead a user to the call."""
        path, module = self._running[-1] if self._running else ("", None)
        if isinstance(module, Program):
            return module.place
        kind = type(module).__name__
        if not path:
            return function, f"{function} in the forward of {kind}"
        if type(module).__module__.startswith("torch.nn"):
            return path, f"{kind} {path!r} ({function})"
        return f"{path}.{function}", f"{function} in {kind} {path!r}"

    def _trace(self, tensor: Tensor, value: Value | ConversionError) -> None:
        self._traced[id(tensor)] = _Traced(tensor, tensor._version, value)

    def _operand(self, argument: Any) -> Any:
        """An argument with each activation as a `Value`, and each other tensor as an array."""
        if isinstance(argument, tuple | list):
            return [self._operand(item) for item in argument]
        if isinstance(argument, dict):
            return {key: self._operand(item) for key, item in argument.items()}
        if not isinstance(argument, Tensor):
            return argument
        if id(argument) not in self._traced:
            return argument.numpy(force=True)
        _, version, value = self._traced[id(argument)]
        if isinstance(value, ConversionError):
            raise value
        require(version == argument._version, "its input was changed in place through a view")
        return value


def _name(function: Any) -> str:
    """The key of a function, method, property or ATen operator in the tables."""
    if function in (torch.batch_norm, torch.ops.aten.batch_norm.default):
        return "native_batch_norm"  # They order their arguments unlike the functional form.
    named = function.__self__ if function.__name__ == "__get__" else function
    return str(named.__name__).partition(".")[0].strip("_")


def _tensors(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, tuple | list | Mapping):
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _tensors(item)
