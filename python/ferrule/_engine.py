"""Building, loading and running engines."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ferrule import _core
from ferrule._arrays import dtype_named
from ferrule._context import Arrays, Context
from ferrule._core import Error

Path = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]
ScopeNodes = Mapping[str, Iterable[str]]
ScopeOptions = Mapping[str, Mapping[str, str | int]]
_T = TypeVar("_T")


@dataclass(frozen=True)
class Input:
    """An input of an engine. A size is None where it may differ from run to run."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


@dataclass(frozen=True)
class Output:
    """An output of an engine. A size is None where it is not known before the run."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


def _open_sizes(shape: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in shape)


class Engine:
    """A compiled model, made by `build` or `load`. Several threads may run it at once."""

    def __init__(self, native: _core.Engine) -> None:
        self._native = native
        self._output_names = tuple(native.output_names())
        # Those that `run` has made.
        self._contexts: list[Context] = []
        self._idle_contexts: list[Context] = []

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:0"."""
        return self._native.device()

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs, in the model's order."""
        inputs = self._native.inputs()
        return tuple(Input(name, dtype_named(dtype), _open_sizes(shape)) for name, dtype, shape in inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The outputs' names, in the model's order."""
        return self._output_names

    def outputs(self, shapes: Shapes | None = None) -> tuple[Output, ...]:
        """The outputs in the model's order, with every size that follows from these shapes of inputs.

        Raises for a model that is compiled only when it runs, since its inputs decide a rank or an axis.
        """
        outputs = self._native.outputs(_sizes("shapes", shapes))
        return tuple(Output(name, dtype_named(dtype), _open_sizes(shape)) for name, dtype, shape in outputs)

    def context(self) -> Context:
        """New memory to run in, for one thread or one stream."""
        return Context(self._native)

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> dict[str, Any]:
        """Does `Context.run` in a context that no other thread is using, which the engine keeps."""
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self.context()
            self._contexts.append(context)
        try:
            return context.run(inputs, outputs)
        finally:
            self._idle_contexts.append(context)

    def wait(self) -> None:
        """Does `Context.wait` for all that `run` has queued, from any thread."""
        for context in tuple(self._contexts):
            context.wait()

    def on_device(self, device: str, *, threads: int = 0, cache_dir: Path | None = None) -> "Engine":
        """The same engine on another device. The options are those of `build`.

        On a GPU of the same architecture nothing is built, and only the weights are copied there.
        """
        return Engine(self._native.on_device(_device_options(device, threads, cache_dir)))

    def save(self, path: Path) -> None:
        """Writes an engine file. `path` holds its old content or the whole engine, whatever happens."""
        self._native.save(os.fsencode(_path("path", path)))


def _sizes(option: str, shapes: Shapes | None) -> dict[str, list[int]]:
    try:
        return {name: [operator.index(size) for size in shape] for name, shape in dict(shapes or {}).items()}
    except (TypeError, ValueError) as error:
        raise Error(f"{option} must be like {{'input': (1, 3, 224, 224)}}, not {shapes!r}") from error


def _globs(globs: Iterable[str]) -> list[str]:
    return [globs] if isinstance(globs, str) else [str.__str__(glob) for glob in globs]


def _scopes(nodes: ScopeNodes | None, options: ScopeOptions | None) -> list[_core.SuperKernelScope]:
    scopes = []
    try:
        nodes, options = {**(nodes or {})}, {**(options or {})}
        for name in nodes | options:
            scope = _core.SuperKernelScope()
            scope.name = name
            scope.nodes = _globs(nodes.get(name, ()))
            scope.options = {
                key: str(int(value) if isinstance(value, bool) else value)
                for key, value in {**options.get(name, {})}.items()
            }
            scopes.append(scope)
    except (TypeError, ValueError) as error:
        raise Error(
            "super_kernels must be like {'sk1': '/layer1/*'}, and super_kernel_options like "
            f"{{'sk1': {{'strict': True}}}}, not {nodes!r} and {options!r}"
        ) from error
    return scopes


def _converted(option: str, value: Any, convert: Callable[[Any], _T], wanted: str) -> _T:
    try:
        return convert(value)
    except (TypeError, ValueError) as error:
        raise Error(f"{option} must be {wanted}, not {value!r}") from error


def _text(option: str, value: str | None, example: str) -> str:
    return "" if value is None else _converted(option, value, str.__str__, f"a string such as {example!r}")


def _integer(option: str, value: int) -> int:
    number = _converted(option, value, operator.index, "an integer")
    if abs(number) >= 2**31:
        raise Error(f"{option} is {number}, which is out of range")
    return number


def _path(option: str, value: Path) -> str:
    return _converted(option, value, os.fsdecode, "a path")


def _patterns(option: str, globs: Iterable[str]) -> list[str]:
    return _converted(option, globs, _globs, "a glob or several, as strings")


def _flag(option: str, value: bool) -> bool:
    if value not in (False, True):
        raise Error(f"{option} must be True or False, not {value!r}")
    return bool(value)


def _device_options(device: str, threads: int, cache_dir: Path | None) -> _core.DeviceOptions:
    return _core.DeviceOptions(
        _converted("device", device, str.__str__, "a string such as 'cpu' or 'cuda:0'"),
        _integer("threads", threads),
        None if cache_dir is None else _path("cache_dir", cache_dir),
    )


def build(
    model: Path | bytes,
    *,
    device: str = "auto",
    precision: str | None = None,
    shapes: Shapes | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    keep_fp32: Iterable[str] = (),
    keep_fp16: Iterable[str] = (),
    calibration_data: Path | None = None,
    calibration_method: str | None = None,
    calibration_cache: Path | None = None,
    max_error: float | None = None,
    best: bool = False,
    super_kernels: ScopeNodes | None = None,
    super_kernel_options: ScopeOptions | None = None,
    no_super_kernels: bool = False,
    effort: int = 3,
    target: str | None = None,
    emulate: bool = False,
    threads: int = 0,
    cache_dir: Path | None = None,
) -> Engine:
    """Compiles an ONNX model, given as a path or as serialised bytes. Ctrl-C stops it.

    Args:
        device: "auto", "cpu", "cuda", "cuda:N" or "cuda:UUID". Only "auto" falls back to the CPU.
        precision: "fp32", "tf32", "fp16", "bf16" or "int8". None keeps the model's types, with TF32 on
            a GPU.
        shapes: Fixes the shapes of inputs, by name.
        min_shapes, opt_shapes, max_shapes: The range of an input's shapes, and the one to tune for.
        keep_fp32: Globs over the names of ONNX nodes that stay in float32.
        keep_fp16: Globs over the names of ONNX nodes that int8 leaves in float16.
        calibration_data: A folder of sample inputs. Without it or a cache, int8 takes placeholder scales.
        calibration_method: "minmax", "percentile" (the default) or "entropy".
        calibration_cache: Scales in TensorRT's form: written if there is data, and otherwise read.
        max_error: Keeps layers in fp16 until the relative L2 error on the data is at most this.
        best: Keeps layers in fp16 where that is measured to be faster than int8.
        super_kernels: By a name of your choice, a glob or several over ONNX nodes to run as one launch.
        super_kernel_options: By that name, its "strict", "form", "blocks" and "early-start".
        no_super_kernels: Ignores marked super kernels, and looks for no others.
        effort: 0 times nothing and needs no GPU; 1 to 5 time ever more kernels.
        target: "sm_90" or "cpu", to build for another machine than this.
        emulate: Makes this GPU run the kernels and keep the limits of `target`, to test and time them.
        threads: Threads of each run on the CPU; 0 takes every core.
        cache_dir: Where kernels and timings are kept. None takes the user's cache, and "" keeps nothing.
    """
    options = _core.BuildOptions()
    options.target = _text("target", target, "sm_90")
    options.emulate = _flag("emulate", emulate)
    options.precision = _text("precision", precision, "fp16") or ("int8" if best else "")
    options.shapes = _sizes("shapes", shapes)
    options.min_shapes = _sizes("min_shapes", min_shapes)
    options.opt_shapes = _sizes("opt_shapes", opt_shapes)
    options.max_shapes = _sizes("max_shapes", max_shapes)
    options.keep_fp32 = _patterns("keep_fp32", keep_fp32)
    options.keep_fp16 = _patterns("keep_fp16", keep_fp16)
    options.int8.calibration_data = _path("calibration_data", calibration_data or "")
    options.int8.calibration_method = _text("calibration_method", calibration_method, "minmax")
    options.int8.calibration_cache = _path("calibration_cache", calibration_cache or "")
    if max_error is not None:
        options.int8.max_error = _converted("max_error", max_error, float, "a number")
    options.int8.best = _flag("best", best)
    options.super_kernels = _scopes(super_kernels, super_kernel_options)
    options.no_super_kernels = _flag("no_super_kernels", no_super_kernels)
    options.effort = _integer("effort", effort)
    where = _device_options(device, threads, cache_dir)
    if isinstance(model, bytes):
        return Engine(_core.Engine.build_from_bytes(model, options, where))
    if not isinstance(model, str | os.PathLike):
        raise Error(f"build takes a path or model.SerializeToString(), not {type(model).__name__}")
    return Engine(_core.Engine.build(os.fsencode(model), options, where))


def load(path: Path, *, device: str = "auto", threads: int = 0, cache_dir: Path | None = None) -> Engine:
    """Opens an engine file. It holds GPU code, so load only files that you trust.

    Where that code does not fit the device, the engine is built again from the model inside it, with a
    notice. The options are those of `build`.
    """
    where = _device_options(device, threads, cache_dir)
    return Engine(_core.Engine.load(os.fsencode(_path("path", path)), where))
