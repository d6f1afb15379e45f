"""Operators that PyTorch's ONNX exporter alone gets wrong, against eager PyTorch."""

# ruff: noqa: F401, F811
import json
import math

import pytest

import ferrule
from test_torch import (
    STRICT,
    Dim,
    assert_same,
    inference,
    module_of,
    nn,
    normal,
    pytestmark,
    torch,
)

functional = nn.functional
attention = functional.scaled_dot_product_attention
interpolate = functional.interpolate


def check(function, *inputs, rtol=1e-5, atol=1e-6):
    """A function may give many results, since each export takes seconds."""
    module = module_of(lambda self, inputs: function(*inputs), inputs[0].device)
    got = ferrule.torch.compile(module, (inputs,), **STRICT)(inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=rtol, atol=atol, equal_nan=True)


def test_arithmetic_on_open_sizes_is_pythons(device):
    def forward(self, x):
        n = x.shape[0]
        integers = [-(-n // 4), (n - 7) // 2, n // -3, (n - 7) % 3, n % -4, math.ceil(n * 1.1)]
        return [x.new_zeros(-(-n // 4)), x[0] + (n - 7) // 2, x[0].double() * (n / 3), n * 0.1, *integers]

    module = module_of(forward, device)
    fast = ferrule.torch.compile(module, torch.ones(5, device=device), dynamic_shapes=({0: Dim.AUTO},))
    for size in (5, 6, 8, 9, 50, 90):
        x = torch.ones(size, device=device)
        torch.testing.assert_close(fast(x), module(x), rtol=0, atol=0)


def test_the_backend_returns_a_float_with_all_its_digits(normal):
    fast = torch.compile(lambda x, a: (x * a, a * 2), backend="ferrule", options=STRICT)
    assert [fast(normal(2), a)[1] for a in (0.1, 0.2, 0.3)] == [0.2, 0.4, 0.6]


def test_attention_gives_zeros_for_a_row_that_is_all_masked(normal):
    def function(q, k, v, keep):
        bias = torch.where(keep, 0.5, -math.inf)
        return [
            attention(q, k, v, keep),
            attention(q, k, v, bias, scale=-0.5),
            attention(q, k[:, :2], v[:, :2], keep, enable_gqa=True),
            attention(q[0], k[0], v[0], is_causal=True),
        ]

    keep = normal(3, 5) > -0.5
    keep[0] = False
    check(function, normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 8), keep, atol=1e-5)


@pytest.mark.parametrize("mask_type", [torch.bool, torch.float32, torch.float16])
def test_masked_attention_is_fused(cli, normal, device, tmp_path, mask_type):
    dtype = torch.float16 if mask_type == torch.float16 else torch.float32
    inputs = (*(normal(2, 2, 64, 32).to(dtype) for _ in "qkv"), normal(64, 64).to(mask_type))

    module = module_of(lambda self, q, k, v, mask: attention(q, k, v, mask), device)
    fast = ferrule.torch.compile(module, inputs, target="sm_90", precision="fp16", effort=0)
    fast.engine.save(tmp_path / "m.engine")
    steps = json.loads(cli("inspect", tmp_path / "m.engine", "--json", "-").stdout)["steps"]
    assert [step["kind"] for step in steps].count("attention") == 1


def test_functions_are_right_at_their_edges(device):
    def function(x):
        y = x[:, None]
        return [functional.logsigmoid(x), x.expm1(), x.log1p(), torch.atan2(y, x)]

    edges = [-math.inf, -100, -1, -0.3, -1e-10, -0.0, 0.0, 1e-10, 0.3, 1, 30, math.inf, math.nan]
    x = torch.tensor(edges, device=device)
    # Only a number below the normal range may be inexact.
    check(function, x, atol=1e-37)
    check(lambda x: [x[:, None].logaddexp(x), x[:, None].logaddexp2(x)], x * 100)
    check(lambda x: [x.sign(), x.signbit()[:-1], x.heaviside(x + 2), x.logit(0.2)], x)


def test_quotients_and_remainders_are_exact(device):
    def function(a, b):
        quotients = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
        return [*quotients, a // b, a % b, a // 3, a % -3, 7 % b]

    for a, b in (
        ([2**40 + 1, -(2**25) - 1, 7, -6], [1, 2, -2, 3]),
        ([1.0, -1e6, 5.5, -6.0], [0.1, 0.7, -2, 3]),
    ):
        check(function, torch.tensor(a, device=device), torch.tensor(b, device=device), rtol=0, atol=0)


def test_arguments_are_not_ignored(normal, device):
    def function(images, scores, labels):
        index = labels[:, None].expand(4, 6)
        return [
            functional.avg_pool2d(images, 3, 2, 1, count_include_pad=False, divisor_override=2),
            functional.avg_pool3d(images, (1, 2, 3), divisor_override=5),
            functional.batch_norm(images, None, None, training=True),
            functional.cross_entropy(scores, labels, label_smoothing=0.2),
            functional.cross_entropy(scores, scores.softmax(1)),
            scores.scatter_reduce(0, index, scores * 2, "mean"),
            scores.scatter_reduce(0, index, scores * 2, "mean", include_self=False),
            scores.scatter_reduce(0, index, scores - math.inf, "amax", include_self=False),
            index.scatter_reduce(0, index, -index - 1, "mean"),
            torch.addmm(scores[:, :4] * math.nan, scores, scores.t(), beta=0),
            torch.linalg.vector_norm(scores, keepdim=True),
            torch.arange(0.1, 1.1, device=device),
            (labels - 1).angle(),
            scores.amax(),
            scores.squeeze(0),
            scores[None, :, None].squeeze((0, 1)),
        ]

    check(function, normal(2, 4, 6, 6), normal(4, 6), torch.tensor([0, 2, 2, 1], device=device), atol=1e-5)


def test_interpolation_takes_the_pixels_that_pytorch_takes(normal):
    def function(x):
        return [
            interpolate(x, size=(224, 22)),
            interpolate(x, scale_factor=(0.3, 1.2)),
            interpolate(x[0], scale_factor=0.6),
            interpolate(x[None], size=(2, 224, 44)),
            interpolate(x, scale_factor=(2, 0.5)),
            interpolate(x[:, :, :9], scale_factor=0.7, mode="bilinear", antialias=True),
            interpolate(x[:, :, :9], scale_factor=(1.7, 0.45), mode="bicubic", antialias=True),
            interpolate(x[:, :, :9], size=(4, 5), mode="bicubic", antialias=True),
        ]

    check(function, normal(1, 2, 480, 26), atol=1e-4)


def test_interpolation_follows_open_sizes(normal, device):
    def forward(self, x):
        smooth = interpolate(x, size=(x.shape[2] + 1, 2), mode="bilinear", antialias=True)
        return interpolate(x, size=(46, 3)), interpolate(x, scale_factor=(1.2, 1)), smooth

    module = module_of(forward, device)
    fast = ferrule.torch.compile(module, normal(1, 1, 9, 3), dynamic_shapes=({2: Dim.AUTO},), **STRICT)
    for height in (14, 28):
        assert_same(fast(x := normal(1, 1, height, 3)), module(x))
    with pytest.raises(ferrule.Error, match="the trace assumed"):
        fast(normal(1, 1, 4, 3))


def test_bytes_are_clamped_between_the_passes_of_an_interpolation():
    """On the CPU, where alone PyTorch has it."""

    def function(x):
        return [
            interpolate(x, size=(14, 15), mode="bicubic", antialias=True),
            interpolate(x, scale_factor=1.7, mode="bicubic"),
        ]

    check(function, torch.randint(0, 2, (1, 3, 9, 11), dtype=torch.uint8) * 255, rtol=0, atol=1)


def test_an_open_axis_that_squeeze_would_drop_is_refused(normal, device):
    module = module_of(lambda self, x: x.squeeze(0) + 1, device)
    fast = ferrule.torch.compile(module, normal(5, 4), dynamic_shapes=({0: Dim.AUTO},), **STRICT)
    assert_same(fast(x := normal(3, 4)), x + 1)
    with pytest.raises(ferrule.Error, match="squeeze would drop"):
        fast(normal(1, 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_results_keep_their_16_bit_type(normal, dtype):
    def function(x):
        mean = x.sum(1) / 4
        return [mean @ x[0].t(), x.sum(), x.cumsum(0), x.prod(2), x.amax(1), x.var(1), x.std(), x / 1e5 * 1e5]

    check(function, normal(2, 4, 3).to(dtype), rtol=2e-2, atol=1e-2)


def test_float64_keeps_the_digits_of_numbers(normal):
    def function(x):
        return [x * 0.1, torch.full((2,), 0.1, dtype=x.dtype, device=x.device), torch.where(x > 0, x, 0.1)]

    check(function, normal(4).double(), rtol=0, atol=0)


def test_a_mistranslation_that_changes_a_shape_or_type_is_refused(normal, device, monkeypatch):
    from onnxscript import opset18

    from ferrule import _torch_numbers, _torch_operators

    def shortened(x):
        return opset18.Slice(x, [0], [4])

    monkeypatch.setitem(_torch_numbers.TRANSLATIONS, torch.ops.aten.sin.default, shortened)
    monkeypatch.setitem(_torch_operators._corrections, torch.ops.aten.cos.default, lambda x: x.double())
    sine, cosine = module_of(lambda self, x: x.sin(), device), module_of(lambda self, x: x.cos(), device)
    with pytest.raises(ferrule.Error, match=r"the shape \(4,\), but it is \(5,\)"):
        ferrule.torch.compile(sine, normal(5), **STRICT)
    fast = ferrule.torch.compile(sine, normal(3), dynamic_shapes=({0: Dim.AUTO},), **STRICT)
    with pytest.raises(ferrule.Error, match=r"the shape \(4,\), but it is \(6,\)"):
        fast(normal(6))
    with pytest.raises(ferrule.Error, match="float64"):
        ferrule.torch.compile(cosine, normal(3), **STRICT)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + torch.randn_like(x), "randn_like.* draws random numbers"),
        (lambda x: torch.multinomial(x[0, 0].abs(), 1), "multinomial.* draws random numbers"),
        (lambda x: functional.dropout(x, 0.5), "draws random numbers.*call eval"),
        (lambda x: attention(x, x, x, dropout_p=0.5), "draws random numbers"),
        (lambda x: functional.avg_pool2d(x, 3, ceil_mode=True, divisor_override=2), "divisor_override"),
        (lambda x: interpolate(x, scale_factor=2.1), "disagree on a scale_factor"),
        (lambda x: interpolate(x, scale_factor=(1.1, 2), mode="bilinear"), "disagree on a scale_factor"),
        (lambda x: interpolate(x, 3, mode="bilinear", antialias=True, align_corners=True), "antialias"),
        (lambda x: x.logcumsumexp(1), "logcumsumexp"),
        (lambda x: torch.linspace(x.amax(), 9, 5, dtype=torch.int64, device=x.device), "linspace"),
        (lambda x: x.logit(0.6), "over 0.5"),
        (lambda x: torch.fft.rfft(x) * 2, "is complex"),
        (lambda x: torch.linalg.eigvalsh(x) * 2, "eigh"),
    ],
)
def test_what_is_refused_ahead_of_time_the_backend_leaves_to_pytorch(normal, device, function, message):
    def twice(function):
        torch.manual_seed(1)
        return [function(x), function(x)]

    x = normal(1, 2, 4, 4)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.torch.compile(module_of(lambda self, x: function(x), device), x, **STRICT)
    with pytest.warns(UserWarning, match=f"(?s){message}.*PyTorch runs it"):
        got = twice(torch.compile(function, backend="ferrule", options=STRICT))
    assert_same(got, twice(function))


def test_dropout_that_is_off_and_unused_random_numbers_are_compiled(normal):
    def function(x):
        torch.rand([])
        return functional.dropout(x, 0.5, training=False) + functional.dropout(x, 0.0)

    check(function, normal(4))
