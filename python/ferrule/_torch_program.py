"""A PyTorch module as an engine: its export, `build`, and the checks around each run."""

import functools
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.export.graph_signature import ConstantArgument, TensorArgument
from torch.utils import _pytree as pytree

from ferrule._core import Error
from ferrule._engine import Engine, build
from ferrule._torch_export import Export
from ferrule._torch_refusals import Refusal
from ferrule._torch_sizes import InputSizes, expressions

_Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Output:
    """What the trace says of an output. A Python number has no `dtype`."""

    name: str
    dtype: Any = None
    device: Any = None
    shape: tuple[Any, ...] = ()


def _output_of(name: str, fake: Any) -> _Output:
    if isinstance(fake, torch.Tensor):
        return _Output(name, fake.dtype, fake.device, expressions(fake.shape))
    return _Output(name)


def _is_same_constant(given: Any, fixed: Any) -> bool:
    """2, 2.0 and True give results of different types, and 0.0 and -0.0 of different signs."""
    if isinstance(given, float) and isinstance(fixed, float):
        return given.hex() == fixed.hex()
    is_same_kind = all(isinstance(given, kind) == isinstance(fixed, kind) for kind in (bool, int, float))
    return is_same_kind and bool(given == fixed)


def _build(export: Export, name: str, defaults: dict[str, Any], options: Mapping[str, Any]) -> Engine:
    with tempfile.TemporaryDirectory() as folder:
        # Weights of over 2 GB go into a file beside the model.
        export.onnx.save(path := os.path.join(folder, f"{name}.onnx"))
        try:
            return build(path, **(defaults | dict(options)))
        except Error as error:
            message = str(error).replace(path, name)
        try:
            # Nothing but the model itself can fail this.
            build(path, device="cpu", effort=0, opt_shapes=defaults["opt_shapes"])
        except Error:
            raise Refusal(message) from None
        raise Error(message)


class Program:
    """Works on the leaves of the module's arguments and of its result, as `pytree` orders them."""

    def __init__(
        self,
        module: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any,
        options: Mapping[str, Any],
        *,
        may_change_inputs: bool = False,
    ) -> None:
        export = Export(module, args, kwargs, dynamic_shapes)
        if export.changed_inputs and not may_change_inputs:
            name = export.changed_inputs[0]
            raise Refusal(f"the module changes its input {name!r} in place: let it work on a clone()")
        self.argument_tree, self.result_tree = export.argument_tree, export.result_tree
        self._arguments = export.arguments
        for argument in self._arguments:
            if not isinstance(argument, TensorArgument | ConstantArgument):
                raise Refusal(f"the argument {argument.name!r} cannot vary, since it is no tensor")
        inputs = [each.name for each in self._arguments if isinstance(each, TensorArgument)]
        # As positions among the tensors.
        self.changed_inputs = [inputs.index(name) for name in export.changed_inputs]
        self._constants, self._assertions = export.constants, export.assertions
        self._reads_memory = export.reads_memory

        graph = export.onnx.model.graph
        self._input_names = [value.name for value in graph.inputs]
        self._outputs = [
            _output_of(value.name, fake) for value, fake in zip(graph.outputs, export.outputs, strict=True)
        ]
        shapes = {name: export.fakes[key].shape for name, key in zip(self._input_names, inputs, strict=True)}
        self._sizes = InputSizes(shapes, export.ranges, export.squeezed_sizes)
        self._objection = functools.lru_cache(4096)(self._sizes.objection)
        self._output_shapes = functools.lru_cache(4096)(
            functools.partial(self._sizes.follow, [output.shape for output in self._outputs])
        )

        leaves = pytree.tree_leaves((tuple(args), dict(kwargs)))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if (objection := self._memory_objection(tensors)) is not None:
            raise Refusal(objection)
        examples = tuple(tuple(tensor.shape) for tensor in tensors)
        devices = [fake.device for fake in export.fakes.values() if isinstance(fake, torch.Tensor)]
        self._device = next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
        defaults = {"device": str(self._device), **self._sizes.build_options(examples)}
        self.engine = _build(export, type(module).__name__, defaults, options)
        if self.engine.device != str(self._device):
            self._device = torch.device("cpu")
        self._check_shapes_early(examples)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        """Nothing in it ever changes."""
        return self

    def __reduce__(self) -> NoReturn:
        raise Error("a compiled module cannot be pickled: save its engine, or compile the module again")

    def _check_shapes_early(self, examples: _Shapes) -> None:
        try:
            described = self.engine.outputs(dict(zip(self._input_names, examples, strict=True)))
        except Error:
            # The engine knows them only when it runs.
            return
        shapes = {output.name: output.shape for output in described}
        for output, wanted in zip(self._outputs, self._output_shapes(examples), strict=True):
            if wanted is not None and None not in shapes[output.name]:
                self._check_shape(output, shapes[output.name], wanted)

    @staticmethod
    def _check_shape(output: _Output, shape: Sequence[int | None], wanted: tuple[int, ...]) -> None:
        if shape != wanted:
            raise Refusal(
                f"PyTorch's ONNX exporter gives {output.name!r} the shape {tuple(shape)}, but it is {wanted}"
            )

    def _memory_objection(self, leaves: Sequence[Any]) -> str | None:
        if self._reads_memory and any(
            isinstance(leaf, torch.Tensor) and (not leaf.is_contiguous() or leaf.storage_offset() != 0)
            for leaf in leaves
        ):
            return "as_strided needs inputs that are contiguous from the start of their memory"
        return None

    def objection(self, leaves: Sequence[Any]) -> str | None:
        """Why the program is not right for these arguments."""
        shapes = []
        for argument, leaf in zip(self._arguments, leaves, strict=True):
            is_tensor = isinstance(leaf, torch.Tensor)
            if isinstance(argument, ConstantArgument):
                if is_tensor or not (leaf is argument.value or _is_same_constant(leaf, argument.value)):
                    given = "a tensor" if is_tensor else repr(leaf)
                    return f"the argument {argument.name!r} is {given}, but was {argument.value!r}"
            elif is_tensor:
                shapes.append(leaf.shape)
            else:
                return f"the argument {argument.name!r} is {type(leaf).__name__}, but was a tensor"
        return self._objection(tuple(shapes)) or self._memory_objection(leaves)

    def run(self, leaves: Sequence[Any]) -> list[Any]:
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise Error(
                "an input requires gradients, which an engine cannot give: call it under torch.no_grad()"
            )
        inputs = {
            name: tensor.to(self._device) for name, tensor in zip(self._input_names, tensors, strict=True)
        }
        arrays = self.engine.run(inputs, None if inputs else self._empty_outputs())
        shapes = self._output_shapes(tuple([tensor.shape for tensor in tensors]))
        values = []
        for output, wanted in zip(self._outputs, shapes, strict=True):
            array = arrays[output.name]
            if wanted is not None and array.shape != wanted:
                self._check_shape(output, array.shape, wanted)
            if output.dtype is None:
                values.append(array.item())
            else:
                values.append(torch.as_tensor(array, dtype=output.dtype, device=output.device))
        if self._assertions:
            self._assert(values[-len(self._assertions) :])
            del values[-len(self._assertions) :]
        for position in self.changed_inputs:
            tensors[position].copy_(values.pop(0))
        for position, constant in self._constants.items():
            values.insert(position, constant)
        return values

    def _empty_outputs(self) -> dict[str, Any]:
        """Without them, an engine that has no inputs would wait for the device and give NumPy's arrays."""
        return {
            output.name: torch.empty(shape, dtype=output.dtype, device=self._device)
            for output, shape in zip(self._outputs, self._output_shapes(()), strict=True)
            if output.dtype is not None and shape is not None
        }

    def _assert(self, conditions: Sequence[Any]) -> None:
        for condition, message in zip(conditions, self._assertions, strict=True):
            if isinstance(condition, torch.Tensor) and condition.is_cuda:
                torch._assert_async(condition, message)
            elif not condition:
                raise Error(message)
