"""Whole models with recorded outputs, from $FERRULE_TEST_DATA/models."""

import os
from pathlib import Path

import pytest

from onnx_cases import assert_outputs, build, read_tensors, recorded_tolerances, run_data_set

MODELS = Path(os.environ.get("FERRULE_TEST_DATA", os.devnull)) / "models"
# Without the data, one stand-in makes the test show as skipped.
FOLDERS = sorted(str(path.parent.relative_to(MODELS)) for path in MODELS.glob("*/*/model.onnx")) or ["cases"]


@pytest.mark.parametrize("name", FOLDERS)
def test_gives_the_recorded_outputs(name, test_data, device):
    folder = test_data / "models" / name
    engine = build(folder / "model.onnx", device)
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data_set in data_sets:
        expected = read_tensors(data_set, "output")
        assert_outputs(run_data_set(engine, data_set), expected, **recorded_tolerances(folder))
