from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

version: str

class Error(RuntimeError): ...

class Int8Options:
    calibration_data: str
    calibration_method: str
    calibration_cache: str
    max_error: float | None
    best: bool

class SuperKernelScope:
    name: str
    nodes: Sequence[str]
    options: Mapping[str, str]

class BuildOptions:
    target: str
    emulate: bool
    precision: str
    shapes: Mapping[str, Sequence[int]]
    min_shapes: Mapping[str, Sequence[int]]
    opt_shapes: Mapping[str, Sequence[int]]
    max_shapes: Mapping[str, Sequence[int]]
    effort: int
    keep_fp32: Sequence[str]
    keep_fp16: Sequence[str]
    super_kernels: Sequence[SuperKernelScope]
    no_super_kernels: bool
    int8: Int8Options

class DeviceOptions:
    def __init__(self, device: str, threads: int, cache_dir: str | None) -> None: ...

class Engine:
    @staticmethod
    def build(path: bytes, options: BuildOptions, where: DeviceOptions, /) -> Engine: ...
    @staticmethod
    def build_from_bytes(model: bytes, options: BuildOptions, where: DeviceOptions, /) -> Engine: ...
    @staticmethod
    def load(path: bytes, where: DeviceOptions, /) -> Engine: ...
    def save(self, path: bytes, /) -> None: ...
    def device(self) -> str: ...
    def inputs(self) -> list[tuple[bytes, str, list[int]]]: ...
    def output_names(self) -> list[bytes]: ...

class Context:
    def __init__(self, engine: Engine, /) -> None: ...
    def run(
        self, inputs: Sequence[tuple[bytes, str, Sequence[int], NDArray[np.uint8]]], /
    ) -> list[tuple[str, list[int], NDArray[np.uint8]]]: ...

def add_library_folder(folder: str, /) -> None: ...
