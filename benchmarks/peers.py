"""The peers of the GPU benchmark, each at its best settings in fp16, and the way that they are timed.

A peer turns a network and its input, both already on the GPU, into a function that queues one run on the
current stream. The PyTorch peers get their input channels-last, which spares them a conversion.
"""

import contextlib
import fcntl
import importlib.util
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import models

Run = Callable[[], object]

# The same rounds as in `ferrule bench`.
ROUND_US = 50e3
MOST_RUNS_IN_ROUND = 1000
FEWEST_RUNS = 10


@contextlib.contextmanager
def gpu_alone() -> Iterator[None]:
    """Held around all that is timed, tuning included, by every process of the benchmark."""
    with open(Path(tempfile.gettempdir()) / "ferrule-benchmark.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)


def warm_up(run: Run) -> None:
    for _ in range(3):
        run()
    torch.cuda.synchronize()


def channels_last(net: Any, x: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """Also folds the batch norms, if there are any."""
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in net.modules()):
        net = fuse(net)
    net = net.half().to(memory_format=torch.channels_last)
    return net, x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def fused_resnet(net: Any, x: torch.Tensor) -> torch.Tensor:
    """A ResNet of bottlenecks through cuDNN's fused convolution, bias, addition and ReLU."""

    def conv_relu(conv: Any, x: torch.Tensor) -> torch.Tensor:
        return torch.cudnn_convolution_relu(
            x, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, 1
        )

    x = net.maxpool(conv_relu(net.conv1, x))
    for stage in (net.layer1, net.layer2, net.layer3, net.layer4):
        for block in stage.children():
            downsample = getattr(block, "downsample", None)
            shortcut = x if downsample is None else getattr(downsample, "0")(x)
            y, last = conv_relu(block.conv2, conv_relu(block.conv1, x)), block.conv3
            x = torch.cudnn_convolution_add_relu(
                y, last.weight, shortcut, 1.0, last.bias, last.stride, last.padding, last.dilation, 1
            )
    return net.fc(net.avgpool(x).flatten(1))


def cudnn(net: Any, x: torch.Tensor) -> Run:
    has_bottlenecks = any(
        isinstance(module, torchvision.models.resnet.Bottleneck) for module in net.modules()
    )
    net, x = channels_last(net, x)
    return (lambda: fused_resnet(net, x)) if has_bottlenecks else (lambda: net(x))


def torch_compile(net: Any, x: torch.Tensor) -> Run:
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    net, x = channels_last(net, x)
    with gpu_alone():
        warm_up(lambda: net(x))  # cuDNN chooses its kernels now, so that compiling need not hold the GPU.
    unlocked = benchmarker.benchmark_gpu

    def locked(*arguments: Any, **options: Any) -> Any:
        with gpu_alone():
            return unlocked(*arguments, **options)

    benchmarker.benchmark_gpu = locked
    config.freezing, config.compile_threads = True, 2
    compiled = torch.compile(net)
    warm_up(lambda: compiled(x))
    benchmarker.benchmark_gpu = unlocked
    return lambda: compiled(x)


def export_in_fp16(net: Any, x: torch.Tensor) -> tuple[bytes, torch.Tensor]:
    """Returns the model and a buffer for its output."""
    net = net.half()
    with tempfile.TemporaryDirectory() as folder, gpu_alone():
        path = Path(folder) / "model.onnx"
        models.export(net, x, path)
        return path.read_bytes(), net(x).contiguous()


def tensorrt(net: Any, x: torch.Tensor) -> Run:
    import tensorrt as trt

    model, output = export_in_fp16(net, x)
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise RuntimeError(str(parser.get_error(0)))
    network.get_input(0).shape = tuple(x.shape)
    with gpu_alone():
        plan = builder.build_serialized_network(network, builder.create_builder_config())
    context = trt.Runtime(logger).deserialize_cuda_engine(plan).create_execution_context()

    def run() -> None:
        context.set_tensor_address(models.INPUT_NAME, x.data_ptr())
        context.set_tensor_address(models.OUTPUT_NAME, output.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("TensorRT did not run")

    return run


def onnx_runtime(net: Any, x: torch.Tensor) -> Run:
    import onnxruntime

    model, output = export_in_fp16(net, x)
    stream = str(torch.cuda.current_stream().cuda_stream)
    provider = ("CUDAExecutionProvider", {"user_compute_stream": stream, "prefer_nhwc": "1"})
    session = onnxruntime.InferenceSession(model, providers=[provider])
    if provider[0] not in session.get_providers():
        raise RuntimeError("its CUDA provider did not start")
    binding = session.io_binding()
    for bind, name, tensor in (
        (binding.bind_input, models.INPUT_NAME, x),
        (binding.bind_output, models.OUTPUT_NAME, output),
    ):
        bind(name, "cuda", 0, tensor.cpu().numpy().dtype.type, tuple(tensor.shape), tensor.data_ptr())
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return lambda: (session.run_with_iobinding(binding, options), x, output)


PEERS: dict[str, Callable[[Any, torch.Tensor], Run]] = {
    "cuDNN": cudnn,
    "torch.compile": torch_compile,
    "TensorRT": tensorrt,
    "onnxruntime": onnx_runtime,
}


def is_installed(peer: str) -> bool:
    if peer == "onnxruntime":
        import onnxruntime

        return "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    return peer != "TensorRT" or importlib.util.find_spec("tensorrt") is not None


def time_round(replay: Run, runs: int) -> list[float]:
    """Microseconds between the events that part replays queued back to back."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for event in events:  # The first replay finds the GPU idle, so it is not timed.
        replay()
        event.record()
    events[-1].synchronize()
    return [1000 * start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def median_us(replay: Run, warmup_s: float, duration_s: float) -> float:
    run_us = ROUND_US
    for seconds, fewest in ((warmup_s, 0), (duration_s, FEWEST_RUNS)):
        samples: list[float] = []
        while (left_us := seconds * 1e6 - sum(samples)) > 0 or len(samples) < fewest:
            wanted = max(math.ceil(left_us / run_us), fewest - len(samples))
            times = time_round(replay, max(1, int(min(wanted, ROUND_US / run_us, MOST_RUNS_IN_ROUND))))
            samples += times
            run_us = statistics.fmean(times)
    return statistics.median(samples)


def serve(peer: str, model: str, batch: int, connection: Connection) -> None:
    """The life of one peer's process: it prepares, says so, waits for its turn, and is timed."""
    try:
        torch.set_num_threads(2)
        torch.backends.cudnn.benchmark = True
        stream = torch.cuda.Stream()
        with torch.no_grad(), torch.cuda.stream(stream):
            x = models.MODELS[model].make_input(batch).cuda()
            run = PEERS[peer](models.MODELS[model].seeded().cuda(), x.half() if x.is_floating_point() else x)
            graph = torch.cuda.CUDAGraph()
            with gpu_alone():
                warm_up(run)
                with torch.cuda.graph(graph, stream=stream):
                    run()
                warm_up(graph.replay)
            connection.send({})
            connection.send({"us": median_us(graph.replay, *connection.recv())})
            connection.recv()  # Ending a process disturbs the GPU, so that waits until all are timed.
    except EOFError:
        pass
    except Exception as error:
        connection.send({"failure": f"{type(error).__name__}: {error}"[:500]})
