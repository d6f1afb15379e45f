"""Exports the models, works out the right output of each case, and judges Ferrule's."""

import copy
import multiprocessing
import traceback
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

import models
import peers
from cases import Case
from timing import gpu_alone

Array = npt.NDArray[Any]

# These are held to a fixed limit, against ONNX Runtime. The others are held to PyTorch's own error.
ONNX_RUNTIME_LIMITS = {"resnet50": 5e-3}
MOST_ROWS_FOR_ONNX_RUNTIME = 8
MOST_ERROR_OVER_PYTORCH = 2


def relative_error(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        raise ValueError(f"an output has the shape {got.shape}, but should have {want.shape}")
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


@dataclass
class Reference:
    case: Case
    model_file: Path
    inputs: dict[str, Array]
    # PyTorch's in strict fp32.
    output: Array
    # Of PyTorch in the case's precision, in the form in which it is timed.
    pytorch_error: float
    # ONNX Runtime's output in fp32, by row of the batch.
    judged_rows: dict[int, Array] = field(default_factory=dict)

    def largest_error(self) -> float:
        return ONNX_RUNTIME_LIMITS.get(self.case.model, MOST_ERROR_OVER_PYTORCH * self.pytorch_error)

    def judge(self, got: Array) -> dict[str, Any]:
        errors = {"relative_error": relative_error(got, self.output)}
        if self.judged_rows:
            want = np.stack(list(self.judged_rows.values()))
            errors["error_against_onnx_runtime"] = relative_error(got[list(self.judged_rows)], want)
        accurate = all(error <= self.largest_error() for error in errors.values())
        return errors | {"pytorch_error": self.pytorch_error, "accurate": accurate}


def run_in_pytorch(net: Any, case: Case) -> tuple[Array, float]:
    """Returns the output in strict fp32, and PyTorch's error in the case's precision."""
    inputs = {name: tensor.cuda() for name, tensor in case.inputs().items()}
    fast_net = copy.deepcopy(models.MODELS[case.model].for_peers(net))
    fast_net, fast_inputs = peers.fastest_form(fast_net, inputs, case.precision)
    with gpu_alone():
        peers.allow_tf32(False)
        exact = net(*inputs.values()).cpu().numpy()
        peers.allow_tf32(True)
        rounded = fast_net(*fast_inputs).cpu().numpy()
    return exact, relative_error(rounded, exact)


def add_onnx_runtime_rows(references: list[Reference]) -> None:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 2
    path = str(references[0].model_file)
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    for reference in references:
        rows = np.unique(np.linspace(0, len(reference.output) - 1, MOST_ROWS_FOR_ONNX_RUNTIME).astype(int))
        (output,) = session.run(None, {name: array[rows] for name, array in reference.inputs.items()})
        reference.judged_rows = dict(zip(rows.tolist(), output, strict=True))


def prepare_model(name: str, cases: list[Case], folder: Path) -> list[Reference]:
    torch.set_num_threads(2)
    net, path = models.MODELS[name].seeded(), folder / f"{name}.onnx"
    models.export(net, models.MODELS[name].make_input(2), path)
    net = net.cuda()
    references = []
    with torch.no_grad():
        for case in cases:
            inputs = {input_name: tensor.numpy() for input_name, tensor in case.inputs().items()}
            references.append(Reference(case, path, inputs, *run_in_pytorch(net, case)))
    if name in ONNX_RUNTIME_LIMITS:
        add_onnx_runtime_rows(references)
    return references


def prepare(cases: Iterable[Case], folder: Path) -> dict[Case, Reference]:
    """Each model gets a process of its own. One that fails is reported and left out."""
    by_model: dict[str, list[Case]] = {}
    for case in dict.fromkeys(cases):
        by_model.setdefault(case.model, []).append(case)
    with ProcessPoolExecutor(len(by_model), multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(prepare_model, name, its_cases, folder) for name, its_cases in by_model.items()]
    references: dict[Case, Reference] = {}
    for job in jobs:
        if error := job.exception():
            traceback.print_exception(error)
        else:
            references |= {reference.case: reference for reference in job.result()}
    return references
