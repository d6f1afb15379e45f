"""Dynamo records the fused operators that nn.MultiheadAttention and its kin take in eager inference.

ONNX has neither, so they are spelt out here, with the operators' own parameters.
"""

from typing import Any

import torch
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.nn import functional

_PADDING_MASK = 1


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """A fast path is only taken where query, key and value are one tensor."""
    queries, keys, values = (
        functional.linear(query, qkv_weight, qkv_bias).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    )
    scores = queries @ keys.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    weights = scores.softmax(3)
    result = functional.linear((weights @ values).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    uses_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Any,
    first_shift: Any,
    second_scale: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    def attend(x: Any) -> Any:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


class PlainInterpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is tag_activation_checkpoint:
            # Without gradients, a checkpoint is a plain call.
            return PlainInterpreter(args[0]).run(*args[1:])
        spelt = {
            torch._native_multi_head_attention: _attention,
            torch._transformer_encoder_layer_fwd: _encoder_layer,
        }
        return super().call_function(spelt.get(target, target), args, kwargs)
