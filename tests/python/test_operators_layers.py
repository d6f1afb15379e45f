"""Matrices, norms, recurrent networks, attention and quantisation against ONNX Runtime."""

import numpy as np

from onnx_cases import Case, case, constant, floats, in_every_form, integers, reals, weights

X = floats(2, 6, 5)


def positive(*shape):
    return constant(np.abs(floats(*shape, seed=5)) + np.float32(0.3))


MATRICES = [
    *(
        case("MatMul", floats(*left), floats(*right, seed=1))
        for left, right in [
            ((4,), (4,)),
            ((4,), (2, 4, 3)),
            ((2, 3, 4), (4,)),
            ((2, 1, 3, 4), (5, 4, 2)),
            ((3, 0), (0, 2)),
            ((0, 3, 4), (4, 2)),
        ]
    ),
    case("MatMul", integers(-9, 9, 3, 4), integers(-9, 9, 4, 2)),
    case("MatMul", floats(3, 4, dtype=np.float64), floats(4, 2, dtype=np.float64)),
    case(
        "Gemm", floats(4, 3), weights(5, 4), floats(3, 1), transA=1, transB=1, alpha=0.5, beta=-2.0, opset=7
    ),
    case("Gemm", floats(3, 4), weights(4, 5), floats()),
    *(
        case("Einsum", *(floats(*shape, seed=i) for i, shape in enumerate(shapes)), equation=equation)
        for equation, *shapes in [
            ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
            ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
            ("iij,k->ki", (3, 3, 2), (4,)),
            ("ab, bc, cd, a -> d", (2, 3), (3, 4), (4, 5), (2,)),
            ("cab", (2, 3, 4)),
            ("i...j->...", (2, 3, 4)),
            (",ij->ji", (), (2, 3)),
            ("ij,ij->", (2, 3), (2, 3)),
        ]
    ),
    case("Det", floats(2, 3, 5, 5)),
    case("Det", np.array([[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.float32)),
    case("com.microsoft.FusedMatMul", floats(3, 2, 4), floats(2, 5, 4), transBatchA=1, transB=1, alpha=0.5),
    case("DFT", floats(2, 7, 3, 2), constant(5), axis=1, opset=17),
    case("DFT", floats(2, 6, 1), constant(9), onesided=1),
    case("DFT", floats(2, 6, 2), inverse=1),
    case("STFT", floats(2, 40, 1), constant(5), weights(8), constant(8)),
]

NORMS = [
    case("BatchNormalization", X, weights(6), weights(6, seed=2), weights(6, seed=3), positive(6), opset=9),
    case(
        "BatchNormalization",
        X,
        weights(6, 5),
        weights(6, 5),
        weights(6, 5),
        positive(6, 5),
        spatial=0,
        opset=7,
    ),
    case("BatchNormalization", floats(3, 6), weights(6), weights(6), weights(6), positive(6), epsilon=0.1),
    case("InstanceNormalization", X, weights(6), weights(6, seed=2)),
    case("GroupNormalization", floats(2, 6, 3, 2), weights(6), weights(6, seed=2), num_groups=2),
    case("LayerNormalization", X + 10, weights(6, 5), axis=1, outputs=3),
    case("LayerNormalization", (X * 900).astype(np.float16), constant(floats(5, dtype=np.float16))),
    case("RMSNormalization", X, weights(5), opset=23),
    case("SimplifiedLayerNormalization", X, weights(5)),
    *(case("LpNormalization", np.maximum(floats(9, 2), 0), p=p) for p in (1, 2)),
    case("MeanVarianceNormalization", X, axes=[0, 2]),
    case(
        "com.microsoft.SkipLayerNormalization",
        X,
        floats(6, 5),
        weights(5),
        weights(5, seed=2),
        weights(5, seed=3),
    ),
    case("com.microsoft.SkipSimplifiedLayerNormalization", X, X * X, weights(5), epsilon=0.01),
    case(
        "com.microsoft.EmbedLayerNormalization",
        integers(0, 9, 2, 4, dtype=np.int32),
        integers(0, 2, 2, 4, dtype=np.int32),
        weights(9, 5),
        weights(6, 5),
        weights(2, 5),
        weights(5),
        weights(5, seed=2),
        np.array([[1, 1, 1, 0], [1, 1, 0, 0]], np.int32),
        outputs=3,
    ),
    *(case(f"com.microsoft.{name}", X) for name in ("Gelu", "FastGelu", "QuickGelu")),
    *(case(f"com.microsoft.{name}", X, weights(5)) for name in ("BiasGelu", "FastGelu")),
]


def recurrent(op_type, steps=6, lengths=None, peepholes=False, **attributes):
    gates, states = {"RNN": (1, 1), "GRU": (3, 1), "LSTM": (4, 2)}[op_type]
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    inputs = [
        floats(steps, 3, 5),
        weights(directions, gates * 4, 5),
        weights(directions, gates * 4, 4),
        weights(directions, gates * 8),
        None if lengths is None else np.array(lengths, np.int32),
        *(floats(directions, 3, 4, seed=seed) for seed in range(states)),
        *([weights(directions, 12)] if peepholes else []),
    ]
    return case(op_type, *inputs, hidden_size=4, outputs=1 + states, **attributes)


RECURRENT = [
    *(
        recurrent(op, direction=direction, lengths=lengths)
        for op in ("RNN", "GRU", "LSTM")
        for direction, lengths in (("reverse", None), ("bidirectional", [6, 1, 4]))
    ),
    recurrent("GRU", linear_before_reset=1, clip=0.7),
    recurrent("GRU", steps=2, direction="bidirectional", opset=7),
    recurrent("LSTM", steps=1, peepholes=True),
    recurrent("LSTM", input_forget=1, clip=0.7),
    recurrent("LSTM", lengths=[0, 2, 6]),
    recurrent(
        "LSTM",
        direction="bidirectional",
        activations=["HardSigmoid", "LeakyRelu", "Tanh", "Sigmoid", "Softsign", "Relu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]

TOKENS = floats(2, 3, 16)
PROJECTION = (TOKENS, weights(16, 48), weights(48))
SHOWN = np.array([[1, 1, 1, 0, 1], [0, 1, 1, 1, 1]], np.int32)
TABLES = (constant(np.cos(floats(9, 8))), constant(np.sin(floats(9, 8))))


def grouped_attention(length, stored, last_keys, rotary=False, **attributes):
    batch = len(last_keys)
    return case(
        "com.microsoft.GroupQueryAttention",
        *(floats(batch, length, width, seed=i) for i, width in enumerate((64, 32, 32))),
        *(floats(batch, 2, stored, 16, seed=i) for i in range(2)),
        np.array(last_keys, np.int32),
        np.array(max(last_keys) + 1, np.int32),
        *(TABLES if rotary else ()),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=int(rotary),
        outputs=3,
        **attributes,
    )


ATTENTION = [
    case(
        "Attention",
        floats(2, 4, 3, 8),
        floats(2, 2, 5, 8),
        floats(2, 2, 5, 6),
        SHOWN[:1].repeat(3, 0) > 0,
        opset=23,
    ),
    case(
        "Attention",
        TOKENS,
        floats(2, 3, 8),
        floats(2, 3, 8, seed=1),
        None,
        floats(2, 1, 2, 8),
        floats(2, 1, 2, 8, seed=1),
        q_num_heads=2,
        kv_num_heads=1,
        is_causal=1,
        softcap=2.0,
        outputs=3,
        opset=23,
    ),
    case(
        "RotaryEmbedding",
        floats(2, 3, 4, 20),
        *TABLES,
        integers(0, 9, 2, 4),
        rotary_embedding_dim=16,
        interleaved=1,
        opset=23,
    ),
    *(
        case("com.microsoft.Attention", *PROJECTION, mask, num_heads=2)
        for mask in (
            None,
            np.array([2, 3], np.int32),
            np.array([3, 2, 1, 0], np.int32),
            SHOWN[:, :3],
            integers(0, 2, 2, 3, 3, dtype=np.int32) | np.eye(3, dtype=np.int32),
        )
    ),
    case(
        "com.microsoft.Attention",
        *PROJECTION,
        SHOWN,
        floats(2, 2, 2, 2, 8),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        "com.microsoft.Attention",
        *PROJECTION,
        None,
        None,
        floats(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[12, 12, 24],
        scale=0.2,
    ),
    case(
        "com.microsoft.MultiHeadAttention",
        TOKENS,
        floats(2, 5, 16),
        floats(2, 5, 8),
        weights(40),
        SHOWN,
        num_heads=2,
    ),
    case(
        "com.microsoft.MultiHeadAttention",
        TOKENS,
        TOKENS * 2,
        -TOKENS,
        None,
        None,
        None,
        floats(2, 2, 2, 8),
        floats(2, 2, 2, 8, seed=1),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    grouped_attention(4, 0, [3, 3]),
    grouped_attention(1, 5, [5, 5], rotary=True),
    grouped_attention(3, 4, [6], rotary=True, rotary_interleaved=1, local_window_size=3, softcap=1.5),
    case("com.microsoft.RotaryEmbedding", floats(2, 4, 32), integers(0, 9, 2, 4), *TABLES),
    case("com.microsoft.RotaryEmbedding", floats(2, 3, 4, 16), np.array([2]), *TABLES, interleaved=1),
]


def unsigned(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def signed_weights(*shape):
    """Within 7 bits, since ONNX Runtime's AVX2 kernels saturate on larger ones."""
    return constant(integers(-63, 64, *shape, dtype=np.int8))


def scale(value):
    return constant(value, np.float32)


def zero(value, dtype=np.uint8):
    return constant(value, dtype)


# Scales are powers of two, so that no result hangs on the order of roundings.
QUANTIZED = [
    case(
        "QuantizeLinear", np.arange(-300, 300, dtype=np.float32) / 4, scale(0.5), zero(-3, np.int8), opset=10
    ),
    case("QuantizeLinear", X, reals(0.5, 0.25, 2, 1, 2**-8), constant(unsigned(5)), axis=-1),
    case("QuantizeLinear", X, positive(2, 2, 5), constant(unsigned(2, 2, 5)), block_size=4),
    case("DequantizeLinear", unsigned(2, 6, 5), positive(2), constant(unsigned(2)), axis=0),
    case("DequantizeLinear", integers(-9999, 9999, 7, dtype=np.int32), scale(0.01)),
    *(case("DynamicQuantizeLinear", x, outputs=3) for x in (X, np.abs(X), np.zeros(3, np.float32))),
    case("MatMulInteger", unsigned(2, 3, 8), signed_weights(8, 4), zero(7), signed_weights(4)),
    case(
        "ConvInteger",
        unsigned(1, 4, 5, 5),
        constant(unsigned(2, 2, 3, 3)),
        zero(100),
        zero(9),
        pads=[1] * 4,
        group=2,
    ),
    case(
        "QLinearMatMul",
        unsigned(3, 8),
        scale(0.125),
        zero(120),
        signed_weights(8, 2),
        reals(2**-5, 2**-6),
        zero([0, 0], np.int8),
        scale(0.5),
        zero(128),
    ),
    case(
        "QLinearConv",
        unsigned(2, 3, 5, 5),
        scale(0.125),
        zero(120),
        signed_weights(2, 3, 3, 3),
        reals(2**-6, 2**-7),
        zero([0, 0], np.int8),
        scale(0.5),
        zero(128),
        constant([900, -4000], np.int32),
        pads=[1] * 4,
    ),
    case(
        "com.microsoft.QGemm",
        unsigned(3, 8),
        scale(0.125),
        zero(120),
        signed_weights(2, 8),
        scale(2**-5),
        zero(0, np.int8),
        constant([90, -400], np.int32),
        scale(0.5),
        zero(128),
        transB=1,
    ),
    *(
        case(
            f"com.microsoft.QLinear{name}",
            unsigned(3, 8),
            scale(0.25),
            zero(120),
            unsigned(8),
            scale(2**-4),
            zero(100),
            scale(1),
            zero(128),
        )
        for name in ("Add", "Mul")
    ),
    case("com.microsoft.QLinearSigmoid", unsigned(40), scale(2**-5), zero(121), scale(2**-8), zero(0)),
    case(
        "com.microsoft.QLinearLeakyRelu",
        unsigned(40),
        scale(0.5),
        zero(121),
        scale(0.25),
        zero(60),
        alpha=0.25,
    ),
    *(
        Case(
            "com.microsoft.QLinearSoftmax",
            (unsigned(2, 3, 4), scale(2**-6), zero(121), scale(2**-8), zero(0)),
            {"axis": 1, "opset": opset},
        )
        for opset in (11, 13)
    ),
    *(
        case(
            "com.microsoft.QLinearAveragePool",
            unsigned(2, 5, 7, 6),
            scale(0.5),
            zero(120),
            scale(0.25),
            zero(128),
            kernel_shape=[3, 3],
            pads=[1, 0, 1, 1],
            strides=[2, 1],
            **more,
        )
        for more in ({"count_include_pad": 1}, {"count_include_pad": 1, "channels_last": 1})
    ),
    case(
        "com.microsoft.QLinearConcat",
        scale(0.5),
        zero(100),
        unsigned(2, 3),
        scale(0.5),
        zero(100),
        unsigned(2, 5),
        scale(1),
        zero(128),
        axis=-1,
    ),
    case(
        "com.microsoft.QLinearWhere",
        floats(3, 1) > 0,
        unsigned(3, 4),
        scale(0.5),
        zero(100),
        unsigned(4),
        scale(1),
        zero(128),
        scale(0.5),
        zero(90),
    ),
    case(
        "com.microsoft.QLinearGlobalAveragePool",
        unsigned(2, 3, 3, 5),
        scale(0.5),
        zero(120),
        scale(0.25),
        zero(128),
    ),
    case(
        "com.microsoft.MatMulIntegerToFloat",
        unsigned(3, 8),
        signed_weights(8, 4),
        scale(0.01),
        positive(4),
        zero(9),
        None,
        weights(4),
    ),
    case(
        "com.microsoft.DynamicQuantizeMatMul",
        X,
        signed_weights(5, 4),
        scale(0.01),
        zero(3, np.int8),
        weights(4),
    ),
    *(
        case(
            "com.microsoft.MatMulNBits",
            floats(2, 3, 40),
            constant(unsigned(5, 3, 8)),
            positive(5, 3),
            zeros,
            K=40,
            N=5,
            bits=4,
            block_size=16,
        )
        for zeros in (None, constant(unsigned(5, 2)))
    ),
]


@in_every_form(MATRICES)
def test_matrices(case, form, device):
    case.check(form, device)


@in_every_form(NORMS)
def test_norms(case, form, device):
    case.check(form, device)


@in_every_form(RECURRENT)
def test_recurrent_networks(case, form, device):
    case.check(form, device)


@in_every_form(ATTENTION)
def test_attention(case, form, device):
    case.check(form, device)


@in_every_form(QUANTIZED)
def test_quantized(case, form, device):
    case.check(form, device)
