"""State that a module keeps in plain attributes. torch.export undoes each assignment, and so freezes it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ferrule._torch_refusals import Refusal

# The path of a submodule, and the name of its attribute.
_Attribute = tuple[str, str]


def _contents(value: Any) -> list[Any]:
    return [
        leaf
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, torch.Tensor | int | float | torch.SymInt)
        and not isinstance(leaf, torch.nn.Parameter)
    ]


def _snapshot(module: Any) -> dict[_Attribute, list[Any]]:
    built_in = vars(torch.nn.Module()).keys()
    return {
        (path, name): _contents(value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in built_in
    }


def _is_same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(
        a is b or (isinstance(a, int | float) and isinstance(b, int | float) and a == b)
        for a, b in zip(old, new, strict=True)
    )


@contextlib.contextmanager
def _watching(module: Any) -> Iterator[list[_Attribute]]:
    """Gives a list that fills with the attributes that a call changes."""
    before: dict[_Attribute, list[Any]] = {}
    changed: list[_Attribute] = []

    def start(*_: Any) -> None:
        before.update(_snapshot(module))

    def finish(*_: Any) -> None:
        changed[:] = [key for key, new in _snapshot(module).items() if not _is_same(before.get(key, []), new)]

    with module.register_forward_pre_hook(start, prepend=True), module.register_forward_hook(finish):
        yield changed


class _Unreadable:
    """Stands for an attribute's value, so that code which uses it fails or takes another way."""

    def __bool__(self) -> bool:
        raise TypeError("an attribute is read before it is assigned")


@contextlib.contextmanager
def _hiding(module: Any, attributes: list[_Attribute]) -> Iterator[None]:
    saved = {path: dict(vars(module.get_submodule(path))) for path, _ in attributes}
    try:
        for path, name in attributes:
            vars(module.get_submodule(path))[name] = _Unreadable()
        yield
    finally:
        for path, name in attributes:
            members = vars(module.get_submodule(path))
            members.pop(name, None)
            if name in saved[path]:
                members[name] = saved[path][name]


def trace_without_state(module: Any, trace: Callable[[], Any]) -> Any:
    """Refuses a module that reads what it assigned in the call before. Only to assign is harmless."""
    with _watching(module) as changed:
        traced = trace()
    if not changed:
        return traced
    with _hiding(module, changed), contextlib.suppress(Refusal):
        if trace().graph_module.code == traced.graph_module.code:
            return traced
    names = ", ".join(repr(f"{path}.{name}".lstrip(".")) for path, name in changed[:3])
    raise Refusal(
        f"the module reads and changes its own {names}, but an engine has no state: pass it in and return "
        "it, or, if it is a cache, fill it by a call before compiling"
    )
