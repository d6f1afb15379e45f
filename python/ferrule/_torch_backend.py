"""The backend of torch.compile. It must not register itself: PyTorch does that for an entry point."""

import inspect
import logging
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ferrule._core import Error
from ferrule._engine import build
from ferrule._torch_export import ChangedWeights
from ferrule._torch_fast_paths import PlainInterpreter
from ferrule._torch_memory import ResultMemory, fake_of, storage_of
from ferrule._torch_program import Program
from ferrule._torch_refusals import NothingToCompute, Refusal
from ferrule._torch_sizes import is_symbolic
from ferrule._torch_weights import Weights

# Of one graph and one set of weights. A number that changes with every call must not build for ever.
_MOST_VARIANTS = 16
# Nor must a weight. It becomes an input once it has ended so many engines, each before so many calls.
_MOST_WASTED_BUILDS = 3
_FEW_CALLS = 8


def _is_weight(placeholder: Any, example: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as inputs, and marks them."""
    is_marked = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.Tensor) and (isinstance(example, torch.nn.Parameter) or bool(is_marked))


def _is_float(placeholder: Any, example: Any) -> bool:
    """Dynamo passes a Python float as a tensor, from which the graph takes it again."""
    is_scalar = isinstance(example, torch.Tensor) and example.dim() == 0 and example.dtype == torch.float64
    return is_scalar and all(user.target == "item" for user in placeholder.users)


def _traceable(weight: Any) -> Any:
    """The same memory. A trace cannot change a tensor that was made in inference mode."""
    if not weight.is_inference():
        return weight.detach()
    return weight.new_empty(0).set_(
        weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride()
    )


class _Roles:
    """The positions of a graph's arguments, by what each is to an engine, and the engines for that."""

    def __init__(self, graph: Any, floats: list[int], weights: list[int]) -> None:
        placeholders = graph.find_nodes(op="placeholder")
        self.names = [node.name for node in placeholders]
        fakes = [fake_of(node) for node in placeholders]
        self.floats, self.weights = floats, weights
        others = {*floats, *weights}
        self.tensors = [
            i for i, fake in enumerate(fakes) if isinstance(fake, torch.Tensor) and i not in others
        ]
        self.open_axes = {
            i: [axis for axis, size in enumerate(fakes[i].shape) if is_symbolic(size)] for i in self.tensors
        }
        axes = {fakes[i].shape[axis].node.expr: (i, axis) for i in self.tensors for axis in self.open_axes[i]}
        integers = {i: fake.node.expr for i, fake in enumerate(fakes) if isinstance(fake, torch.SymInt)}
        self.sizes = {i: axes[size] for i, size in integers.items() if size in axes}
        self.numbers = [i for i in integers if i not in self.sizes]
        # By the ids of the weights.
        self.built: dict[tuple[int, ...], Weights] = {}

    def numbers_of(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return (*[arguments[i] for i in self.numbers], *[arguments[i].item().hex() for i in self.floats])


class _Closed(torch.nn.Module):
    """A graph with its weights and numbers inside."""

    def __init__(self, graph: Any, roles: _Roles, memory: ResultMemory, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.roles, self.memory = graph, roles, memory
        self.arguments: list[Any] = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for position in roles.floats:
            self.arguments[position] = np.float64(arguments[position].item())
        for position in roles.weights:
            self.register_buffer(roles.names[position], _traceable(arguments[position]))

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        roles, arguments = self.roles, list(self.arguments)
        for position in roles.weights:
            arguments[position] = getattr(self, roles.names[position])
        for position, tensor in zip(roles.tensors, tensors, strict=True):
            arguments[position] = tensor
        for position, (tensor, axis) in roles.sizes.items():
            arguments[position] = arguments[tensor].shape[axis]
        # Unlike a call, the interpreter hands each node's annotations on.
        interpreter = PlainInterpreter(self.graph, garbage_collect_values=False)
        interpreter.run(*arguments)
        values = torch.fx.node.map_arg(self.memory.computed, interpreter.env.__getitem__)
        return self.memory.in_memory_order(values)


class _Graph:
    """One graph of Dynamo's. It may be called with other weights, so it builds an engine for each set."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        pairs = list(enumerate(zip(graph.graph.find_nodes(op="placeholder"), examples, strict=True)))
        floats = [i for i, pair in pairs if _is_float(*pair)]
        self._weights = [i for i, pair in pairs if _is_weight(*pair) and i not in floats]
        self._roles = _Roles(graph.graph, floats, self._weights)
        self._wasted_builds: Counter[int] = Counter()
        self._building = threading.Lock()
        self._is_refused = False
        try:
            self._memory = ResultMemory(graph.graph)
        except Refusal as refusal:
            self._refuse(refusal)

    def __call__(self, *arguments: Any) -> list[Any]:
        if self._is_refused:
            return self._run_eagerly(arguments)
        # Another thread may replace it.
        roles = self._roles
        tensors = [arguments[position] for position in roles.tensors]
        program = self._find(roles, arguments, tensors)
        if program is None:
            with self._building:
                roles, program = self._build(arguments)
            tensors = [arguments[position] for position in roles.tensors]
        if program is None:
            return self._run_eagerly(arguments)
        if program.changed_inputs:
            uses = Counter(storage_of(each) for each in arguments if isinstance(each, torch.Tensor))
            if any(uses[storage_of(tensors[position])] > 1 for position in program.changed_inputs):
                # The engine would see the change through one of the two alone.
                _warn("changes an input that shares memory with another")
                return self._run_eagerly(arguments)
        if len(roles.weights) < len(self._weights):
            # Weights get no gradients, even as inputs.
            plain = self._without_gradients(arguments)
            tensors = [plain[position] for position in roles.tensors]
        return self._memory.results(arguments, program.run(tensors))

    def _without_gradients(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if torch.is_grad_enabled():
            arguments = list(arguments)
            for position in self._weights:
                arguments[position] = arguments[position].detach()
        return arguments

    def _run_eagerly(self, arguments: Sequence[Any]) -> list[Any]:
        # Or else the results would require gradients, and the next engine refuse them.
        return self._graph(*self._without_gradients(arguments))

    def _refuse(self, refusal: Refusal) -> None:
        if not isinstance(refusal, NothingToCompute):
            _warn(f"cannot be compiled ({refusal})")
        # Only now, in case warnings are errors.
        self._is_refused = True

    @staticmethod
    def _find(roles: _Roles, arguments: Sequence[Any], tensors: list[Any]) -> Program | None:
        weights = [arguments[position] for position in roles.weights]
        built = roles.built.get(tuple(map(id, weights)))
        if built is not None and built.are_unchanged(weights):
            built.calls += 1
            for program in built.programs.get(roles.numbers_of(arguments), ()):
                if program.objection(tensors) is None:
                    return program
        return None

    def _build(self, arguments: Sequence[Any]) -> tuple[_Roles, Program | None]:
        """No program means that PyTorch is to run this call."""
        self._retire_changed_weights(arguments)
        while not self._is_refused:
            roles = self._roles
            try:
                return roles, self._build_for(roles, arguments)
            except ChangedWeights as refusal:
                if changed := [i for i in roles.weights if roles.names[i] in refusal.names]:
                    self._make_inputs(changed)
                else:
                    self._refuse(refusal)
            except Refusal as refusal:
                self._refuse(refusal)
        return self._roles, None

    def _build_for(self, roles: _Roles, arguments: Sequence[Any]) -> Program | None:
        tensors = [arguments[position] for position in roles.tensors]
        # Another thread may have built it meanwhile.
        if (program := self._find(roles, arguments, tensors)) is not None:
            return program
        weights = [arguments[position] for position in roles.weights]
        built = roles.built.get(tuple(map(id, weights))) or Weights(weights)
        if sum(map(len, built.programs.values())) >= _MOST_VARIANTS:
            _warn(f"has had {_MOST_VARIANTS} engines for different numbers")
            return None
        open_axes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in roles.open_axes.values()]
        with torch.inference_mode(False):
            closed = _Closed(self._graph, roles, self._memory, arguments)
            # The inputs of the next call need not share memory as these do.
            examples = [each.new_empty_strided(each.shape, each.stride()) for each in tensors]
            dynamic_shapes = (open_axes,) if any(open_axes) else None
            program = Program(closed, (examples,), {}, dynamic_shapes, self._options, may_change_inputs=True)
        if (objection := program.objection(tensors)) is not None:
            raise Refusal(objection)
        built.programs.setdefault(roles.numbers_of(arguments), []).append(program)
        roles.built[built.ids] = built
        return program

    def _retire_changed_weights(self, arguments: Sequence[Any]) -> None:
        roles = self._roles
        weights = [arguments[position] for position in roles.weights]
        ids = tuple(map(id, weights))
        parameter_ids = [id(each) for each in weights if isinstance(each, torch.nn.Parameter)]
        for old in list(roles.built.values()):
            # Other parameters are another module's, whose engines stay.
            changed = old.differences(weights) if old.parameter_ids == parameter_ids else old.lost
            if changed and old.calls < _FEW_CALLS:
                self._wasted_builds.update(roles.weights[position] for position in changed)
                old.calls = _FEW_CALLS
            if changed and (old.ids == ids or old.lost):
                del roles.built[old.ids]
                if old.ids == ids:
                    logging.getLogger("ferrule").warning(
                        "the weights have changed, so an engine is built again"
                    )
        if restless := [i for i in roles.weights if self._wasted_builds[i] >= _MOST_WASTED_BUILDS]:
            name = roles.names[restless[0]]
            logging.getLogger("ferrule").warning(
                "weights that keep changing, as %s does, become inputs", name
            )
            self._make_inputs(restless)

    def _make_inputs(self, positions: Collection[int]) -> None:
        weights = [position for position in self._roles.weights if position not in positions]
        self._roles = _Roles(self._graph.graph, self._roles.floats, weights)


def _warn(reason: str) -> None:
    warnings.warn(f"a graph {reason}, so PyTorch runs it", stacklevel=2)


def check_options(options: Mapping[str, Any]) -> None:
    known = list(inspect.signature(build).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise Error(f"{unknown[0]!r} is no option of ferrule.build, which has {', '.join(known)}")


def backend(
    graph: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, **others: Any
) -> Callable[..., list[Any]]:
    """Engines are built at the first call, when Dynamo's tracing is over. `options` go to `build`."""
    if "mode" in others:
        raise Error(
            f"the ferrule backend has no mode {others['mode']!r}: give options={{'effort': 5}} or the like"
        )
    check_options(options or {})
    return _Graph(graph, examples, options or {}).__call__
