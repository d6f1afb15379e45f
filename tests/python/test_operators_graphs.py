"""What takes more than one node: shape arithmetic, control flow, functions and failures at run time."""

import numpy as np
import pytest

import ferrule
from onnx_cases import assert_agrees, build, floats, parse


def x_of(*shapes):
    return [{"x": floats(*shape)} for shape in shapes]


def test_shape_arithmetic_serves_every_size(device):
    model = parse("""
        g (float[N, S, 8] x) => (float[] y, int64[] size) <int64[1] one = {1}, int64[1] two = {2},
                                                           int64[1] rest = {-1}, int64 last = {-1}> {
            shape = Shape(x)
            lead = Shape<end = 2>(x)
            half = Div(shape, two)
            width = Slice(half, rest, three)
            three = Add(one, two)
            target = Concat<axis = 0>(lead, two, width)
            heads = Reshape(x, target)
            size = ReduceProd(shape)
            real = Cast<to = 1>(size)
            root = Sqrt(real)
            y = Div(heads, root)
        }""")
    assert_agrees(model, device, *x_of((1, 1, 8), (3, 7, 8), (2, 0, 8)))


def test_open_sizes_broadcast_either_way(device):
    model = parse("""
        g (float[A, B] x, float[C, D] z) => (float[] y) {
            sum = Add(x, z)
            scaled = Mul(sum, x)
            y = Sub(z, scaled)
        }""")
    pairs = [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1)), ((0, 4), (1, 4)), ((1, 1), (2, 0))]
    assert_agrees(model, device, *({"x": floats(*x), "z": floats(*z, seed=1)} for x, z in pairs))
    with pytest.raises(ferrule.Error, match=r"Add.*3x4 and 2x4 do not broadcast"):
        build(model, device).run({"x": floats(3, 4), "z": floats(2, 4)})


def test_a_slice_of_an_open_size_broadcasts_to_it(device):
    model = parse("""
        g (float[N, S] x) => (float[] y) <int64[1] zero = {0}, int64[1] one = {1}> {
            first = Slice(x, zero, one, one)
            y = Sub(x, first)
        }""")
    assert_agrees(model, device, *x_of((2, 5), (2, 1), (2, 0)))


def test_a_size_from_data_flows_through_later_nodes(device):
    model = parse("""
        g (float[N] x) => (float[] y, int64[] steps) <float zero = {0}, int64 start = {0}, int64 step = {1}> {
            positive = Greater(x, zero)
            places = NonZero(positive)
            column = Transpose(places)
            kept = Gather(x, column)
            row = Transpose(kept)
            y = MatMul(kept, row)
            count = Size(kept)
            steps = Range(start, count, step)
        }""")
    assert_agrees(model, device, *x_of((9,), (40,), (0,)), {"x": -np.ones(3, np.float32)})


def test_a_reduction_gives_the_index_of_a_gather(device):
    model = parse("""
        g (float[N, 5, 40] x) => (float[] y) {
            best = ArgMax<axis = 1>(x)
            y = GatherElements<axis = 1>(x, best)
        }""")
    assert_agrees(model, device, *x_of((1, 5, 40), (3, 5, 40)))


def test_the_spectrum_of_a_real_signal_is_exactly_real_at_its_ends(device):
    model = parse("g (float[3, 20, 1] x) => (float[] y) { y = DFT<onesided = 1>(x) }")
    spectrum = build(model, device).run({"x": floats(3, 20, 1)})["y"]
    np.testing.assert_array_equal(spectrum[:, [0, -1], 1], 0)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("producer", ["Identity(x)", "Mul(x, gain)", "MatMul(x, mix)", "Softmax(x)"])
def test_the_place_of_a_maximum_survives_fusion_and_rounding(producer, precision, device):
    """A maximum is found by comparing for equality, so every copy of an element must be rounded alike."""
    model = parse(f"""
        g (float[N, 40] x, float[40, 40] mix) => (int64[] y, int64[] pooled) <float gain = {{1.1}},
                                                                              int64[1] one = {{1}}> {{
            scores = {producer}
            y = ArgMax<axis = 1, keepdims = 0>(scores)
            rows = Unsqueeze(scores, one)
            top, pooled = MaxPool<kernel_shape = [40]>(rows)
        }}""")
    places = np.arange(30)
    x = floats(30, 40) / 10 + np.eye(30, 40, dtype=np.float32)
    engine = ferrule.build(model.SerializeToString(), device=device, precision=precision, effort=0)
    outputs = engine.run({"x": x, "mix": np.eye(40, dtype=np.float32) * np.float32(0.77)})
    np.testing.assert_array_equal(outputs["y"], places)
    np.testing.assert_array_equal(outputs["pooled"].ravel(), places * 41)


def test_branches_may_differ_in_size(device):
    model = parse("""
        g (float[N, 3] x, bool twice) => (float[] y) {
            z = If(twice) <
                then_branch = a () => (float[] r) { r = Concat<axis = 0>(x, x) },
                else_branch = b () => (float[] r) { r = Constant<value = float[1, 2] {1, 2}>() }>
            y = Softmax<axis = 0>(z)
        }""")
    feeds = [{"x": floats(n, 3), "twice": np.array(twice)} for n in (1, 4) for twice in (True, False)]
    assert_agrees(model, device, *feeds)


def test_a_branch_that_cannot_run_fails_only_when_it_is_taken(device):
    model = parse("""
        g (float[2, 3] x, bool wrong) => (float[] y) {
            y = If(wrong) <then_branch = a () => (float[] r) { r = MatMul(x, x) },
                           else_branch = b () => (float[] r) { r = Neg(x) }>
        }""")
    engine = build(model, device)
    np.testing.assert_array_equal(engine.run({"x": floats(2, 3), "wrong": False})["y"], -floats(2, 3))
    with pytest.raises(ferrule.Error, match="2x3 cannot be multiplied by 2x3"):
        engine.run({"x": floats(2, 3), "wrong": True})


def test_a_loop_grows_what_it_carries_until_its_condition_fails(device):
    model = parse("""
        g (float[N] x, int64 most, float limit) => (float[] y, float[] sums) <bool go = {1}> {
            y, sums = Loop(most, go, x) <
              body = b (int64 i, bool c, float[M] v) => (bool more, float[K] w, float sum) {
                step = Cast<to = 1>(i)
                shifted = Add(x, step)
                w = Concat<axis = 0>(v, shifted)
                sum = ReduceSum<keepdims = 0>(w)
                more = Less(sum, limit)
            }>
        }""")
    feeds = [
        {"x": floats(n), "most": np.array(most), "limit": np.array(limit, np.float32)}
        for n, most, limit in ((3, 9, 20), (2, 3, 1e9), (5, 0, 1), (1, -2, 1))
    ]
    assert_agrees(model, device, *feeds)


def test_nested_loops_read_outer_values(device):
    model = parse("""
        g (float[N, 2] x, int64 count) => (float[] y) <bool go = {1}> {
            gain = Tanh(x)
            y = Loop(count, go, x) <body = outer (int64 i, bool c, float[N, 2] v) => (bool d, float[N, 2] w) {
                d = Identity(c)
                w = Loop(i, go, v) <body = inner (int64 j, bool e, float[N, 2] p) => (bool f, float[N, 2] q) {
                    f = Identity(e)
                    row = Gather(x, j)
                    scaled = Mul(p, gain)
                    q = Add(scaled, row)
                }>
            }>
        }""")
    assert_agrees(model, device, *({"x": floats(n, 2), "count": np.array(n)} for n in (1, 5)))


def test_scan_takes_any_axis_and_direction(device):
    model = parse("""
        g (float[N] start, float[N, T] x) => (float[] last, float[] y) {
            last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                      scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[N] s, float[N] item) => (float[N] next, float[N] out) {
                    next = Add(s, item)
                    out = Mul(next, s)
                }>
        }""")
    assert_agrees(model, device, *({"start": floats(n), "x": floats(n, t)} for n, t in ((2, 7), (3, 1))))


def test_sequences_inside_a_graph(device):
    model = parse("""
        g (float[N, 3] x) => (float[] y, int64 count) <int64 last = {-1}, int64 first = {0}> {
            columns = SplitToSequence<axis = 1, keepdims = 0>(x)
            item = SequenceAt(columns, last)
            fewer = SequenceErase(columns)
            rotated = SequenceInsert(fewer, item, first)
            count = SequenceLength(fewer)
            y = ConcatFromSequence<axis = 0, new_axis = 1>(rotated)
        }""")
    assert_agrees(model, device, *x_of((1, 3), (4, 3)))


def test_a_loop_may_build_a_sequence(device):
    model = parse("""
        g (float[N, 3] x) => (float[] y) <bool go = {1}, int64 zero = {0}> {
            shape = Shape(x)
            count = Gather(shape, zero)
            none = SequenceEmpty()
            rows = Loop(count, go, none) <
              body = b (int64 i, bool c, seq(float[3]) s) => (bool d, seq(float[3]) t) {
                d = Identity(c)
                row = Gather(x, i)
                t = SequenceInsert(s, row, zero)
            }>
            squares = SequenceMap(rows) <body = m (float[3] a) => (float[3] b) { b = Mul(a, a) }>
            y = ConcatFromSequence<axis = 0>(squares)
        }""")
    assert_agrees(model, device, *x_of((1, 3), (6, 3)))


def test_a_rank_may_follow_from_an_open_size(device):
    model = parse("g (float[N, 1, M] x) => (float[] y) { y = Squeeze(x) }")
    assert_agrees(model, device, *x_of((1, 1, 4), (3, 1, 4), (3, 1, 1), (1, 1, 4)))


def test_functions_pass_attributes_and_use_defaults(device):
    model = parse("""
        g (float[N] x) => (float[] y) {
            a = local.Twice<slope = 0.5>(x)
            y = local.Leak(a)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope> (x) => (y) {
            a = local.Leak<alpha: float = @slope>(x)
            y = local.Leak<alpha: float = @slope>(a)
        }
        <domain: "local", opset_import: ["" : 18]>
        Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""")
    y = build(model, device).run({"x": np.array([-16, 3], np.float32)})["y"]
    np.testing.assert_array_equal(y, [-1, 3])


def test_an_input_that_decides_a_rank_may_change_between_runs(device):
    model = parse(
        "g (float[2, 3, 4] x, int64[K] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    assert_agrees(model, device, *({"x": floats(2, 3, 4), "axes": np.array(a)} for a in ([1], [0, 2], [2])))


@pytest.mark.parametrize(
    ("node", "index", "message"),
    [
        ("y = Gather(x, i)", 4, "out of range"),
        ("y = Gather(x, i)", -5, "out of range"),
        ("y = GatherElements(x, i)", 2**62, "out of range"),
        ("u = Cast<to = 1>(i) y = ScatterElements(x, i, u)", 4, "out of range"),
        ("y = Reshape(x, i)", 5, "4 cannot be reshaped to 5"),
        ("y, places = TopK(x, i)", 5, "k is 5"),
        ("y = Tile(x, i)", -1, "-1"),
    ],
)
def test_wrong_data_fails_the_run_and_leaves_the_engine_usable(node, index, message, device):
    engine = build(parse(f"g (float[4] x, int64[1] i) => (float[] y) {{ {node} }}"), device)
    with pytest.raises(ferrule.Error, match=message):
        engine.run({"x": floats(4), "i": np.array([index])})
    valid = -1 if "Reshape" in node else 1
    assert np.isfinite(engine.run({"x": floats(4), "i": np.array([valid])})["y"]).all()


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 2.0, scale = 3.0>(x)", 2, 3),
        ("RandomUniform<low = -1.0, high = 5.0, shape = [200, 200]>()", 2, 3**0.5),
        ("Bernoulli(x)", 0.25, (0.25 * 0.75) ** 0.5),
        ("Dropout(x, ratio, training)", 0.25, 0.25),
        ("Multinomial<sample_size = 200>(x)", 99.5, 200 / 12**0.5),
    ],
)
def test_random_numbers_have_their_distribution(node, mean, deviation, device):
    model = parse(f"""
        g (float[200, 200] x) => (float[] y) <float ratio = {{0.5}}, bool training = {{1}}> {{
            y = {node}
        }}""")
    y = build(model, device).run({"x": np.full((200, 200), 0.25, np.float32)})["y"]
    assert y.mean() == pytest.approx(mean, abs=deviation / 40)
    assert y.std() == pytest.approx(deviation, rel=0.02)
    assert abs(np.corrcoef(y.flat[1:], y.flat[:-1])[0, 1]) < 0.025
