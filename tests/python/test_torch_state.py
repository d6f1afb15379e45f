"""What outlasts a call of a PyTorch module: attributes, weights, and memory that tensors share."""

# ruff: noqa: F401, F811
import logging
from types import SimpleNamespace

import pytest

import ferrule
from test_torch import (
    STRICT,
    assert_same,
    engines,
    inference,
    module_of,
    nn,
    normal,
    pytestmark,
    torch,
)


def with_backend(function, **keywords):
    return torch.compile(function, backend="ferrule", options=STRICT, **keywords)


def accumulate(self, x):
    self.state = x if self.state is None else self.state + x
    return self.state * 1


def count(self, x):
    self.state += 1
    return x * self.state


def remember(self, x):
    self.state.append(x)
    return sum(self.state)


def switch(self, x):
    is_first, self.state = self.state == "first", "later"
    return x * (1 if is_first else 2)


@pytest.mark.parametrize(
    ("forward", "state"),
    [
        (accumulate, torch.tensor(0.0)),
        (accumulate, None),
        (count, 0),
        (remember, []),
        (switch, "first"),
        (switch, "other"),
    ],
)
def test_state_in_an_attribute_is_refused(normal, device, forward, state):
    with pytest.raises(ferrule.Error, match="reads and changes its own 'state'"):
        ferrule.torch.compile(module_of(forward, device, state=state), normal(2), **STRICT)


@pytest.mark.parametrize(("step", "state"), [(accumulate, None), (count, 0), (remember, [])])
def test_state_in_another_object_is_refused_and_left_as_it_was(normal, device, step, state):
    class Tracker:
        pass

    tracker, wanted = Tracker(), repr(state)
    tracker.state = state
    module = module_of(lambda self, x: step(self.all[0].one, x), device, all=[SimpleNamespace(one=tracker)])
    with pytest.raises(ferrule.Error, match=r"reads and changes its own 'all\[0\].one.state'"):
        ferrule.torch.compile(module, normal(2), **STRICT)
    assert repr(tracker.state) == wanted


def test_an_object_that_is_only_assigned_to_is_no_state(normal, device):
    def forward(self, x):
        self.log.debug("called")
        self.notes.last = x
        return x * self.notes.scale

    notes, x = SimpleNamespace(scale=2), normal(2)
    module = module_of(forward, device, notes=notes, log=logging.Logger("net"))
    assert_same(ferrule.torch.compile(module, x, **STRICT)(x), x * 2)
    assert vars(notes) == {"scale": 2}


def test_a_value_stored_in_an_argument_must_be_returned(normal, device):
    def store(self, x, cache):
        cache["sum"] = cache["sum"] + x
        return cache["sum"] * 2

    inputs = (x := normal(2), {"sum": x + 1})
    with pytest.raises(ferrule.Error, match="stores a value in a list or dict"):
        ferrule.torch.compile(module_of(store, device), inputs, **STRICT)
    module = module_of(lambda self, x, cache: (store(self, x, cache), cache), device)
    assert_same(ferrule.torch.compile(module, inputs, **STRICT)(*inputs), module(*inputs))


def test_an_assignment_to_data_is_refused(normal, device):
    def forward(self, x):
        self.linear.weight.data = self.linear.weight.renorm(2, 0, 0.1)
        return self.linear(x)

    with pytest.raises(ferrule.Error, match=r"assigns to a tensor's \.data"):
        ferrule.torch.compile(module_of(forward, device, linear=nn.Linear(2, 2)), normal(2), **STRICT)


def test_the_backend_leaves_transforms_to_pytorch(normal):
    def function(x):
        return torch.vmap(lambda row: row @ row)(x)

    with pytest.warns(UserWarning, match="vmap"):
        assert_same(with_backend(function)(x := normal(3, 4)), function(x))


def test_attributes_that_are_only_assigned_and_full_caches_are_no_state(normal, device):
    def forward(self, x):
        self.width, self.last = x.shape[-1], x
        if self.cache is None:
            self.cache = torch.arange(self.width, device=x.device)
        return self.rnn(self.linear(x) + self.cache)[0]

    with pytest.warns(FutureWarning):
        linear = nn.utils.weight_norm(nn.Linear(4, 4))
    module, x = module_of(forward, device, cache=None, linear=linear, rnn=nn.GRU(4, 4)), normal(3, 1, 4)
    wanted, last = module(x), module.last
    assert_same(ferrule.torch.compile(module, x.clone(), **STRICT)(x), wanted)
    assert module.last is last


def test_assertions_hold():
    """On the CPU, since one that fails on a GPU ends all work there."""

    def function(x):
        # What Dynamo makes of an assert statement, unless pytest has rewritten it.
        torch._assert_async((x > 0).all(), "must be positive")
        return x + 1

    def forward(self, x):
        torch._assert_async(x[0] > 0, "must be positive")
        torch._check(x[1].item() < 5)
        return None, x + 1

    x = torch.tensor([1, 2])
    backend, fast = with_backend(function), ferrule.torch.compile(module_of(forward, "cpu"), x, **STRICT)
    assert_same([backend(x), fast(x)], [x + 1, (None, x + 1)])
    for each, wrong, message in [(backend, -x, "be positive"), (fast, -x, "be positive"), (fast, x * 3, "<")]:
        with pytest.raises(ferrule.Error, match=message):
            each(wrong)


def test_the_backend_leaves_running_statistics_to_pytorch(normal):
    def function(x, mean, variance):
        return nn.functional.batch_norm(x, mean, variance, training=True), mean, variance

    inputs = normal(4, 3), normal(3), normal(3).abs()
    with pytest.warns(UserWarning, match="updates running statistics"):
        assert_same(with_backend(function)(*(each.clone() for each in inputs)), function(*inputs))


def test_the_backend_sees_training_that_counts_no_change(engines, normal, device):
    module = module_of(
        lambda self, x: self.norm(self.linear(x)), device, linear=nn.Linear(3, 3), norm=nn.BatchNorm1d(3)
    )
    fast, x = with_backend(module), normal(4, 3)
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.1, fused=True)
    fast(x)
    with torch.enable_grad():
        module(x).sum().backward()
    optimizer.step()
    assert_same(fast(x), module(x))
    module.train()(x * 5 + 3)
    module.eval()
    for _ in range(2):
        assert_same(fast(x), module(x))
    assert len(engines) == 3


@pytest.mark.parametrize("keeps_old", [False, True])
def test_a_buffer_that_keeps_changing_becomes_an_input(engines, normal, device, keeps_old):
    module = module_of(lambda self, x: self.linear(x) + self.shift, device, linear=nn.Linear(3, 3))
    fast, x, old = with_backend(module), normal(3), []
    for _ in range(8):
        module.register_buffer("shift", normal(3))
        old += [module.shift] * keeps_old
        assert_same(fast(x), module(x))
    assert [len(engine.inputs) for engine in engines] == [1, 1, 1, 2]


def test_parameters_that_keep_changing_become_inputs_without_gradients(engines, normal, device):
    module, x = nn.Linear(3, 3).to(device), normal(3)
    fast = with_backend(module)
    for _ in range(6):
        module.weight.add_(1)
        with torch.enable_grad():
            assert_same(fast(x), module(x).detach())
    assert [len(engine.inputs) for engine in engines] == [1, 1, 1, 2]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_backend_takes_a_buffer_that_the_graph_changes_as_an_input(engines, normal, device, mode):
    def forward(self, x, position):
        self.cache.index_copy_(0, position, self.linear(x))
        return self.cache.sum(0)

    module, x = module_of(forward, device, linear=nn.Linear(3, 3)), normal(1, 3)
    fast = with_backend(module)
    with mode():
        module.register_buffer("cache", torch.zeros(4, 3, device=device))
        for step in range(3):
            assert_same(fast(x, torch.tensor([step], device=device)), module.linear(x)[0] * (step + 1))
    assert [len(engine.inputs) for engine in engines] == [3]


def overlapping(x):
    y = x * 2
    return y[:2], y[1:]


def detached(x):
    y = x * 2
    return y.detach(), y


def sliced(x):
    y = x * 2
    return y[:, 0], y


def expanded(x):
    return ((x[:1] * 2).expand(3, -1, -1, -1),)


def copied(x):
    y = x[:, :, ::2].contiguous().add_(1)
    return y, x[1], x * 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [overlapping, detached, sliced, expanded, copied])
def test_results_lie_in_memory_as_in_eager_pytorch(engines, normal, function, dynamic):
    fast = with_backend(function, dynamic=dynamic)
    for rows in (6, 8) if dynamic else (6,):
        x = normal(3, rows, 5, 4).permute(0, 3, 1, 2)
        got, wanted = fast(given := x.clone()), function(x)
        assert [each.stride() for each in got] == [each.stride() for each in wanted]
        for results in (got, wanted):
            results[0][-1].add_(1)
        assert_same((got, given), (wanted, x))
    assert len(engines) == 1


def test_a_copy_of_an_input_with_gaps_is_no_view_of_it(normal):
    def function(x):
        return x.contiguous().add_(1) + x

    x = normal(4, 6)[:, ::2]
    before = x.clone()
    assert_same((with_backend(function)(x), x), (2 * before + 1, before))


def test_a_view_follows_its_own_input(normal):
    fast, x, y = with_backend(lambda a, b: (b[1:], a + b)), normal(8), normal(4)
    fast(x[:4], x[4:])
    assert fast(x[:4], y)[0].data_ptr() == y[1:].data_ptr()


def test_as_strided_takes_only_inputs_that_lie_as_it_assumes(normal, device):
    module = module_of(lambda self, x: x.as_strided((2, 2), (1, 2), 1) + 0, device)
    fast, x = ferrule.torch.compile(module, normal(4, 4), **STRICT), normal(5, 4)
    assert_same(fast(x[:4]), module(x[:4]))
    for other in (x[:4].t(), x[1:]):
        with pytest.raises(ferrule.Error, match="as_strided needs"):
            fast(other)
        torch.compiler.reset()
        with pytest.warns(UserWarning, match="as_strided needs"):
            assert_same(with_backend(module)(other), module(other))
