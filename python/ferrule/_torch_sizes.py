"""The symbolic sizes in PyTorch's traces, and their values in one call."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

# By SymPy symbol.
Values = dict[Any, int]


def is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def bind(traced: Iterable[Any], actual: Iterable[int]) -> Values:
    """Solves each traced size that is linear in one symbol. `evaluate` tells whether the rest agree."""
    values: Values = {}
    for size, value in zip(traced, actual, strict=True):
        if not is_symbolic(size):
            continue
        expression = size.node.expr
        if expression.is_symbol:
            values.setdefault(expression, value)
        elif len(expression.free_symbols) == 1:
            (symbol,) = expression.free_symbols
            offset, slope = expression.subs(symbol, 0), expression.coeff(symbol)
            if slope != 0 and expression == offset + slope * symbol:
                values.setdefault(symbol, int((value - offset) // slope))
    return values


def evaluate(size: Any, values: Values) -> int | None:
    """None if it needs other symbols, as a size that depends on data does."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    result = size.node.expr.subs(values)
    return int(result) if result.is_number else None


class InputSizes:
    """What an exported program assumes about its inputs' sizes. An ONNX model keeps little of it."""

    def __init__(self, shapes: dict[str, Sequence[Any]], ranges: dict[Any, Any]) -> None:
        self._shapes = shapes
        self._sizes = [size for shape in shapes.values() for size in shape]
        self._ranges = ranges
        environment = next((size.node.shape_env for size in self._sizes if is_symbolic(size)), None)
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
                limits = self._ranges.get(size.node.expr) if is_symbolic(size) else None
                if limits is not None and not (limits.lower <= max(value, 2) and value <= limits.upper):
                    return f"{where}, outside the range {limits.lower} to {limits.upper}"
        for guard in self._guards:
            if all(guard.subs(each).is_Atom and not guard.subs(each) for each in (values, assumed)):
                return f"the trace assumed {guard}, but {values}"
        return None

    def build_options(self, examples: Sequence[Sequence[int]]) -> dict[str, Any]:
        """The shapes to tune for, and their range if it is bounded."""
        open_shapes = {name: shape for name, shape in self._shapes.items() if any(map(is_symbolic, shape))}
        typical = dict(zip(self._shapes, examples, strict=True))
        options: dict[str, Any] = {"opt_shapes": {name: typical[name] for name in open_shapes}}
        bounded = {
            key: limits for key, limits in self._ranges.items() if key.is_symbol and limits.upper.is_Integer
        }
        least = {symbol: 1 if limits.lower <= 2 else int(limits.lower) for symbol, limits in bounded.items()}
        most = {symbol: int(limits.upper) for symbol, limits in bounded.items()}
        if all(evaluate(size, most) is not None for size in self._sizes):
            for option, values in ("min_shapes", least), ("max_shapes", most):
                options[option] = {
                    name: [evaluate(size, values) for size in shape] for name, shape in open_shapes.items()
                }
        return options
