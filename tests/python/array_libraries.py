"""The libraries whose arrays an engine takes, behind one interface. A test skips where one is absent."""

import os

import numpy as np
import pytest

# JAX would otherwise take most of a GPU that other tests share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Foreign:
    """An array of a library that Ferrule knows only by DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class NumPy:
    def __init__(self, device):
        self.type = np.ndarray

    def put(self, array):
        return array.copy()

    def get(self, array):
        assert isinstance(array, self.type)
        return np.asarray(array)


class OnlyDLPack(NumPy):
    def put(self, array):
        return Foreign(array.copy())


class Torch:
    def __init__(self, device):
        self.torch = pytest.importorskip("torch")
        self.device = self.torch.empty(0, device=device).device

    def put(self, array):
        return self.torch.tensor(array, device=self.device)

    def get(self, array):
        assert array.device == self.device
        return array.cpu().numpy()

    def new_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def stall(self):
        self.torch.cuda._sleep(100_000_000)

    def is_busy(self):
        return not self.torch.cuda.current_stream().query()


class TorchOnHost(Torch):
    def __init__(self, device):
        super().__init__("cpu")


class CuPy:
    def __init__(self, device):
        if device == "cpu":
            pytest.skip("CuPy needs a GPU")
        self.cupy = pytest.importorskip("cupy")
        source = "for (long long start = clock64(); clock64() - start < 100000000;) {}"
        self.spin = self.cupy.RawKernel(f'extern "C" __global__ void spin() {{ {source} }}', "spin")

    def put(self, array):
        return self.cupy.array(array)

    def get(self, array):
        assert isinstance(array, self.cupy.ndarray)
        return array.get()

    def new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def stall(self):
        self.spin((1,), (1,), ())

    def is_busy(self):
        return not self.cupy.cuda.get_current_stream().done


class Jax:
    def __init__(self, device):
        self.jax = pytest.importorskip("jax")
        self.device = self.jax.devices(device.partition(":")[0])[0]

    def put(self, array):
        return self.jax.device_put(array, self.device)

    def get(self, array):
        assert array.devices() == {self.device}
        return np.asarray(array)
