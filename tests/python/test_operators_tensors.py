"""Arithmetic, movement, indexing and reductions against ONNX Runtime, where ONNX's own cases leave gaps."""

import numpy as np
from onnx import TensorProto

from onnx_cases import INT64_MAX, case, constant, floats, in_every_form, integers, ints, reals, weights

X = floats(2, 3, 5)
EMPTY = floats(2, 0, 5)
WHOLE = integers(-9, 9, 2, 3, 5)
DIVISORS = np.array([-4, -1, 2, 3, 7])
SPECIAL = np.array([np.nan, np.inf, -np.inf, -0.0, 0, 1e-40, 100, -100, 0.5, 1.5], np.float32)


ARITHMETIC = [
    case("Add", floats(2, 1, 5), floats(3, 1), opset=7),
    case("Mul", floats(), EMPTY),
    case("Sub", floats(1, 3, 1), floats(0, 1, 1)),
    case("Div", WHOLE, constant(DIVISORS)),
    case("Div", integers(0, 255, 7, dtype=np.uint8), constant(3, np.uint8)),
    case("Mul", integers(0, 255, 7, dtype=np.uint8), constant(77, np.uint8)),
    case("Mod", WHOLE, DIVISORS),
    case("Mod", WHOLE.astype(np.int32), DIVISORS.astype(np.int32), fmod=1),
    case("Pow", X, constant(3, np.int64)),
    case("Pow", WHOLE, constant(2, np.float32)),
    case("Pow", np.abs(X), constant(-0.5, np.float32)),
    case("Sum", X, floats(5), floats(3, 1), opset=8),
    case("Mean", X, floats(5), floats()),
    case("Max", SPECIAL, constant(0, np.float32)),
    case("Where", floats(3, 1) > 0, floats(2, 1, 5), floats()),
    case("Clip", X, min=-0.5, opset=10),
    case("Clip", X, None, constant(0.3, np.float32)),
    case("Clip", X, constant(1, np.float32), constant(-1, np.float32)),
    case("PRelu", X, weights(3, 1), opset=9),
    *(case(op, SPECIAL) for op in ("Sigmoid", "Softplus", "Tanh", "Round", "Sign", "Elu", "IsNaN", "Erf")),
    *(case("Cast", X * 40, to=to) for to in (TensorProto.INT8, TensorProto.BOOL, TensorProto.FLOAT16)),
    case("Cast", WHOLE * 1000, to=TensorProto.UINT8),
    case("BitCast", np.arange(0, 31745, 31, dtype=np.uint16), to=TensorProto.FLOAT16, opset=26),
    case(
        "BitCast",
        np.arange(32768, 64513, 31, dtype=np.uint16).view(np.float16),
        to=TensorProto.INT16,
        opset=26,
    ),
    case("Range", constant(10), constant(-3), constant(-4)),
    case("Range", constant(3), constant(3), constant(1)),
    case("Range", *(constant(value, np.float32) for value in (0.5, 3, 0.75))),
    case("OneHot", integers(-6, 6, 2, 3), constant(4), reals(-1, 2), axis=1),
    case("EyeLike", floats(3, 5), k=-1),
    case("ConstantOfShape", ints(2, 0, 3)),
    case("Shape", X, start=-9, end=-1),
]

MOVEMENT = [
    case("Reshape", X, ints(0, -1)),
    case("Reshape", X, ints(5, 1, 3, 2), opset=7),
    case("Reshape", floats(1, 1), ints()),
    case("Reshape", EMPTY, ints(0, 0, 7)),
    case("Reshape", EMPTY, ints(0, 4), allowzero=1),
    case("Reshape", EMPTY, ints(-1, 5)),
    *(case("Flatten", X, axis=axis) for axis in (0, -1, 3)),
    case("Squeeze", floats(1, 3, 1), axes=[-1], opset=11),
    case("Squeeze", floats(1, 3, 1)),
    case("Unsqueeze", X, axes=[4, 0], opset=7),
    case("Transpose", EMPTY),
    case("Expand", floats(3, 1), ints(2, 1, 4)),
    case("Expand", floats(3, 1), ints(1)),
    case("Expand", floats(1, 1), ints(0, 2)),
    case("Tile", X, ints(2, 1, 3)),
    case("Tile", X, ints(1, 0, 2)),
    case("Concat", X, EMPTY, X * 2, axis=1),
    case("Concat", *(floats(2, 1 + i % 3, seed=i) for i in range(40)), axis=-1, forms=("fixed", "folded")),
    case("Split", X, split=[1, 0, 4], axis=2, outputs=3, opset=11),
    case("Split", floats(6, 2), outputs=3, opset=13),
    case("Split", X, axis=-1, num_outputs=3, outputs=3),
    case("Slice", X, starts=[1, -4], ends=[9, -1], axes=[0, 2], opset=9),
    *(
        case("Slice", floats(2, 7), ints(start), ints(end), ints(1), ints(step))
        for start, end, step in [
            (0, INT64_MAX, 2),
            (9, 12, 1),
            (-20, 3, 1),
            (5, 2, 1),
            (-3, 2**31 - 1, 1),
            (2, -2, 3),
            (-1, -INT64_MAX, -1),
            (INT64_MAX, -INT64_MAX - 1, -3),
            (5, 1, -2),
            (1, 5, -1),
            (-20, -30, -1),
            (3, -8, -1),
            (1, 6, INT64_MAX),
        ]
    ),
    case("Slice", EMPTY, ints(-1), ints(-INT64_MAX), ints(1), ints(-1)),
    case("Pad", X, pads=[0, 1, 2, 0, 0, 3], value=1.5, opset=7),
    case("Pad", X, ints(0, -1, 2, 1, 0, -3)),
    case("Pad", EMPTY, ints(0, 1, 0, 0, 1, 0), constant(2, np.float32)),
    *(case("Pad", X, ints(2, 1, 3, 2), None, ints(-1, 1), mode=mode) for mode in ("reflect", "edge", "wrap")),
    *(case("Pad", X, ints(0, 0, -1, 0, 0, 2), mode=mode) for mode in ("reflect", "edge")),
    case("CenterCropPad", floats(7, 4, 3), ints(4, 7), axes=[0, 1]),
    *(case("DepthToSpace", floats(2, 18, 2, 3), blocksize=3, mode=mode) for mode in ("DCR", "CRD")),
    case("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2),
    case("Trilu", X, constant(-1), upper=0),
]

INDEXING = [
    case("Gather", X, integers(-5, 5, 2, 2, dtype=np.int32), axis=-1),
    case("Gather", X, constant(-1), axis=1),
    case("Gather", X, integers(0, 3, 0), axis=1),
    case("GatherElements", X, integers(-3, 3, 1, 7, 4), axis=1),
    case("GatherND", X, constant(integers(-3, 3, 2, 4, 1)), batch_dims=1),
    case("GatherND", X, constant([[1, -1], [0, 2]])),
    case("Scatter", X, constant([[[2, 0]]]), floats(1, 1, 2), axis=1, opset=9),
    *(
        case("ScatterElements", X, integers(-5, 5, 2, 2, 9), floats(2, 2, 9), axis=2, reduction=reduction)
        for reduction in ("add", "mul", "max", "min")
    ),
    case("ScatterElements", WHOLE, integers(0, 2, 4, 3, 5), integers(0, 9, 4, 3, 5), reduction="add"),
    case("ScatterND", X, constant([[1, -1], [0, 1]]), floats(2, 5)),
    case("ScatterND", X, constant(np.zeros((0, 2), np.int64)), floats(0, 5)),
    case("ReverseSequence", X, np.array([3, 1]), batch_axis=0, time_axis=1),
    case("TopK", WHOLE, ints(3), outputs=2),
    case("TopK", X, k=2, axis=1, outputs=2, opset=9),
    case("TopK", floats(3, 700), ints(9), largest=0, outputs=2),
    case("TopK", X, ints(0), outputs=2),
    *(case("NonZero", x) for x in (X > 0, np.zeros((2, 3), np.float32), EMPTY, integers(0, 2, 3000))),
    case("Compress", X, np.array([False, True, True]), axis=2),
    case("Compress", X, np.zeros(4, bool)),
    *(case("Unique", WHOLE, sorted=order, outputs=4) for order in (0, 1)),
    *(case("Unique", integers(0, 2, 2, 12, 3), axis=1, sorted=order, outputs=4) for order in (0, 1)),
]

REDUCTIONS = [
    *(
        case(f"Reduce{name}", np.abs(X), axes=[0, -1], keepdims=0, opset=11)
        for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
    ),
    *(
        case(f"Reduce{name}", WHOLE.astype(np.int32), ints(1))
        for name in ("Sum", "Mean", "Min", "Prod", "L1")
    ),
    *(case(f"Reduce{name}", EMPTY, ints(1)) for name in ("Sum", "Prod", "Max")),
    case("ReduceSum", EMPTY, ints(2)),
    case("ReduceSum", floats()),
    case("ReduceLogSumExp", X * 300, ints(2)),
    case("ArgMax", WHOLE.astype(np.int32), axis=-1, keepdims=0, select_last_index=1),
    case("ArgMin", WHOLE.astype(np.float32), axis=1, opset=7),
    case("CumSum", X, constant(1), exclusive=1, reverse=1),
    case("CumSum", integers(0, 5, 2, 3000), constant(-1)),
    *(
        case(op, X * 50, axis=1, opset=opset)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (11, 13)
    ),
    case("Softmax", EMPTY),
    case("Softmax", X.astype(np.float16)),
]


@in_every_form(ARITHMETIC)
def test_arithmetic(case, form, device):
    case.check(form, device)


@in_every_form(MOVEMENT)
def test_movement(case, form, device):
    case.check(form, device)


@in_every_form(INDEXING)
def test_indexing(case, form, device):
    case.check(form, device)


@in_every_form(REDUCTIONS)
def test_reductions(case, form, device):
    case.check(form, device)
