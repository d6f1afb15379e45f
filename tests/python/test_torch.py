"""PyTorch modules, through ferrule.torch.compile and as a backend of torch.compile."""

import copy
import json
import math
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule

# A graph that is left to PyTorch would pass any comparison with PyTorch.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:a graph ")]
torch = pytest.importorskip("torch")
pytest.importorskip("ferrule.torch")
nn, Dim = torch.nn, torch.export.Dim
STRICT = {"precision": "fp32", "effort": 0}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        yield


@pytest.fixture
def normal(device):
    return lambda *shape: torch.randn(shape, device=device)


@pytest.fixture
def engines(monkeypatch):
    """Those that have been built."""
    built = []

    def build(*args, **options):
        built.append(ferrule.build(*args, **options))
        return built[-1]

    monkeypatch.setattr("ferrule._torch_program.build", build)
    return built


@pytest.fixture(params=["ahead of time", "backend"])
def compile_module(request):
    if request.param == "backend":
        return lambda module, *_, **options: torch.compile(
            module, backend="ferrule", fullgraph=True, options=STRICT | options
        )
    return lambda module, *inputs, **options: ferrule.torch.compile(module, inputs, **(STRICT | options))


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def module_of(forward, device, **parts):
    module = type("Net", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module.to(device).eval()


def test_a_network_becomes_one_engine_with_its_weights_inside(compile_module, engines, normal, device):
    def forward(self, images):
        x = self.norm(self.conv(images)).relu_()
        return self.layer(x.flatten(2).transpose(1, 2)).mean(1)

    layer = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)
    module = module_of(forward, device, conv=nn.Conv2d(3, 32, 3), norm=nn.BatchNorm2d(32), layer=layer)
    module.norm.running_mean.normal_()
    fast, x = compile_module(module, normal(2, 3, 8, 8)), normal(2, 8, 8, 3).permute(0, 3, 1, 2)
    # On a GPU, PyTorch's own encoder layer takes the tanh form of GELU.
    assert_same(fast(x).cpu(), module.cpu()(x.cpu()))
    assert [(len(engine.inputs), engine.device) for engine in engines] == [(1, str(x.device))]


def test_arguments_and_results_nest(compile_module, normal, device):
    def forward(self, pair, named, scale, nothing):
        total = pair[0] + pair[1] * scale
        return {"total": total, "more": [(total, named["a"] > 0), None, 3], "same": named["b"]}

    module = module_of(forward, device)
    arguments = ((normal(3), normal(3)), {"a": normal(2), "b": normal(1), "unused": normal(4)}, 2, None)
    examples = ((arguments[0][0],) * 2, *arguments[1:])
    assert_same(compile_module(module, *examples)(*arguments), module(*arguments))


def test_a_block_becomes_a_super_kernel(compile_module, engines, cli, normal, device, tmp_path):
    def forward(self, x):
        x = self.first(x)
        with ferrule.super_kernel("sk1", strict=True, early_start=False):
            x = self.third(self.second(x).relu())
        return self.last(x)

    module = module_of(
        forward, device, **{name: nn.Linear(64, 64) for name in ["first", "second", "third", "last"]}
    )
    x = normal(8, 64)
    # Scopes do nothing on the CPU, where an engine for a GPU is built again.
    options = {"target": "sm_90"} if device == "cpu" else {}
    assert_same(compile_module(module, x, **options)(x), module(x))
    engines[0].save(tmp_path / "m.engine")
    assert b"strict=1:early-start=0" in (tmp_path / "m.engine").read_bytes()
    described = cli("inspect", tmp_path / "m.engine", "--json", "-")
    before, group, after = (step["super_kernel"] for step in json.loads(described.stdout)["steps"])
    assert (before, group["scope"], len(group["members"]), after) == (None, "sk1", 2, None)


def test_open_sizes_share_an_engine_and_their_limits_hold(normal, device):
    def forward(self, x, *, rows):
        return self.linear(x).cumsum(0) + rows.sum(), x.shape[0]

    module = module_of(forward, device, linear=nn.Linear(8, 4))
    batch = Dim("batch", max=16)
    shapes = {"x": {0: batch}, "rows": {0: 2 * batch}}
    fast = ferrule.torch.compile(
        module, normal(4, 8), example_kwargs={"rows": normal(8)}, dynamic_shapes=shapes, **STRICT
    )
    for size in (0, 1, 5, 16):
        x, rows = normal(size, 8), normal(2 * size)
        assert_same(fast(x, rows=rows), module(x, rows=rows))
    for x, rows, message in [
        (normal(17, 8), normal(34), "outside the range"),
        (normal(3, 8), normal(7), "must be 6"),
        (normal(3, 9), normal(6), "axis 1 of input 'x' is 9"),
        (normal(3, 8), 6, "was a tensor"),
        ([normal(3, 8)], normal(6), "was a tensor"),
        (normal(3, 8).double(), normal(6), "float64"),
    ]:
        with pytest.raises(ferrule.Error, match=message):
            fast(x, rows=rows)
    with pytest.raises(ferrule.Error, match="keywords"):
        fast(x, rows)


def test_a_branch_that_the_trace_did_not_take_is_refused(normal, device):
    module = module_of(lambda self, x, sign: x * sign if x.shape[0] % 3 == 1 else x + 1, device)
    fast = ferrule.torch.compile(module, (normal(4), -1), dynamic_shapes=({0: Dim.AUTO}, None), **STRICT)
    assert_same(fast(x := normal(7), -1), -x)
    with pytest.raises(ferrule.Error, match="the trace assumed"):
        fast(normal(6), -1)
    with pytest.raises(ferrule.Error, match="'sign' is 1, but was -1"):
        fast(x, 1)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "cannot trace"),
        (lambda self, x: torch.linalg.eigvalsh(x), "eigh"),
        (lambda self, x: x.add_(1), "changes its input 'x'"),
        (lambda self, x: self.norm.train()(x), "call eval"),
        (lambda self, x: x + self.norm.running_mean.add_(1), "its own 'norm.running_mean'.*pass it in"),
        (lambda self, x: torch.fft.rfft(x), "is complex"),
        (lambda self, x: x.t().as_strided((2, 2), (1, 2)), "as_strided needs"),
    ],
)
def test_what_cannot_be_compiled_says_why(normal, device, forward, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.torch.compile(module_of(forward, device, norm=nn.BatchNorm1d(4)), normal(4, 4))


def test_the_backend_follows_sizes_and_numbers(engines, normal, device, monkeypatch):
    def forward(self, x, count, scale):
        return self.linear(x).reshape(len(x) * 2, 2)[:count] * scale

    module = module_of(forward, device, linear=nn.Linear(8, 4))
    fast = torch.compile(module, backend="ferrule", options=STRICT)
    for size, count, scale in [(3, 2, 0.5), (4, 2, 0.5), (9, 2, 0.5), (20, 2, 0.5)]:
        assert_same(fast(x := normal(size, 8), count, scale), module(x, count, scale))
    assert len(engines) == 2
    for count, scale in [(3, 1.5), (4, 1.5), (4, 2.5)]:
        assert_same(fast(x, count, scale), module(x, count, scale))
    monkeypatch.setattr("ferrule._torch_backend._MOST_VARIANTS", 3)
    with pytest.warns(UserWarning, match="PyTorch runs it"):
        assert_same(fast(x, 5, 3.5), module(x, 5, 3.5))
    assert len(engines) == 5


def test_the_backend_follows_weights(engines, normal, device, caplog):
    first, second = (module_of(lambda self, x: self.linear(x), device, linear=nn.Linear(4, 4)) for _ in "12")
    fast, x = (
        torch.compile(lambda module, x: module.linear(x), backend="ferrule", options=STRICT),
        normal(2, 4),
    )
    for module in [first, second] * 2:
        assert_same(fast(module, x), module(x))
    assert len(engines) == 2
    first.load_state_dict(second.state_dict())
    assert_same(fast(first, x), second(x))
    assert "weights have changed" in caplog.text
    with torch.enable_grad(), pytest.raises(ferrule.Error, match="no_grad"):
        fast(first, x.requires_grad_())


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_and_changes_in_place_cross_graph_breaks(engines, normal, dynamic):
    def function(x):
        y = x * 2
        of_input, of_result, rows = x[1:, 1], y[:, 2], len(x) + 1
        torch._dynamo.graph_break()
        of_input.add_(5)
        of_result.mul_(rows)
        torch._dynamo.graph_break()
        of_result.add_(1)
        return y + 1, x

    x, fast = normal(4, 3), torch.compile(function, backend="ferrule", dynamic=dynamic, options=STRICT)
    with torch.inference_mode(dynamic), pytest.warns(UserWarning, match="shares memory") as caught:
        assert_same(fast(x.clone()), function(x))
    assert len(engines) == 3 and sum("shares memory" in str(each.message) for each in caught) == 1


def test_the_backend_spells_out_fused_attention(normal, device):
    def forward(self, x, padding, ahead):
        x = self.layer(x, src_key_padding_mask=padding)
        return self.attention(x, x, x), self.layer(x, ahead), self.layer(x, ahead, padding)

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True)
    module = module_of(forward, device, layer=layer, attention=nn.MultiheadAttention(16, 2, batch_first=True))
    steps = torch.arange(5, device=device)
    inputs = normal(2, 5, 16), steps > steps[3:, None], steps > steps[:, None]
    assert_same(
        torch.compile(module, backend="ferrule", dynamic=True, options=STRICT)(*inputs), module(*inputs)
    )


def test_autocast_is_followed(compile_module, normal, device):
    module, x = nn.Sequential(nn.Linear(16, 16), nn.Softmax(1)).to(device), normal(4, 16)
    with torch.autocast(x.device.type, torch.bfloat16):
        torch.testing.assert_close(compile_module(module, x)(x), module(x), rtol=2e-2, atol=1e-3)


def test_an_unknown_option_is_named(compile_module, normal, device):
    with pytest.raises(Exception, match="'presicion' is no option"):
        compile_module(nn.Linear(2, 2).to(device), normal(2), presicion="fp16")(normal(2))


def test_a_wrong_option_is_an_error_by_either_route(compile_module, normal, device):
    with pytest.raises(ferrule.Error, match=r"^(?!.*/).*no ONNX node matches 'absent'"):
        compile_module(nn.Linear(2, 2).to(device), normal(2), keep_fp32="absent")(normal(2))


def test_a_fixed_argument_keeps_its_type_and_may_be_nan(device):
    module, x = module_of(lambda self, x, a, b: (x * a, x * b), device), torch.arange(3, device=device)
    fast = ferrule.torch.compile(module, (x, 1, math.nan), **STRICT)
    torch.testing.assert_close(fast(x, 1, float("nan")), module(x, 1, math.nan), equal_nan=True)
    for other in (1.0, True):
        with pytest.raises(ferrule.Error, match=f"'a' is {other}, but was 1"):
            fast(x, other, math.nan)


def test_a_compiled_module_is_copied_but_not_pickled(normal, device):
    module, x = nn.Linear(3, 3).to(device), normal(2, 3)
    fast = ferrule.torch.compile(module, x, dynamic_shapes=({0: Dim.AUTO},), **STRICT)
    assert_same(copy.deepcopy(nn.Sequential(fast))(x), module(x))
    with pytest.raises(ferrule.Error, match="save its engine"):
        pickle.dumps(fast)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_graph_needs_no_tensor_but_weights(compile_module, device, dtype):
    def forward(self, count):
        return self.table(torch.arange(count, device=device))

    module = module_of(forward, device, table=nn.Embedding(8, 2, dtype=dtype))
    assert_same(compile_module(module, 3)(3), module(3))


def test_a_checkpoint_is_a_plain_call(compile_module, normal, device):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self.linear, x, use_reentrant=False)

    module, x = module_of(forward, device, linear=nn.Linear(3, 3)), normal(3)
    assert_same(compile_module(module, x)(x), module(x))


def test_threads_build_at_once(compile_module, normal, device):
    def error_of(width):
        module, x = nn.Linear(width, 2).to(device), normal(width)
        with torch.no_grad():
            return (compile_module(module, x)(x) - module(x)).abs().max()

    # PyTorch 2.11 for CUDA, on a machine without a GPU, crashes once the first thread that traced has ended.
    assert error_of(1) < 1e-5
    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(error_of, [2, 3, 4])) < 1e-5


def test_a_thread_serves_while_another_builds(compile_module, normal, device):
    served, other = (module_of(forward, device) for forward in (lambda _, x: x + 1, lambda _, x: x.sin()))
    x, is_built = normal(4), threading.Event()
    fast = compile_module(served, x)
    fast(x)

    def serve():
        with torch.no_grad():
            while not is_built.wait(0.002):
                assert_same(fast(x), x + 1)

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        try:
            assert_same(compile_module(other, x)(x), x.sin())
        finally:
            is_built.set()
        serving.result()


def test_the_entry_point_works_without_an_import(tmp_path):
    (tmp_path / "ferrule_entry-1.dist-info").mkdir()
    (tmp_path / "ferrule_entry-1.dist-info/METADATA").write_text("Name: ferrule_entry\nVersion: 1\n")
    (tmp_path / "ferrule_entry-1.dist-info/entry_points.txt").write_text(
        "[torch_dynamo_backends]\nferrule = ferrule._torch_backend:backend\n"
    )
    code = (
        f"import sys; sys.path.append({str(tmp_path)!r}); import torch;"
        "assert torch.compile(lambda x: x + 1, backend='ferrule')(torch.ones(1)) == 2; import ferrule.torch"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
