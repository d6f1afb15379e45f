"""The backend of torch.compile. It must not register itself: PyTorch does that for an entry point."""

import inspect
import logging
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ferrule._core import Error
from ferrule._engine import build
from ferrule._torch_fast_paths import PlainInterpreter
from ferrule._torch_program import Program
from ferrule._torch_sizes import bind, evaluate, is_symbolic

# Of one graph and one set of weights. A number that changes with every call must not build for ever.
_MOST_VARIANTS = 16


def _is_weight(placeholder: Any, example: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as inputs, and marks them."""
    is_marked = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.Tensor) and (isinstance(example, torch.nn.Parameter) or bool(is_marked))


def _is_float(placeholder: Any, example: Any) -> bool:
    """Dynamo passes a Python float as a tensor, from which the graph takes it again."""
    is_scalar = isinstance(example, torch.Tensor) and example.dim() == 0 and example.dtype == torch.float64
    return is_scalar and all(user.target == "item" for user in placeholder.users)


def _state_of(weight: Any) -> tuple[int, int, int]:
    return id(weight), weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _fake_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


class _Closed(torch.nn.Module):
    """A graph with its weights inside and no side effects: the inputs that it changes follow its results."""

    def __init__(
        self, owner: "_Graph", arguments: Sequence[Any], note_changed: Callable[[list[int]], None]
    ) -> None:
        super().__init__()
        self.owner = owner
        self.graph = owner.graph
        self.arguments: list[Any] = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        # torch.export undoes what a forward does to its module's attributes.
        self.note_changed = note_changed
        for position in owner.floats:
            self.arguments[position] = np.float64(arguments[position].item())
        for position in owner.weights:
            self.register_buffer(owner.names[position], arguments[position].detach())

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        owner, arguments = self.owner, list(self.arguments)
        for position in owner.weights:
            arguments[position] = getattr(self, owner.names[position])
        for position, tensor in zip(owner.tensors, tensors, strict=True):
            arguments[position] = tensor.clone()
        for position, (tensor, axis) in owner.sizes.items():
            arguments[position] = arguments[tensor].shape[axis]
        # Unlike a call, the interpreter hands each node's annotations on.
        results = PlainInterpreter(self.graph).run(*arguments)
        changed = [position for position in owner.tensors if arguments[position]._version > 0]
        self.note_changed(changed)
        return (*results, *(arguments[position] for position in changed))


class _Graph:
    """One graph of Dynamo's. It may be called with other weights, so it builds an engine for each set."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.graph, self._options = graph, options
        placeholders = graph.graph.find_nodes(op="placeholder")
        self.names = [node.name for node in placeholders]
        self._fakes = [_fake_of(node) for node in placeholders]
        pairs = list(enumerate(zip(placeholders, examples, strict=True)))
        self.floats = [i for i, pair in pairs if _is_float(*pair)]
        tensors = [
            i for i, (_, example) in pairs if isinstance(example, torch.Tensor) and i not in self.floats
        ]
        self.weights = [i for i in tensors if _is_weight(placeholders[i], examples[i])]
        self.tensors = [i for i in tensors if not _is_weight(placeholders[i], examples[i])]
        axes = {
            size.node.expr: (tensor, axis)
            for tensor in self.tensors
            for axis, size in enumerate(self._fakes[tensor].shape)
            if is_symbolic(size)
        }
        self._integers = [i for i, fake in enumerate(self._fakes) if isinstance(fake, torch.SymInt)]
        self.sizes = {
            i: axes[self._fakes[i].node.expr] for i in self._integers if self._fakes[i].node.expr in axes
        }
        self._numbers = [i for i in self._integers if i not in self.sizes]
        self._results = [_fake_of(node) for node in graph.graph.output_node().args[0]]
        self._bases = self._find_bases()
        self._programs: dict[tuple[Any, ...], list[tuple[Program, list[int]]]] = {}
        self._building = threading.Lock()

    def _find_bases(self) -> dict[int, int]:
        """By result, the argument or the contiguous result that it is a view of, as a position among both."""
        everything = [*self._fakes, *self._results]
        bases = {}
        for position, view in enumerate(self._results, len(self._fakes)):
            for other, base in enumerate(everything) if isinstance(view, torch.Tensor) else ():
                if not isinstance(base, torch.Tensor) or not torch._C._is_alias_of(view, base):
                    continue
                is_whole = (base is view._base and base.is_contiguous()) or (
                    base is view and other < position
                )
                if other < len(self._fakes) or is_whole:
                    bases[position] = other
                    break
        return bases

    def __call__(self, *arguments: Any) -> list[Any]:
        tensors = [arguments[position] for position in self.tensors]
        found = self._program_for(arguments, tensors)
        if found is None:
            return self._run_eagerly(arguments, f"has had {_MOST_VARIANTS} engines for different numbers")
        program, changed = found
        if any(sum(torch._C._is_alias_of(arguments[i], tensor) for tensor in tensors) > 1 for i in changed):
            # The engine would see the change through one of the two alone.
            return self._run_eagerly(arguments, "changes an input that shares memory with another")
        outputs = program.run(tensors)
        results = outputs[: len(self._results)]
        for position, value in zip(changed, outputs[len(results) :], strict=True):
            arguments[position].copy_(value)
        return self._with_views(arguments, results) if self._bases else results

    def _run_eagerly(self, arguments: Sequence[Any], reason: str) -> list[Any]:
        warnings.warn(f"a graph {reason}, so PyTorch runs it", stacklevel=2)
        return self.graph(*arguments)

    def _with_views(self, arguments: Sequence[Any], results: list[Any]) -> list[Any]:
        """The code after a graph break may write through a view, so it must share memory as it did."""
        fakes, everything = [*self._fakes, *self._results], [*arguments, *results]
        values = bind([fakes[i] for i in self._integers], [arguments[i] for i in self._integers])
        for position, other in self._bases.items():
            view, base = fakes[position], everything[other]
            if view is fakes[other]:
                everything[position] = base
                continue
            layout = [view.storage_offset() - fakes[other].storage_offset(), *view.stride()]
            offset, *strides = (evaluate(size, values) for size in layout)
            if view.dtype == base.dtype and None not in (offset, *strides):
                shape = everything[position].shape
                everything[position] = base.as_strided(shape, strides, base.storage_offset() + offset)
        return everything[len(arguments) :]

    def _program_for(self, arguments: Sequence[Any], tensors: list[Any]) -> tuple[Program, list[int]] | None:
        weights = [arguments[position] for position in self.weights]
        numbers = [arguments[i] for i in self._numbers] + [arguments[i].item().hex() for i in self.floats]
        key = (tuple(map(_state_of, weights)), *numbers)
        with self._building:
            for program, changed in self._programs.get(key, ()):
                if program.objection(tensors) is None:
                    return program, changed
            self._forget_older_states(key[0])
            if (
                sum(len(built) for other, built in self._programs.items() if other[0] == key[0])
                >= _MOST_VARIANTS
            ):
                return None
            open_axes = [
                {
                    axis: torch.export.Dim.AUTO
                    for axis, size in enumerate(self._fakes[i].shape)
                    if is_symbolic(size)
                }
                for i in self.tensors
            ]
            traces: list[list[int]] = []
            # A tensor that was made in inference mode does not count its changes.
            with torch.inference_mode(False):
                closed = _Closed(self, arguments, traces.append)
                program = Program(closed, (tensors,), {}, (open_axes,), self._options)
            self._programs.setdefault(key, []).append((program, traces[0]))
            for weight in weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key)
            return program, traces[0]

    def _forget_older_states(self, states: tuple[tuple[int, int, int], ...]) -> None:
        for key in list(self._programs):
            if key[0] != states and [state[0] for state in key[0]] == [state[0] for state in states]:
                logging.getLogger("ferrule").warning("the weights have changed, so an engine is built again")
                self._programs.pop(key, None)


def _forget(graph: "weakref.ref[_Graph]", key: tuple[Any, ...]) -> None:
    """A weight has died, and another may get its id."""
    if (alive := graph()) is not None:
        alive._programs.pop(key, None)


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
