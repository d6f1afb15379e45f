"""The symbolic sizes in PyTorch's traces, and their values in one call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

# By SymPy symbol.
Values = dict[Any, int]


def is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def expressions(sizes: Iterable[Any]) -> tuple[Any, ...]:
    """Each an int or an expression of SymPy's. Unlike PyTorch's sizes, they do not keep a trace alive."""
    return tuple(size.node.expr if is_symbolic(size) else int(size) for size in sizes)


def _is_open(size: Any) -> bool:
    return not isinstance(size, int)


def bind(traced: Iterable[Any], actual: Iterable[int]) -> Values:
    """Solves each expression that is linear in one symbol. `evaluate` tells whether the rest agree."""
    values: Values = {}
    for size, value in zip(traced, actual, strict=True):
        if not _is_open(size):
            continue
        if size.is_symbol:
            values.setdefault(size, value)
        elif len(size.free_symbols) == 1:
            (symbol,) = size.free_symbols
            offset, slope = size.subs(symbol, 0), size.coeff(symbol)
            if slope != 0 and size == offset + slope * symbol:
                values.setdefault(symbol, int((value - offset) // slope))
    return values


def evaluate(size: Any, values: Values) -> int | None:
    """None if it needs other symbols, as a size that depends on data does."""
    if not _is_open(size):
        return size
    result = values[size] if size in values else size.subs(values)
    return int(result) if isinstance(result, int) or result.is_number else None


class InputSizes:
    """What an exported program assumes about its inputs' sizes. An ONNX model keeps little of it."""

    def __init__(
        self, shapes: Mapping[str, Sequence[Any]], ranges: dict[Any, Any], squeezed: Iterable[Any]
    ) -> None:
        self._shapes = {name: expressions(shape) for name, shape in shapes.items()}
        self._sizes = [size for shape in self._shapes.values() for size in shape]
        self._ranges = ranges
        self._squeezed = expressions(squeezed)
        symbolic = [size for shape in shapes.values() for size in shape if is_symbolic(size)]
        environment = symbolic[0].node.shape_env if symbolic else None
        self._guards = (
            [environment.replace(guard.expr) for guard in environment.guards] if environment else []
        )

    def objection(self, shapes: Sequence[Sequence[int]]) -> str | None:
        """Why the trace does not hold for inputs of these shapes."""
        for (name, traced), shape in zip(self._shapes.items(), shapes, strict=True):
            if len(traced) != len(shape):
                return f"input {name!r} has {len(shape)} axes, but had {len(traced)}"
        values = bind(self._sizes, [size for shape in shapes for size in shape])
        # PyTorch traces as if every open size were at least 2, and takes the result for 0 and 1 too.
        assumed = {symbol: max(value, 2) for symbol, value in values.items()}
        for (name, traced), shape in zip(self._shapes.items(), shapes, strict=True):
            for axis, (size, value) in enumerate(zip(traced, shape, strict=True)):
                where = f"axis {axis} of input {name!r} is {value}"
                if (wanted := evaluate(size, values)) not in (value, None):
                    return f"{where}, but must be {wanted}"
                limits = self._ranges.get(size) if _is_open(size) else None
                if limits is not None and not (limits.lower <= max(value, 2) and value <= limits.upper):
                    return f"{where}, outside the range {limits.lower} to {limits.upper}"
        for guard in self._guards:
            if all(guard.subs(each).is_Atom and not guard.subs(each) for each in (values, assumed)):
                return f"the trace assumed {guard}, but {values}"
        if any(evaluate(size, values) == 1 for size in self._squeezed):
            return "squeeze would drop an open axis, which is 1 now and was kept in the trace"
        return None

    def follow(
        self, traced: Sequence[Sequence[Any]], shapes: Sequence[Sequence[int]]
    ) -> list[tuple[int, ...] | None]:
        """Other shapes of the trace, for inputs of these shapes. None for each that it cannot tell."""
        values = bind(self._sizes, [size for shape in shapes for size in shape])
        # Its expressions were simplified for sizes of 2 and more.
        values = values if all(value >= 2 for value in values.values()) else {}
        followed: list[Any] = [tuple(evaluate(size, values) for size in shape) for shape in traced]
        return [None if None in shape else shape for shape in followed]

    def build_options(self, examples: Sequence[Sequence[int]]) -> dict[str, Any]:
        """The shapes to tune for, and their range if it is bounded."""
        open_shapes = {name: shape for name, shape in self._shapes.items() if any(map(_is_open, shape))}
        typical = dict(zip(self._shapes, examples, strict=True))
        options: dict[str, Any] = {"opt_shapes": {name: typical[name] for name in open_shapes}}
        symbols = {symbol for size in self._sizes if _is_open(size) for symbol in size.free_symbols}
        bounded = {
            key: limits for key, limits in self._ranges.items() if key in symbols and limits.upper.is_Integer
        }
        least = {symbol: 1 if limits.lower == 2 else int(limits.lower) for symbol, limits in bounded.items()}
        most = {symbol: int(limits.upper) for symbol, limits in bounded.items()}
        if all(evaluate(size, most) is not None for size in self._sizes):
            for option, values in ("min_shapes", least), ("max_shapes", most):
                options[option] = {
                    name: [max(evaluate(size, values) or 0, 0) for size in shape]
                    for name, shape in open_shapes.items()
                }
        return options
