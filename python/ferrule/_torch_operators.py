"""Operators that PyTorch's ONNX exporter translates wrongly, in terms of those that it translates rightly.

A correction takes its operator's own parameters, and returns NotImplemented for a call that needs none.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.nn import functional

from ferrule._torch_refusals import Refusal, arguments_of, operator_calls
from ferrule._torch_sizes import is_symbolic

aten = torch.ops.aten
_NARROW_FLOATS = (torch.float16, torch.bfloat16)
_corrections: dict[Any, Callable[..., Any]] = {}
# PyTorch's own decompositions of these are right.
_DECOMPOSED = (aten.cross_entropy_loss.default,)


def _corrects(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The correction gets the operator before its arguments."""

    def register(correction: Callable[..., Any]) -> Callable[..., Any]:
        _corrections.update({operator: functools.partial(correction, operator) for operator in operators})
        return correction

    return register


def with_corrections(decompositions: Any) -> dict[Any, Callable[..., Any]]:
    """The exporter's table of decompositions, with ours."""
    own = torch.export.default_decompositions()
    table = dict(decompositions) | {operator: own[operator] for operator in _DECOMPOSED}
    for operator, correction in _corrections.items():
        table[operator] = functools.partial(_first_answer, correction, table.get(operator))
    return table


def _first_answer(correction: Any, decomposition: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = correction(*args, **kwargs)
    return decomposition(*args, **kwargs) if result is NotImplemented and decomposition else result


def _wide(x: Any) -> Any:
    """In the type in which PyTorch computes a function of reals."""
    return x if x.dtype == torch.float64 else x.float()


def _real_type(x: Any, other: Any = 1.0) -> Any:
    dtype = torch.result_type(x, other)
    return dtype if dtype.is_floating_point else torch.get_default_dtype()


@_corrects(aten.scaled_dot_product_attention.default)
def _attention(
    _: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """A row that is all masked gives zeros. This is the form of that which an engine fuses."""
    if attn_mask is None and query.dim() == key.dim() == value.dim() == 4 and (scale is None or scale >= 0):
        return NotImplemented
    if enable_gqa:
        key, value = (_with_heads(each, query.shape[-3]) for each in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    # Scaling both sides keeps 16-bit scores in range.
    root = abs(scale) ** 0.5
    scores = (query * (root if scale >= 0 else -root)) @ (key.transpose(-2, -1) * root)
    ahead = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else None
    for mask in (attn_mask, ahead):
        if mask is not None:
            zero = scores.new_zeros(())
            scores = scores + (torch.where(mask, zero, -math.inf) if mask.dtype == torch.bool else mask)
    weights = scores.softmax(-1)
    if attn_mask is not None:
        weights = torch.where(weights.isnan(), 0.0, weights)
    return weights.to(value.dtype) @ value


def _with_heads(x: Any, heads: int) -> Any:
    *batch, own_heads, length, width = x.shape
    if own_heads == heads:
        return x
    repeated = x.unsqueeze(-3).expand(*batch, own_heads, heads // own_heads, length, width)
    return repeated.reshape(*batch, heads, length, width)


def _squeeze_axes(x: Any, axes: Any) -> list[int]:
    axes = range(x.dim()) if axes is None else [axes] if isinstance(axes, int) else axes
    return sorted(axis % x.dim() for axis in axes) if x.dim() else []


@_corrects(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _squeeze(_: Any, x: Any, dim: Any = None) -> Any:
    """ONNX's fails on an axis that is not 1."""
    axes = _squeeze_axes(x, dim)
    ones = [axis for axis in axes if not is_symbolic(x.shape[axis]) and x.shape[axis] == 1]
    if (ones and ones == axes) or any(free_unbacked_symbols(x.shape[axis]) for axis in axes):
        return NotImplemented
    return x.view([size for axis, size in enumerate(x.shape) if axis not in ones])


def squeezed_open_sizes(traced: Any) -> list[Any]:
    """The trace keeps these axes, so it does not hold where one of them is 1."""
    sizes = []
    for node in operator_calls(traced.graph_module):
        if node.target.overloadpacket in (aten.squeeze, aten.squeeze_):
            x = node.args[0].meta["val"]
            sizes += [x.shape[axis] for axis in _squeeze_axes(x, arguments_of(node).get("dim"))]
    return list(filter(is_symbolic, sizes))


@_corrects(aten.as_strided.default, aten.as_strided_scatter.default)
def _as_strided(_: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """The exporter counts in the tensor's elements, and PyTorch in its memory."""
    if not x.is_contiguous() or x.storage_offset() != 0:
        raise Refusal("as_strided needs a tensor that is contiguous from the start of its memory")
    return NotImplemented


@_corrects(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average_pool(
    operator: Any,
    x: Any,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is None:
        return NotImplemented
    if ceil_mode:
        raise Refusal(f"{operator} cannot be compiled with both divisor_override and ceil_mode")
    rank = 2 if operator is aten.avg_pool2d.default else 3
    window = kernel_size[0] ** rank if len(kernel_size) == 1 else math.prod(kernel_size)
    return operator(x, kernel_size, stride, padding) * (window / divisor_override)


def _resized(x: Any, output_size: Any, scale_factors: Any) -> list[tuple[Any, Any, Any]]:
    """For each axis of the image: its size, its new size, and the factor if one is given."""
    if scale_factors is None:
        return [(old, new, None) for old, new in zip(x.shape[2:], output_size, strict=True)]
    pairs = zip(x.shape[2:], scale_factors, strict=True)
    return [(old, torch.sym_int(old * factor), factor) for old, factor in pairs]


def _refuse_shortcuts(axes: Sequence[tuple[Any, Any, Any]], *multiples: int) -> None:
    """Some of PyTorch's kernels ignore the factor where a size comes out as one of these multiples."""
    for old, new, factor in axes:
        for multiple in multiples:
            if (
                factor is not None
                and multiple < factor < multiple + 0.5
                and old > 1
                and new == multiple * old
            ):
                raise Refusal(
                    f"PyTorch's kernels disagree on a scale_factor of {factor} that makes a size of {old} "
                    f"into {new}: give interpolate the size, or recompute_scale_factor=True"
                )


@_corrects(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def _nearest(_: Any, x: Any, output_size: Any, scale_factors: Any) -> Any:
    """PyTorch finds each pixel by a product in float32, which may fall just short of ONNX's quotient."""
    axes = _resized(x, output_size, scale_factors)
    _refuse_shortcuts(axes, 1, 2)
    if all(_is_power_of_two(*each) for each in axes):
        return NotImplemented
    number = functools.partial(torch.scalar_tensor, dtype=torch.float64, device=x.device)
    for axis, (old, new, factor) in enumerate(axes, 2):
        step = (number(old) / number(new) if factor is None else number(1 / factor)).float()
        sources = (torch.arange(new, device=x.device).float() * step).long()
        x = x.index_select(axis, sources.clamp(max=old - 1))
    return x


def _is_power_of_two(old: Any, new: Any, factor: float | None) -> bool:
    if factor is not None:
        return math.frexp(factor)[0] == 0.5
    return any(
        statically_known_true(new == old * 2**n) or statically_known_true(old == new * 2**n) for n in range(6)
    )


_ANTIALIASED = (aten._upsample_bilinear2d_aa.vec, aten._upsample_bicubic2d_aa.vec)


@_corrects(
    aten.upsample_linear1d.vec,
    aten.upsample_bilinear2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.upsample_bicubic2d.vec,
    *_ANTIALIASED,
)
def _interpolate(operator: Any, x: Any, output_size: Any, align_corners: bool, scale_factors: Any) -> Any:
    if align_corners and operator in _ANTIALIASED:
        raise Refusal("ONNX has no antialias with align_corners that is like PyTorch's")
    axes = _resized(x, output_size, scale_factors)
    if not align_corners:
        _refuse_shortcuts(axes, 1)
    if x.dtype != torch.uint8 or len(axes) != 2:
        return NotImplemented
    if any(factor == 1 or statically_known_true(old == new) for old, new, factor in axes):
        return NotImplemented
    # PyTorch rounds and clamps to bytes after the width, and again after the height.
    (height, new_height, _), (_, new_width, _) = axes
    if scale_factors is None:
        x = operator(x, [height, new_width], align_corners, None)
        return operator(x, [new_height, new_width], align_corners, None)
    x = operator(x, None, align_corners, [1.0, scale_factors[1]])
    return operator(x, None, align_corners, [scale_factors[0], 1.0])


@_corrects(aten.scatter_reduce.two)
def _scatter_reduce(
    operator: Any, x: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce in ("amax", "amin") and not include_self:
        # The exporter starts from the largest finite number, which hides an infinity.
        return operator(x.scatter(dim, index, src), dim, index, src, reduce)
    if reduce != "mean":
        return NotImplemented
    totals = operator(x, dim, index, src, "sum", include_self=include_self)
    counts = torch.full_like(x, int(include_self), dtype=torch.int32)
    counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int32)).clamp(min=1)
    return (totals / counts if x.is_floating_point() else totals // counts).to(x.dtype)


@_corrects(aten.lstm.input)
def _lstm(_: Any, x: Any, state: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    if state[0].shape[-1] != state[1].shape[-1]:
        raise Refusal("ONNX has no LSTM with proj_size")
    return NotImplemented


@_corrects(aten.log_sigmoid.default)
def _log_sigmoid(_: Any, x: Any) -> Any:
    return -functional.softplus(-x, threshold=40)


@_corrects(aten.expm1.default)
def _expm1(_: Any, x: Any) -> Any:
    wide = _wide(x)
    half_way = (wide / 2).tanh()
    return torch.where(wide.abs() < 0.5, 2 * half_way / (1 - half_way), wide.exp() - 1).to(_real_type(x))


@_corrects(aten.log1p.default)
def _log1p(_: Any, x: Any) -> Any:
    wide = _wide(x)
    return torch.where(wide.abs() < 0.5, 2 * (wide / (2 + wide)).atanh(), (1 + wide).log()).to(_real_type(x))


@_corrects(aten.logaddexp.default, aten.logaddexp2.default)
def _log_of_sum(operator: Any, a: Any, b: Any) -> Any:
    """The exporter's powers overflow."""
    log_of_base = 1.0 if operator is aten.logaddexp.default else math.log(2)
    dtype = _real_type(a, b)
    a, b = _wide(a), _wide(b)
    gap = torch.where(a == b, 0.0, (a - b).abs())
    return (torch.maximum(a, b) + (gap * -log_of_base).exp().log1p() / log_of_base).to(dtype)


@_corrects(aten.logcumsumexp.default)
def _running_log_of_sum(*_: Any, **__: Any) -> Any:
    raise Refusal("PyTorch's ONNX exporter makes logcumsumexp underflow")


@_corrects(aten.logit.default)
def _logit(_: Any, x: Any, eps: float | None = None) -> Any:
    if eps is not None and eps > 0.5:
        raise Refusal(f"logit cannot be compiled with an eps of {eps}, which is over 0.5")
    # The exporter's own clamp loses a NaN.
    return (
        NotImplemented if eps is None or eps < 0 else _wide(x).clamp(eps, 1 - eps).logit().to(_real_type(x))
    )


@_corrects(aten.sign.default)
def _sign(_: Any, x: Any) -> Any:
    """That of a NaN is 0."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


@_corrects(aten.heaviside.default)
def _heaviside(_: Any, x: Any, values: Any) -> Any:
    """That of a NaN is 0."""
    return torch.where(x == 0, values, (x > 0).to(x.dtype))


@_corrects(aten.signbit.default)
def _sign_bit(_: Any, x: Any) -> Any:
    """Only its reciprocal tells -0.0 from 0.0."""
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else NotImplemented


@_corrects(aten.angle.default)
def _angle(_: Any, x: Any) -> Any:
    """The exporter rounds pi to an integer's type."""
    if x.is_complex():
        return NotImplemented
    x = x.to(_real_type(x))
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


@_corrects(aten.linspace.Tensor_Tensor, aten.linspace.Tensor_Scalar, aten.linspace.Scalar_Tensor)
def _linspace(_: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if dtype is not None and not dtype.is_floating_point:
        raise Refusal("PyTorch's ONNX exporter rounds a linspace of integers wrongly if an end is a tensor")
    return NotImplemented


@_corrects(aten.atan2.default)
def _atan2(_: Any, y: Any, x: Any) -> Any:
    dtype = _real_type(y, x)
    y, x = _wide(y.to(dtype)), _wide(x.to(dtype))
    # Two zeros or two infinities have no quotient.
    slope = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), y.abs() / x.abs())
    angle = torch.where(x.signbit(), math.pi - slope.atan(), slope.atan())
    return torch.where(y.signbit(), -angle, angle).to(dtype)


def _operands(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """As tensors of the type that PyTorch computes in, and then the result's type."""
    dtype = torch.result_type(a, b)
    inner = torch.float32 if dtype in _NARROW_FLOATS else dtype
    device = next(each.device for each in (a, b) if isinstance(each, torch.Tensor))
    a, b = (
        each.to(inner)
        if isinstance(each, torch.Tensor)
        else torch.scalar_tensor(each, dtype=inner, device=device)
        for each in (a, b)
    )
    return a, b, dtype


def _float_remainder(a: Any, b: Any) -> Any:
    rest = a.fmod(b)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@_corrects(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(_: Any, a: Any, b: Any) -> Any:
    """The exporter goes by way of a rounded quotient."""
    if not torch.result_type(a, b).is_floating_point:
        return NotImplemented
    a, b, dtype = _operands(a, b)
    return _float_remainder(a, b).to(dtype)


@_corrects(aten.floor_divide.default)
def _floor_divide(_: Any, a: Any, b: Any) -> Any:
    """1.0 // 0.1 is 9, though their rounded quotient is 10."""
    if not torch.result_type(a, b).is_floating_point:
        return NotImplemented
    a, b, dtype = _operands(a, b)
    rest = a.fmod(b)
    quotient = ((a - rest) / b).round() - ((rest != 0) & ((rest < 0) != (b < 0))).to(a.dtype)
    return torch.where(b == 0, a / b, quotient).to(dtype)


@_corrects(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _rounded_quotient(_: Any, a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    """The exporter divides integers in float32."""
    if rounding_mode is None:
        return aten.div.Tensor(a, b)
    if rounding_mode == "trunc" and torch.result_type(a, b).is_floating_point:
        return NotImplemented
    a, b, dtype = _operands(a, b)
    return torch.floor_divide(a if rounding_mode == "floor" else a - a.fmod(b), b).to(dtype)


@_corrects(aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar)
def _scale(operator: Any, x: Any, factor: Any) -> Any:
    """The exporter rounds a number to the tensor's type, whose range it may not be in."""
    if not isinstance(x, torch.Tensor) or x.dtype != torch.float16 or type(factor) not in (int, float):
        return NotImplemented
    limits = torch.finfo(x.dtype)
    if factor == 0 or limits.smallest_normal <= abs(factor) <= limits.max:
        return NotImplemented
    return operator(x.float(), factor).to(x.dtype)


@_corrects(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(_: Any, *bounds: Any, dtype: Any = None, device: Any = None, **__: Any) -> Any:
    """The exporter counts the steps in the result's type."""
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_fixed = all(isinstance(bound, int | float) for bound in bounds)
    if not is_fixed or (all(isinstance(bound, int) for bound in bounds) and dtype not in _NARROW_FLOATS):
        return NotImplemented
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    steps = torch.arange(math.ceil((end - start) / step), device=device)
    return (steps.double() * step + start).to(dtype or torch.get_default_dtype())


@_corrects(aten.full.default)
def _full(
    _: Any, size: Sequence[Any], value: Any, *, dtype: Any = None, device: Any = None, **__: Any
) -> Any:
    """The exporter rounds the value to float32."""
    if dtype != torch.float64:
        return NotImplemented
    return torch.scalar_tensor(value, dtype=dtype, device=device).expand(size).clone()


@_corrects(aten.addmm.default, aten.addmv.default, aten.addbmm.default, aten.baddbmm.default)
def _add_product(operator: Any, addend: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """A `beta` of 0 ignores a NaN too."""
    return operator(torch.zeros_like(addend), a, b, alpha=alpha) if beta == 0 else NotImplemented


@_corrects(aten.linalg_vector_norm.default)
def _vector_norm(
    operator: Any, x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, **kw: Any
) -> Any:
    if dim is not None or not keepdim:
        return NotImplemented
    return operator(x, order, **kw).view([1] * x.dim())


@_corrects(
    aten.sum.default,
    aten.sum.dim_IntList,
    aten.prod.default,
    aten.prod.dim_int,
    aten.cumsum.default,
    aten.cumprod.default,
)
def _accumulate(operator: Any, x: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """The exporter leaves a 16-bit result in float32."""
    dtype = dtype or x.dtype
    if dtype not in _NARROW_FLOATS:
        return NotImplemented
    return operator(x.to(dtype).float(), *args, **kwargs).to(dtype)


@_corrects(aten.amax.default, aten.amin.default)
def _extreme(operator: Any, x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    """The exporter needs the axes."""
    if not dim and x.dim():
        return operator(x, list(range(x.dim())), keepdim)
    return NotImplemented
