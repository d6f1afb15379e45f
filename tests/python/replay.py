"""A GPU that is not there: `gpu.kernel(...)` calls `replay_kernel` of tests/profile/replay."""

import ctypes
import os
import time

CUPTI = os.environ["FERRULE_CUPTI"]
CONVERSIONS = {str: str.encode, int: ctypes.c_int64, float: ctypes.c_double}


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL(CUPTI.replace("libcupti.so", "libcuda.so"))
        self.library = ctypes.CDLL(CUPTI)
        self.library.replay_is_flushed.restype = ctypes.c_bool

    def __getattr__(self, name):
        function = getattr(self.library, f"replay_{name}")
        return lambda *values: function(*(CONVERSIONS[type(value)](value) for value in values))

    def wait_for_flush(self):
        while not self.is_flushed():
            time.sleep(0.01)


gpu = Gpu()
