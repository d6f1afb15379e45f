"""A PyTorch module as an ONNX model: torch.export and PyTorch's ONNX exporter, with their faults mended."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    OutputKind,
    OutputSpec,
    SymBoolArgument,
    TensorArgument,
)
from torch.fx import traceback
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from ferrule import _torch_refusals as refusals
from ferrule._core import Error
from ferrule._scope import NAME_KEY, OPTIONS_KEY
from ferrule._torch_attributes import trace_without_state
from ferrule._torch_operators import squeezed_open_sizes, with_corrections
from ferrule._torch_refusals import Refusal
from ferrule._torch_threads import tracing_alone

# The first that has GELU.
_OPSET = 20
_ASSERTIONS = ("aten::_assert_async", "aten::_assert_async.msg", "aten::_assert_scalar")


class ChangedWeights(Refusal):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"the module changes its own {names[0]!r}, but an engine has no state: pass it in and return it"
        )
        self.names = names


def _refusal(failure: str, error: BaseException) -> Refusal:
    """The exporter wraps each failure in a page of general advice."""
    while error.__cause__ is not None and not isinstance(error, Refusal):
        error = error.__cause__
    if isinstance(error, Refusal):
        return error
    return Refusal(f"{failure}: {type(error).__name__}: {str(error).strip()}")


def _trace(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any) -> Any:
    seen: set[int] = set()

    def distinct(tensor: Any) -> Any:
        """One tensor as the example of two inputs would make them one in the trace."""
        is_new = id(tensor) not in seen
        seen.add(id(tensor))
        return tensor if is_new else tensor.clone()

    examples = pytree.tree_map_only(torch.Tensor, distinct, (tuple(args), dict(kwargs)))
    try:
        with traceback.preserve_node_meta():
            return torch.export.export(module, *examples, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise _refusal("torch.export cannot trace the module", error) from error


def _take_constant_results(traced: Any) -> dict[int, Any]:
    """By position. Each leaves a None, which is the only constant that the exporter passes over."""
    specs, output = traced.graph_signature.output_specs, traced.graph.output_node()
    constants = {i: spec.arg.value for i, spec in enumerate(specs) if isinstance(spec.arg, ConstantArgument)}
    for position in constants:
        specs[position].arg = ConstantArgument("", None)
    output.args = (tuple(None if i in constants else each for i, each in enumerate(output.args[0])),)
    traced.graph_module.recompile()
    return constants


def _mark_scopes(model: Any) -> None:
    for node in model.graph.all_nodes():
        source = node.meta.get("node")
        annotation = source.meta.get("custom", {}) if source is not None else {}
        if annotation.get(NAME_KEY) is not None:
            node.metadata_props[NAME_KEY] = str(annotation[NAME_KEY])
            node.metadata_props[OPTIONS_KEY] = annotation[OPTIONS_KEY]


def _output_values(traced: Any) -> list[Any]:
    return [node and node.meta["val"] for node in traced.graph.output_node().args[0]]


class Export:
    """The model's outputs are: the inputs that it changes, its results but for constants, its conditions.

    It holds fake tensors, which must be neither kept nor copied.
    """

    def __init__(
        self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
    ) -> None:
        if importlib.util.find_spec("onnxscript") is None:
            raise Error("PyTorch's ONNX exporter needs onnxscript: pip install 'ferrule[torch]'")
        self.changed_inputs: list[str] = []
        # The message for each condition that the module asserts.
        self.assertions: list[str] = []
        with tracing_alone(), torch.no_grad():
            traced = trace_without_state(module, lambda: _trace(module, args, kwargs, dynamic_shapes))
            refusals.refuse_running_statistics(traced)
            refusals.refuse_random_numbers(traced)
            refusals.refuse_complex_ends(traced)
            self.reads_memory = refusals.reads_memory(traced)
            self.squeezed_sizes = squeezed_open_sizes(traced)
            self.constants = _take_constant_results(traced)
            # These have eager's types, which the exporter's passes may change.
            self.results = _output_values(traced)
            self.onnx = self._to_onnx(traced)
        self.argument_tree, self.result_tree = traced.call_spec.in_spec, traced.call_spec.out_spec
        traced = self.onnx.exported_program
        self.ranges = traced.range_constraints
        specs = traced.graph_signature.input_specs
        self.arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
        self.fakes = {node.name: node.meta.get("val") for node in traced.graph.nodes}
        self.outputs = [value for value in _output_values(traced) if value is not None]
        self._check_types()
        _mark_scopes(self.onnx.model)

    def _to_onnx(self, traced: Any) -> Any:
        from ferrule._torch_numbers import TRANSLATIONS, exact

        decompose, decomposed = traced.run_decompositions, []

        def decompose_rightly(table: Any) -> Any:
            decomposed.append(program := decompose(with_corrections(table)))
            self._give_changed_inputs(program)
            self._give_conditions(program)
            return program

        # From these, PyTorch 2.11 writes checks of the fixed arguments that fail for a NaN.
        traced.example_inputs = None
        # The exporter takes no decompositions. A pass of our own would trace the module once more, and miss
        # the operators that the exporter's pass brings in.
        traced.run_decompositions = decompose_rightly
        try:
            # The exporter's optimiser would rewrite nodes across scopes, and the engine's passes do its work.
            exported = torch.onnx.export(
                traced,
                dynamo=True,
                opset_version=_OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
        except Exception as error:
            raise _refusal("PyTorch cannot express the module in ONNX", error) from error
        finally:
            del traced.run_decompositions
        if not decomposed:
            raise Error(f"Ferrule cannot correct the ONNX exporter of PyTorch {torch.__version__}")
        outputs = exported.model.graph.outputs
        if not outputs:
            raise refusals.NothingToCompute("the module gives nothing but constants")
        for position, output in enumerate(outputs):
            outputs[position] = exact(output)
        return exported

    def _give_changed_inputs(self, program: Any) -> None:
        """The exporter keeps no other outputs than the user's."""
        specs = program.graph_signature.output_specs
        changes = [spec for spec in specs if spec.kind != OutputKind.USER_OUTPUT]
        if any(spec.kind == OutputKind.TOKEN for spec in changes):
            raise Refusal("the module calls an operator that has a side effect")
        if weights := [spec.target for spec in changes if spec.kind != OutputKind.USER_INPUT_MUTATION]:
            raise ChangedWeights(weights)
        self.changed_inputs = [spec.target for spec in changes]
        for spec in changes:
            spec.kind, spec.target = OutputKind.USER_OUTPUT, None

    def _give_conditions(self, program: Any) -> None:
        """The exporter drops assertions. Those about the inputs' sizes are checked before a run."""
        output = program.graph.output_node()
        for node in refusals.operator_calls(program.graph_module):
            if node.target.name() not in _ASSERTIONS or not isinstance(node.args[0], torch.fx.Node):
                continue
            condition = node.args[0]
            message = node.args[1] if len(node.args) > 1 else "an assertion failed"
            is_tensor = isinstance(condition.meta["val"], torch.Tensor)
            if not is_tensor and not free_unbacked_symbols(condition.meta["val"]):
                continue
            if node.graph is not program.graph:
                if is_tensor:
                    raise Refusal(f"a branch or a loop asserts something about a tensor: {message}")
                continue
            output.args = ((*output.args[0], condition),)
            argument = (TensorArgument if is_tensor else SymBoolArgument)(condition.name)
            program.graph_signature.output_specs.append(OutputSpec(OutputKind.USER_OUTPUT, argument, None))
            self.assertions.append(message)

    def _check_types(self) -> None:
        wanted = [result for result in self.results if result is not None]
        given = self.outputs[len(self.changed_inputs) :]
        for position, (want, got) in enumerate(zip(wanted, given, strict=False)):
            if isinstance(want, torch.Tensor) and (got.dtype, got.dim()) != (want.dtype, want.dim()):
                raise Refusal(
                    f"PyTorch's ONNX exporter makes result {position} {got.dtype} of rank {got.dim()}, "
                    f"but it is {want.dtype} of rank {want.dim()}"
                )
