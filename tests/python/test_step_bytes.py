"""The bytes that a step must move, which set its roof. Planning for a GPU needs none."""

import json

import numpy as np
import pytest

import small_models as models
from small_models import normal


@pytest.fixture(params=["cpu", "sm_90"])
def target(request):
    return request.param


@pytest.fixture
def steps_of(cli, tmp_path):
    """They are read from a saved engine, which must keep them."""

    def run(target, text, *flags, **weights):
        model, engine = tmp_path / "m.onnx", tmp_path / "m.engine"
        models.save(model, text, **weights)
        cli("build", model, "-o", engine, "--target", target, "--effort", 0, "--precision", "fp32", *flags)
        return json.loads(cli("inspect", engine, "--json", "-", "--device", "cpu").stdout)["steps"]

    return run


@pytest.mark.parametrize(("count", "rows"), [(3, 3), (5000, 1000)])
def test_a_gather_reads_the_rows_that_it_picks(steps_of, target, count, rows):
    text = "(int64[N] ids) => (float[N, 16] y) { y = Gather(table, ids) }"
    [step] = steps_of(target, text, "--opt-shape", f"ids:{count}", table=normal(1000, 16))
    assert step["bytes"] == count * 8 + rows * 64 + count * 64


def test_a_slice_reads_its_part_and_a_broadcast_reads_once(steps_of, target):
    text = "(float[100, 16] x) => (float[10, 16] y) { part = Slice(x, start, end)  y = Add(part, bias) }"
    [step] = steps_of(target, text, start=np.array([20]), end=np.array([30]), bias=normal(16))
    assert step["bytes"] == 4 * (160 + 16 + 160)


@pytest.mark.parametrize(("window", "side_read", "side_written"), [(1, 8, 8), (3, 16, 7)])
def test_a_strided_convolution_reads_what_its_windows_cover(
    steps_of, target, window, side_read, side_written
):
    text = "(float[1, 1, 16, 16] x) => (float[1, 1, H, W] y) { y = Conv<strides = [2, 2]>(x, w) }"
    [step] = steps_of(target, text, w=normal(1, 1, window, window))
    assert step["bytes"] == 4 * (side_read**2 + window**2 + side_written**2)


@pytest.mark.parametrize(("outputs", "tensors"), [("", 2), (", float[4, 8] a", 3)])
def test_a_super_kernel_counts_each_tensor_once_unless_it_stays_on_chip(steps_of, outputs, tensors):
    text = f"(float[4, 8] x) => (float[4, 8] y{outputs}) {{ a = Softmax(x)  y = Softmax<axis = 0>(a) }}"
    [step] = steps_of("sm_90", text, "--super-kernel", "s=*")
    assert step["bytes"] == tensors * 4 * 32
