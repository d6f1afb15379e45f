"""The kinds of array that a run takes and returns. No library is imported until one of its arrays is seen."""

import contextlib
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule._core import ArrayLibrary, Error, Result

_DLPACK_HOSTS = (1, 3)
_DLPACK_DEFAULT_STREAM = 1


def dtype_named(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error("NumPy has no bfloat16: install ml_dtypes to use such inputs and outputs") from error
    return np.dtype(ml_dtypes.bfloat16)


class Kind:
    """NumPy's arrays, and all that NumPy can read. The other kinds derive from it."""

    # Only a library that has a current stream has this. Its memory is ordered by that stream, so a run there
    # need not be waited for.
    library: ArrayLibrary | None = None

    def on_gpu(self, array: Any) -> bool:
        return False

    def current_stream(self, gpu: int) -> int:
        return 0

    def as_input(self, value: Any) -> Any:
        """The array itself if it is dense, or else a copy that is."""
        array = np.asarray(value)
        if array.dtype.hasobject or array.dtype.kind in "SU":
            raise TypeError(f"it holds {array.dtype.name} elements, not numbers")
        return np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")

    def as_output(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise TypeError("it cannot be written")
        if not array.flags.c_contiguous or not array.dtype.isnative:
            raise TypeError("it is not contiguous in row-major order and this machine's byte order")
        return np.asarray(array)

    def export(self, array: Any) -> object:
        """What the native module takes, for work on the array's own stream."""
        return array.dtype.name, array.shape, array.reshape(-1).view(np.uint8)

    def export_to(self, array: Any, stream: int) -> object:
        """As `export`, and makes another library's stream wait for the array."""
        if not self.on_gpu(array):
            return self.export(array)
        return array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM)

    def adopt(self, result: Result) -> Any:
        return result._host_bytes().view(dtype_named(result.dtype)).reshape(result.shape)


class _Torch(Kind):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        # The public way makes a Stream object, which takes longer than all the rest of a run.
        self._raw_stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
        )
        self.library = ArrayLibrary(
            type=torch.Tensor,
            export=self._to_dlpack,
            fields=None,
            is_lazy=torch.Tensor.is_neg,
            current_gpu=getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device),
            current_stream=self._raw_stream,
            maker=self._maker,
            adopt=self.adopt,
        )

    def _maker(self, shape: tuple[int, ...], dtype: str, gpu: int, is_current: bool) -> Callable[[], Any]:
        torch, element = self._torch, getattr(self._torch, dtype)
        if is_current:
            strides = tuple(math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape)))
            # What PyTorch's own compiled code allocates with, in a fifth of the time.
            with contextlib.suppress(AttributeError):
                return functools.partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, element)
        return functools.partial(torch.empty, shape, dtype=element, device=gpu)

    def on_gpu(self, array: Any) -> bool:
        return array.is_cuda

    def current_stream(self, gpu: int) -> int:
        return self._raw_stream(gpu)

    def as_input(self, value: Any) -> Any:
        # DLPack would drop the sign of a lazily negated view.
        return value if value.is_contiguous() and not value.is_neg() else value.resolve_neg().contiguous()

    def as_output(self, array: Any) -> Any:
        if array.is_neg():
            raise TypeError("it is a lazily negated view")
        return array

    def export(self, array: Any) -> object:
        return self._to_dlpack(array)

    def export_to(self, array: Any, stream: int) -> object:
        return super().export_to(array.detach(), stream)

    def adopt(self, result: Result) -> Any:
        return self._torch.from_dlpack(result.__dlpack__())


class _CuPy(Kind):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._to_dlpack = operator.methodcaller("__dlpack__", stream=-1)
        # `flags` makes an object, which takes longer than reading all the rest.
        is_dense = "_c_contiguous" if hasattr(cupy.ndarray, "_c_contiguous") else "flags.c_contiguous"
        self.library = ArrayLibrary(
            type=cupy.ndarray,
            export=self._to_dlpack,
            fields=operator.attrgetter("dtype", is_dense, "shape", "data.ptr"),
            is_lazy=None,
            current_gpu=cupy.cuda.get_device_id,
            current_stream=self.current_stream,
            maker=self._maker,
            adopt=self.adopt,
        )

    def _maker(self, shape: tuple[int, ...], dtype: str, gpu: int, is_current: bool) -> Callable[[], Any]:
        empty = functools.partial(self._cupy.ndarray, shape, dtype_named(dtype))

        def on_other_gpu() -> Any:
            with self._cupy.cuda.Device(gpu):
                return empty()

        return empty if is_current else on_other_gpu

    def on_gpu(self, array: Any) -> bool:
        return True

    def current_stream(self, gpu: int) -> int:
        return self._cupy.cuda.get_current_stream(gpu).ptr

    def as_input(self, value: Any) -> Any:
        return value if value.flags.c_contiguous else value.copy(order="C")

    def as_output(self, array: Any) -> Any:
        return array

    def export(self, array: Any) -> object:
        return self._to_dlpack(array)

    def adopt(self, result: Result) -> Any:
        return self._cupy.from_dlpack(result)


class _DLPack(Kind):
    """JAX's arrays, and those of any library whose streams are not known. Their runs are waited for."""

    def __init__(self, example: Any) -> None:
        namespace = getattr(example, "__array_namespace__", None)
        self._from_dlpack = getattr(namespace(), "from_dlpack", None) if namespace else None

    def on_gpu(self, array: Any) -> bool:
        return array.__dlpack_device__()[0] not in _DLPACK_HOSTS

    def as_input(self, value: Any) -> Any:
        return value

    def as_output(self, array: Any) -> Any:
        raise TypeError("only arrays of NumPy, PyTorch and CuPy are written in place")

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=_DLPACK_DEFAULT_STREAM) if self.on_gpu(array) else array.__dlpack__()

    def adopt(self, result: Result) -> Any:
        if not self._from_dlpack:
            return result if self.on_gpu(result) else super().adopt(result)
        array = self._from_dlpack(result)
        # JAX narrows 64 bits to 32 without a word, and large integers then wrap.
        if result.dtype.endswith("64") and str(array.dtype).endswith("32"):
            raise Error(
                f"an output is {result.dtype}, which the inputs' library would cut to {array.dtype}: in JAX, "
                'call jax.config.update("jax_enable_x64", True), or else cast the output in the model'
            )
        return array


NUMPY = Kind()
_kinds: dict[type, Kind] = {np.ndarray: NUMPY}
# A subclass shares the kind of its library's base class.
_LIBRARIES = (("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy))


def kind_of(array: Any) -> Kind:
    return _kinds.get(type(array)) or _kinds.setdefault(type(array), _find_kind(array))


def _find_kind(array: Any) -> Kind:
    for module, name, make in _LIBRARIES:
        base = getattr(sys.modules.get(module), name, None)
        if base and isinstance(array, base):
            return _kinds.get(base) or _kinds.setdefault(base, make(sys.modules[module]))
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return _DLPack(array)
    return NUMPY
