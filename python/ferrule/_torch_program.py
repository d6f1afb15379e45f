"""A PyTorch module as an engine: torch.export, PyTorch's ONNX exporter, and then `build`."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.fx import traceback
from torch.utils import _pytree as pytree

from ferrule._core import Error
from ferrule._engine import build
from ferrule._scope import NAME_KEY, OPTIONS_KEY
from ferrule._torch_sizes import InputSizes

# The first that has GELU.
_OPSET = 20


def _root_cause(error: BaseException) -> str:
    """The exporter wraps each failure in a page of general advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip()}"


def _trace(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any) -> Any:
    seen: set[int] = set()

    def distinct(tensor: Any) -> Any:
        """One tensor as the example of two inputs would make them one in the trace."""
        is_new = id(tensor) not in seen
        seen.add(id(tensor))
        return tensor if is_new else tensor.clone()

    examples = pytree.tree_map_only(torch.Tensor, distinct, (tuple(args), dict(kwargs)))
    try:
        with torch.no_grad(), traceback.preserve_node_meta():
            return torch.export.export(module, *examples, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise Error(f"torch.export cannot trace the module: {_root_cause(error)}") from error


def _take_constant_results(traced: Any) -> dict[int, Any]:
    """By position. Each leaves a None, which is the only constant that the exporter passes over."""
    specs, output = traced.graph_signature.output_specs, traced.graph.output_node()
    constants = {i: spec.arg.value for i, spec in enumerate(specs) if isinstance(spec.arg, ConstantArgument)}
    for position in constants:
        specs[position].arg = ConstantArgument("", None)
    output.args = (tuple(None if i in constants else each for i, each in enumerate(output.args[0])),)
    traced.graph_module.recompile()
    return constants


def _to_onnx(traced: Any) -> Any:
    if importlib.util.find_spec("onnxscript") is None:
        raise Error("PyTorch's ONNX exporter needs onnxscript: pip install 'ferrule[torch]'")
    try:
        # The exporter's optimiser would rewrite nodes across scopes, and the engine's passes do its work.
        with torch.no_grad():
            return torch.onnx.export(traced, dynamo=True, opset_version=_OPSET, optimize=False, verbose=False)
    except Exception as error:
        raise Error(f"PyTorch cannot express the module in ONNX: {_root_cause(error)}") from error


def _refuse_side_effects(signature: Any) -> None:
    """ONNX would drop them without a word."""
    for spec in signature.output_specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise Error(f"the module changes its input {spec.target!r} in place: let it work on a clone()")
        if spec.kind != OutputKind.USER_OUTPUT:
            raise Error(
                f"the module changes its own {spec.target!r}, but an engine has no state: call eval()"
            )


def _mark_scopes(model: Any) -> None:
    for node in model.graph.all_nodes():
        source = node.meta.get("node")
        annotation = source.meta.get("custom", {}) if source is not None else {}
        if annotation.get(NAME_KEY) is not None:
            node.metadata_props[NAME_KEY] = str(annotation[NAME_KEY])
            node.metadata_props[OPTIONS_KEY] = annotation[OPTIONS_KEY]


class Program:
    """Works on the leaves of the module's arguments and of its result, as `pytree` orders them."""

    def __init__(
        self,
        module: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: Any,
        options: Mapping[str, Any],
    ) -> None:
        traced = _trace(module, args, kwargs, dynamic_shapes)
        self._constants = _take_constant_results(traced)
        exported = _to_onnx(traced)
        traced = exported.exported_program
        signature = traced.graph_signature
        _refuse_side_effects(signature)
        _mark_scopes(exported.model)
        self.argument_tree, self.result_tree = traced.call_spec.in_spec, traced.call_spec.out_spec
        self._arguments = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self._results = [spec.arg for spec in signature.output_specs]
        self._fakes = {node.name: node.meta.get("val") for node in traced.graph.nodes}
        for argument in self._arguments:
            if not isinstance(argument, TensorArgument | ConstantArgument):
                raise Error(f"the argument {argument.name!r} cannot vary, since it is no tensor")

        inputs = [self._fakes[each.name] for each in self._arguments if isinstance(each, TensorArgument)]
        self._input_names = [value.name for value in exported.model.graph.inputs]
        self._output_names = [value.name for value in exported.model.graph.outputs]
        shapes = {name: fake.shape for name, fake in zip(self._input_names, inputs, strict=True)}
        sizes = InputSizes(shapes, traced.range_constraints)
        self._objection = functools.lru_cache(4096)(sizes.objection)
        leaves = pytree.tree_leaves((tuple(args), dict(kwargs)))
        examples = [tuple(leaf.shape) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        devices = [fake.device for fake in self._fakes.values() if isinstance(fake, torch.Tensor)]
        self._device = next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
        with tempfile.TemporaryDirectory() as folder:
            # Weights of over 2 GB go into a file beside the model.
            exported.save(path := os.path.join(folder, f"{type(module).__name__}.onnx"))
            defaults = {"device": str(self._device), **sizes.build_options(examples)}
            self.engine = build(path, **(defaults | dict(options)))
        if self.engine.device != str(self._device):
            self._device = torch.device("cpu")

    def objection(self, leaves: Sequence[Any]) -> str | None:
        """Why the program is not right for these arguments."""
        shapes = []
        for argument, leaf in zip(self._arguments, leaves, strict=True):
            is_tensor = isinstance(leaf, torch.Tensor)
            if isinstance(argument, ConstantArgument):
                if is_tensor or leaf != argument.value:
                    given = "a tensor" if is_tensor else repr(leaf)
                    return f"the argument {argument.name!r} is {given}, but was {argument.value!r}"
            elif is_tensor:
                shapes.append(leaf.shape)
            else:
                return f"the argument {argument.name!r} is {type(leaf).__name__}, but was a tensor"
        return self._objection(tuple(shapes))

    def run(self, leaves: Sequence[Any]) -> list[Any]:
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise Error(
                "an input requires gradients, which an engine cannot give: call it under torch.no_grad()"
            )
        outputs = self.engine.run(
            {name: tensor.to(self._device) for name, tensor in zip(self._input_names, tensors, strict=True)}
        )
        names = iter(self._output_names)
        return [
            self._constants[i] if i in self._constants else self._as_traced(result, outputs[next(names)])
            for i, result in enumerate(self._results)
        ]

    def _as_traced(self, result: Any, output: Any) -> Any:
        if not isinstance(result, TensorArgument):
            return output.item()
        fake = self._fakes[result.name]
        # An engine without inputs gives NumPy's arrays.
        return torch.as_tensor(output, dtype=fake.dtype, device=fake.device)
