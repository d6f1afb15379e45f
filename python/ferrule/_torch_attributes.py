"""State that a module keeps in plain attributes or in its arguments, which torch.export would freeze."""

import contextlib
import enum
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ferrule._torch_refusals import Refusal

# The path of a submodule or of an object that one holds, and the name of its attribute.
_Attribute = tuple[str, str]
# By path.
_Owners = dict[str, Any]
_Plain = int | float | str | enum.Enum
_MODULE_MEMBERS = frozenset(vars(torch.nn.Module()))


def _contents(value: Any) -> list[Any]:
    return [
        leaf
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, torch.Tensor | torch.SymInt | np.ndarray | _Plain)
        and not isinstance(leaf, torch.nn.Parameter)
    ]


def _members(owner: Any) -> dict[str, Any]:
    built_in = _MODULE_MEMBERS if isinstance(owner, torch.nn.Module) else ()
    return {name: value for name, value in vars(owner).items() if name not in built_in}


def _may_hold_state(value: Any) -> bool:
    """The objects of Python and of PyTorch, such as loggers and graphs, change for reasons of their own."""
    if isinstance(value, torch.Tensor | type | enum.Enum) or not hasattr(value, "__dict__"):
        return False
    package = type(value).__module__.partition(".")[0]
    return type(value) is types.SimpleNamespace or not (
        package in sys.stdlib_module_names or package in ("torch", "ferrule")
    )


def _owners(module: Any) -> _Owners:
    owners = dict(module.named_modules())
    seen, waiting = set(map(id, owners.values())), list(owners.items())
    while waiting:
        path, owner = waiting.pop()
        for name, value in _members(owner).items():
            for position, leaf in enumerate(pytree.tree_leaves(value)):
                if _may_hold_state(leaf) and id(leaf) not in seen:
                    seen.add(id(leaf))
                    inner = f"{path}.{name}" if leaf is value else f"{path}.{name}[{position}]"
                    owners[inner] = leaf
                    waiting.append((inner, leaf))
    return owners


def _snapshot(owners: _Owners) -> dict[_Attribute, list[Any]]:
    return {
        (path, name): _contents(value)
        for path, owner in owners.items()
        for name, value in _members(owner).items()
    }


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, _Plain) and isinstance(b, _Plain) and a == b)


def _changes(before: dict[_Attribute, list[Any]], owners: _Owners) -> list[_Attribute]:
    pairs = {key: (before.get(key, []), new) for key, new in _snapshot(owners).items()}
    return [
        key for key, (old, new) in pairs.items() if len(old) != len(new) or not all(map(_is_same, old, new))
    ]


@contextlib.contextmanager
def _restoring(owners: _Owners) -> Iterator[None]:
    """torch.export undoes the assignments to submodules, and leaves its fake tensors in other objects."""
    before = _snapshot(owners)
    saved = {path: pytree.tree_map(lambda leaf: leaf, _members(owner)) for path, owner in owners.items()}
    try:
        yield
    finally:
        for path, name in _changes(before, owners):
            if name in saved[path]:
                owners[path].__dict__[name] = saved[path][name]
            else:
                del owners[path].__dict__[name]


def _refuse_changed_arguments(before: list[Any], after: list[Any], result: Any) -> None:
    """A module may fill in a dict and return it."""
    known = [*before, *_contents(result)]
    if not all(any(_is_same(leaf, each) for each in known) for leaf in after):
        raise Refusal(
            "the module stores a value in a list or dict among its arguments, which an engine cannot: "
            "return that value"
        )


class _RefusingNewData(TorchFunctionMode):
    """The trace would go on with the tensor's old values."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.Tensor.data.__set__:
            raise Refusal("the module assigns to a tensor's .data, which no trace sees: use the new tensor")
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _watching(module: Any, owners: _Owners) -> Iterator[list[_Attribute]]:
    """Gives a list that fills with the attributes that a call changes."""
    before: dict[_Attribute, list[Any]] = {}
    changed: list[_Attribute] = []
    # The arguments of each call that is under way, and what they held.
    calls: list[tuple[Any, list[Any]]] = []

    def start(_: Any, *arguments: Any) -> None:
        before.update(_snapshot(owners))
        calls.append((arguments, _contents(arguments)))

    def finish(_: Any, __: Any, result: Any) -> None:
        changed[:] = _changes(before, owners)
        arguments, held = calls.pop()
        _refuse_changed_arguments(held, _contents(arguments), result)

    with (
        module.register_forward_pre_hook(start, prepend=True, with_kwargs=True),
        module.register_forward_hook(finish),
        _RefusingNewData(),
    ):
        yield changed


class _Unreadable:
    """Stands for an attribute's value, so that code which uses it fails or takes another way."""

    def __bool__(self) -> bool:
        raise TypeError("an attribute is read before it is assigned")

    def __eq__(self, other: object) -> bool:
        return bool(self)

    __hash__ = object.__hash__


@contextlib.contextmanager
def _hiding(owners: _Owners, attributes: list[_Attribute]) -> Iterator[None]:
    saved = {path: dict(owners[path].__dict__) for path, _ in attributes}
    try:
        for path, name in attributes:
            owners[path].__dict__[name] = _Unreadable()
        yield
    finally:
        for path, name in attributes:
            members = owners[path].__dict__
            members.pop(name, None)
            if name in saved[path]:
                members[name] = saved[path][name]


def trace_without_state(module: Any, trace: Callable[[], Any]) -> Any:
    """Refuses a module that reads what it assigned in the call before. Only to assign is harmless."""
    owners = _owners(module)
    submodules = dict(module.named_modules())
    objects = {path: owner for path, owner in owners.items() if path not in submodules}
    with _restoring(objects), _watching(module, owners) as changed:
        traced = trace()
    if not changed:
        return traced
    with _hiding(owners, changed), contextlib.suppress(Refusal):
        if trace().graph_module.code == traced.graph_module.code:
            return traced
    names = ", ".join(repr(f"{path}.{name}".lstrip(".")) for path, name in changed[:3])
    raise Refusal(
        f"the module reads and changes its own {names}, but an engine has no state: pass it in and return "
        "it, or, if it is a cache, fill it by a call before compiling"
    )
