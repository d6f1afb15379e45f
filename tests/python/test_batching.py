"""How the Ray deployment and stage join and split rows. This part needs no Ray."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule
from ferrule._batching import Batcher
from small_models import model_of, normal

TABLE = normal(10, 3)


@pytest.fixture
def batcher_of(device):
    def make(batch="N", most_rows=4, text="y = Gather(table, ids)", result=None):
        signature = f"(uint8[{batch}, T] small) => (float{result or f'[{batch}, T, 3]'} y)"
        model = model_of(f"{signature} {{ ids = Cast <to = 7> (small)  {text} }}", table=TABLE)
        engine = ferrule.build(model.SerializeToString(), device=device, effort=0)
        run, runs = engine.run, []
        engine.run = lambda rows: runs.append(rows["small"].shape) or run(rows)
        return Batcher(engine, most_rows), runs

    return make


@pytest.mark.parametrize(
    ("batch", "shapes"), [("N", [(4, 2), (2, 2), (1, 1)]), (5, [(5, 2), (5, 2), (5, 1)])]
)
def test_requests_of_one_shape_share_runs(batcher_of, batch, shapes):
    batcher, runs = batcher_of(batch)
    requests = [[[1, 2]], [[7]], [[3, 4]] * 3, [[5, 6], [8.0, 9]]]
    results = batcher.run_each([batcher.checked({"small": ids}) for ids in requests])
    for ids, result in zip(requests, results, strict=True):
        np.testing.assert_array_equal(result["y"], TABLE[np.array(ids, int)])
    assert runs == shapes


def test_a_request_fails_alone(batcher_of):
    batcher, _ = batcher_of()
    first, bad, last = batcher.run_each([batcher.checked({"small": [[i]]}) for i in (1, 99, 2)])
    assert isinstance(bad, ferrule.Error) and "y_node" in str(bad)
    np.testing.assert_array_equal([first["y"][0, 0], last["y"][0, 0]], TABLE[1:3])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ([1], "but got list"),
        ({"smal": [[1]]}, "takes the inputs"),
        ({"small": [[1], [1, 2]]}, "differ in shape"),
        ({"small": [["1"]]}, "not numbers"),
        ({"small": [[None]]}, "not numbers"),
        ({"small": [[1.5]]}, "no uint8"),
        ({"small": [[256]]}, "no uint8"),
        ({"small": [1]}, "needs 2 axes"),
        ({"small": 1}, "needs 2 axes"),
    ],
)
def test_a_bad_request_says_why(batcher_of, request_, message):
    with pytest.raises(ferrule.Error, match=message):
        batcher_of()[0].checked(request_)


def checked(device, element, values):
    model = model_of(f"({element}[N] x) => ({element}[N] y) {{ y = Identity(x) }}")
    return Batcher(ferrule.build(model.SerializeToString(), device=device, effort=0), 4).checked(
        {"x": values}
    )


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("uint64", [2**63 + 1, 1]),
        ("uint64", np.array([2**63 + 1, 1], object)),
        ("int64", [2**53 + 1, 1.0]),
        ("float16", [65504, -np.inf]),
    ],
)
def test_numbers_that_fit_keep_their_values(device, element, values):
    assert checked(device, element, values)["x"].tolist() == list(values)


@pytest.mark.parametrize(
    ("element", "values"),
    [("float16", [1, 70000]), ("float", [1e39]), ("uint64", [2**63, -1]), ("int64", [1, np.nan])],
)
def test_numbers_that_do_not_fit_are_refused(device, element, values):
    with pytest.raises(ferrule.Error, match="has values that are no"):
        checked(device, element, values)


def test_an_output_without_the_batch_is_refused(batcher_of):
    batcher, _ = batcher_of(text="y = Identity(table)", result="[10, 3]")
    with pytest.raises(ferrule.Error, match="not the batch"):
        batcher.run(batcher.checked({"small": [[1]]}))


def test_the_package_imports_neither_ray_nor_pytorch():
    code = "import sys, ferrule; assert ferrule.super_kernel and not {'ray', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
