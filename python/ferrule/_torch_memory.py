"""Where the results of a Dynamo graph lie. The code after a graph break may write through any view."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule._torch_refusals import Refusal
from ferrule._torch_sizes import bind, evaluate, expressions


def fake_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def storage_of(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata


def _storages(node: Any) -> set[int]:
    fakes = [each for each in pytree.tree_leaves(fake_of(node)) if isinstance(each, torch.Tensor)]
    if any(each.layout != torch.strided or each.is_nested for each in fakes):
        raise Refusal(f"{node.name!r} is a sparse or nested tensor")
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, fakes)):
        raise Refusal(f"{node.name!r} is inside a transform of torch.func, such as vmap")
    return set(map(storage_of, fakes))


def _owner(view: Any, first_holders: dict[int, Any]) -> Any:
    """The node whose memory a tensor lies in."""
    storage = storage_of(fake_of(view))
    if first_holders[storage].op != "placeholder":
        return first_holders[storage]
    # Arguments that share memory now need not in the next call, so only the graph tells which it is.
    seen, waiting = {view}, [view]
    while waiting:
        sources = {each for each in waiting.pop().all_input_nodes if storage in _storages(each)}
        waiting += sources - seen
        seen |= sources
    arguments = [node for node in seen if node.op == "placeholder"]
    if len(arguments) != 1:
        raise Refusal(f"{view.name!r} may be a view of several inputs")
    return arguments[0]


def _hints(sizes: Sequence[Any]) -> list[Any]:
    """Their values in the traced call. None for one that depends on data."""
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]


def _memory_order(fake: Any) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those of size 1 stay where they are."""
    sizes, strides = _hints(fake.shape), _hints(fake.stride())
    axes = [axis for axis, size in enumerate(sizes) if size != 1 and None not in strides]
    moved = dict(zip(axes, sorted(axes, key=lambda axis: -strides[axis]), strict=True))
    return [moved.get(axis, axis) for axis in range(fake.dim())]


def _is_dense(fake: Any) -> bool:
    sizes, strides = _hints(fake.shape), _hints(fake.stride())
    elements = 1
    for axis in reversed(_memory_order(fake)):
        if sizes[axis] is None or (sizes[axis] != 1 and strides[axis] != elements):
            return False
        elements *= sizes[axis]
    return True


def _may_overlap_itself(fake: Any) -> bool:
    sizes, strides = _hints(fake.shape), _hints(fake.stride())
    if None in sizes or None in strides:
        return False
    reach = 0
    for axis in reversed(_memory_order(fake)):
        if sizes[axis] > 1 and strides[axis] <= reach:
            return True
        reach += (sizes[axis] - 1) * strides[axis]
    return False


@dataclass(frozen=True)
class _View:
    """`base` counts the arguments and then the computed values. Without a `layout` it is the base itself."""

    base: int
    # The offset from the base, the shape and the strides, as expressions.
    layout: tuple[Any, ...] = ()


class ResultMemory:
    """An engine computes each piece of memory once, in eager's order of axes. Results are views of those."""

    def __init__(self, graph: Any) -> None:
        placeholders = list(graph.find_nodes(op="placeholder"))
        self._integers = [i for i, node in enumerate(placeholders) if isinstance(fake_of(node), torch.SymInt)]
        self._integer_sizes = expressions(fake_of(placeholders[i]) for i in self._integers)
        first_holders: dict[int, Any] = {}
        for node in graph.nodes:
            if isinstance(fake_of(node), torch.Tensor):
                (storage,) = _storages(node)
                first_holders.setdefault(storage, node)
        results = graph.output_node().args[0]
        owners = {
            node: _owner(node, first_holders) for node in results if isinstance(fake_of(node), torch.Tensor)
        }
        for node, owner in list(owners.items()):
            is_alone = owner.op != "placeholder" and list(owners.values()).count(owner) == 1
            if is_alone and not _may_overlap_itself(fake_of(node)):
                # Nothing can see the rest of that memory.
                owners[node] = node
        bases = [owners.get(node, node) for node in results]
        # The nodes whose values an engine gives.
        self.computed = [node for node in dict.fromkeys(bases) if node not in placeholders]
        positions = {node: position for position, node in enumerate([*placeholders, *self.computed])}
        self._views = [
            _View(positions[base], self._layout(node, base))
            for node, base in zip(results, bases, strict=True)
        ]
        orders = {
            position: _memory_order(fake_of(node))
            for position, node in enumerate(self.computed)
            if isinstance(fake_of(node), torch.Tensor)
        }
        self._orders = {position: order for position, order in orders.items() if order != sorted(order)}
        self._inverse_orders = {
            position: [order.index(axis) for axis in range(len(order))]
            for position, order in self._orders.items()
        }
        self._is_plain = [(view.base, view.layout) for view in self._views] == [
            (positions[node], ()) for node in self.computed
        ]
        self._layouts = functools.lru_cache(4096)(
            functools.partial(_evaluate_layouts, self._views, self._integer_sizes)
        )

    def _layout(self, view_node: Any, base_node: Any) -> tuple[Any, ...]:
        view, base = fake_of(view_node), fake_of(base_node)
        if view is base:
            return ()
        layout = expressions([view.storage_offset() - base.storage_offset(), *view.shape, *view.stride()])
        known = bind(self._integer_sizes, [2] * len(self._integers))
        if (
            (view.dtype, view.is_neg(), view.is_conj()) != (base.dtype, base.is_neg(), base.is_conj())
            or any(evaluate(size, known) is None for size in layout)
            or (base_node.op != "placeholder" and not _is_dense(base))
        ):
            raise Refusal(f"{view_node.name!r} is a view of {base_node.name!r} that cannot be made again")
        return layout

    def in_memory_order(self, values: Sequence[Any]) -> list[Any]:
        """What an engine, whose outputs are contiguous, is to give for the values of `computed`."""
        orders = self._orders
        return [value.permute(orders[i]) if i in orders else value for i, value in enumerate(values)]

    def results(self, arguments: Sequence[Any], outputs: list[Any]) -> list[Any]:
        for position, order in self._inverse_orders.items():
            outputs[position] = outputs[position].permute(order)
        if self._is_plain:
            return outputs
        bases, results = [*arguments, *outputs], []
        layouts = self._layouts(tuple([arguments[i] for i in self._integers]))
        for view, layout in zip(self._views, layouts, strict=True):
            base = bases[view.base]
            if layout is not None:
                offset, shape, strides = layout
                base = base.as_strided(shape, strides, base.storage_offset() + offset)
            results.append(base)
        return results


def _evaluate_layouts(views: Sequence[_View], traced: Sequence[Any], actual: Sequence[int]) -> list[Any]:
    values = bind(traced, actual)
    layouts: list[Any] = []
    for view in views:
        sizes, rank = [evaluate(size, values) for size in view.layout], len(view.layout) // 2
        layouts.append((sizes[0], sizes[1 : 1 + rank], sizes[1 + rank :]) if sizes else None)
    return layouts
