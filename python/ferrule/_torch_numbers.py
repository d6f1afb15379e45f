"""Python's numbers in ONNX: arithmetic on open sizes, and numbers that become tensors.

The exporter truncates where Python floors, and computes and stores every float in 32 bits.
"""

import importlib
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

# Its annotations describe scripts, not the traced calls here, so they are kept from the type checker.
_onnxscript = importlib.import_module("onnxscript")
ir, op = _onnxscript.ir, _onnxscript.opset18
_DOUBLE, _FLOAT, _INT64 = ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.INT64
_EXACT = "ferrule.exact"


def _is_float(number: Any) -> bool:
    return number.dtype.is_floating_point() if isinstance(number, ir.Value) else isinstance(number, float)


def _rounded(double: Any) -> Any:
    """The exporter's own translations take a float32. Those here find all its digits again."""
    result = op.Cast(double, to=_FLOAT)
    result.meta[_EXACT] = double
    return result


def exact(value: Any) -> Any:
    """The float64 that a Python float was rounded from, or any other value itself."""
    return value.meta.get(_EXACT, value)


def _as(dtype: Any, number: Any) -> Any:
    if isinstance(number, ir.Value):
        return op.Cast(exact(number), to=dtype)
    constant = op.Constant(value=ir.tensor(number, dtype=_DOUBLE if _is_float(number) else _INT64))
    return op.Cast(constant, to=dtype)


def _arithmetic(of_integers: Any, of_floats: Any = None) -> Callable[..., Any]:
    def translation(a: Any, b: Any) -> Any:
        if _is_float(a) or _is_float(b):
            return _rounded((of_floats or of_integers)(_as(_DOUBLE, a), _as(_DOUBLE, b)))
        return of_integers(_as(_INT64, a), _as(_INT64, b))

    return translation


def _comparison(compare: Any) -> Callable[..., Any]:
    def translation(a: Any, b: Any) -> Any:
        dtype = _DOUBLE if _is_float(a) or _is_float(b) else _INT64
        return compare(_as(dtype, a), _as(dtype, b))

    return translation


def _to_integer(rounding: Any) -> Callable[..., Any]:
    def translation(a: Any) -> Any:
        return op.Cast(rounding(_as(_DOUBLE, a)), to=_INT64)

    return translation


def _floor_quotient(a: Any, b: Any) -> Any:
    # Mod has the sign of the divisor, as in Python, so the division leaves no rest.
    return op.Div(op.Sub(a, op.Mod(a, b)), b)


def _float_remainder(a: Any, b: Any) -> Any:
    rest = op.Mod(a, b, fmod=1)
    return op.Where(op.Less(op.Mul(op.Sign(rest), b), _as(_DOUBLE, 0)), op.Add(rest, b), rest)


def _float_floor_quotient(a: Any, b: Any) -> Any:
    return op.Round(op.Div(op.Sub(a, _float_remainder(a, b)), b))


def _true_quotient(a: Any, b: Any) -> Any:
    return _rounded(op.Div(_as(_DOUBLE, a), _as(_DOUBLE, b)))


def _negative(a: Any) -> Any:
    return _rounded(op.Neg(_as(_DOUBLE, a))) if _is_float(a) else op.Neg(a)


def _absolute(a: Any) -> Any:
    return _rounded(op.Abs(_as(_DOUBLE, a))) if _is_float(a) else op.Abs(a)


def _to_float(a: Any) -> Any:
    return _rounded(_as(_DOUBLE, a))


def _square_root(a: Any) -> Any:
    return _rounded(op.Sqrt(_as(_DOUBLE, a)))


def _item(tensor: Any) -> Any:
    number = op.Squeeze(op.Reshape(tensor, [1]), [0])
    if _is_float(tensor):
        return _rounded(op.Cast(number, to=_DOUBLE))
    return number if tensor.dtype == ir.DataType.BOOL else op.Cast(number, to=_INT64)


def _scalar_tensor(
    s: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False
) -> Any:
    return _as(_FLOAT if dtype == -1 else dtype, s)


def _antialiased(mode: str) -> Callable[..., Any]:
    """The exporter drops the factors, which place the pixels unless they give whole sizes."""

    def translation(
        x: Any, output_size: Any, align_corners: bool, scales_h: Any = None, scales_w: Any = None
    ) -> Any:
        options = {"mode": mode, "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
        if scales_h is not None and scales_w is not None:
            return op.Resize(x, None, op.Constant(value_floats=[1.0, 1.0, scales_h, scales_w]), **options)
        sizes = [op.Reshape(_as(_INT64, size), [1]) for size in output_size]
        return op.Resize(x, None, None, op.Concat(op.Shape(x, end=2), *sizes, axis=0), **options)

    return translation


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    operator.add: _arithmetic(op.Add),
    operator.sub: _arithmetic(op.Sub),
    operator.mul: _arithmetic(op.Mul),
    operator.pow: _arithmetic(op.Pow),
    operator.mod: _arithmetic(op.Mod, _float_remainder),
    operator.floordiv: _arithmetic(_floor_quotient, _float_floor_quotient),
    operator.truediv: _true_quotient,
    operator.neg: _negative,
    operator.abs: _absolute,
    operator.eq: _comparison(op.Equal),
    operator.ne: _comparison(lambda a, b: op.Not(op.Equal(a, b))),
    operator.lt: _comparison(op.Less),
    operator.le: _comparison(op.LessOrEqual),
    operator.gt: _comparison(op.Greater),
    operator.ge: _comparison(op.GreaterOrEqual),
    math.ceil: _to_integer(op.Ceil),
    math.floor: _to_integer(op.Floor),
    math.trunc: _to_integer(op.Identity),
    round: _to_integer(op.Round),
    torch.sym_max: _arithmetic(op.Max),
    torch.sym_min: _arithmetic(op.Min),
    torch.sym_float: _to_float,
    torch._sym_sqrt: _square_root,
    torch.ops.aten._local_scalar_dense.default: _item,
    torch.ops.aten.item.default: _item,
    torch.ops.aten.scalar_tensor.default: _scalar_tensor,
    torch.ops.aten._upsample_bilinear2d_aa.default: _antialiased("linear"),
    torch.ops.aten._upsample_bicubic2d_aa.default: _antialiased("cubic"),
}
