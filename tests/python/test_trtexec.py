"""`ferrule trtexec`: what scripts that were written for trtexec depend on."""

import json
import math
import os
import re
import signal
import statistics
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import small_models as models
from small_models import normal

QUICK = {"--warmUp": "0", "--duration": "0", "--builderOptimizationLevel": "0"}
LOG_LINE = re.compile(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[([VIWE])\] (.*)")
RANGE = "--minShapes=x:1x8x6x6 --optShapes=x:4x8x6x6 --maxShapes=x:16x8x6x6"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.convolution(), "m.onnx")
    normal(2, 8, 6, 6).tofile("x.bin")


@pytest.fixture
def device_flag(device):
    return f"--device={'cpu' if device == 'cpu' else device.partition(':')[2] or 0}"


@pytest.fixture
def trtexec(cli, device_flag):
    """Takes a command line without quotes, and returns its log by level: "I", "W" ..."""

    def run(line, status=0):
        defaults = [f"{flag}={value}" for flag, value in QUICK.items() if flag not in line]
        result = cli("trtexec", device_flag, *defaults, *line.split(), status=status)
        first, *lines, last = result.stdout.splitlines()
        assert first.startswith("&&&& RUNNING Ferrule.trtexec [Ferrule v")
        assert last == first.replace("RUNNING", "FAILED" if status else "PASSED")
        log = dict.fromkeys("VIWE", "")
        for levels, stream in ("VI", lines), ("WE", result.stderr.splitlines()):
            for match in map(LOG_LINE.fullmatch, stream):
                assert match and match[1] in levels, stream
                log[match[1]] += match[2] + "\n"
        return log

    return run


def load(path):
    return json.loads(Path(path).read_text())


def exported(path="o.json"):
    """The first output."""
    output = load(path)[0]
    return np.array(output["values"]).reshape([int(size) for size in output["dimensions"].split("x")])


def right_output():
    return models.onnx_runtime("m.onnx", {"x": normal(2, 8, 6, 6)})[0]


def test_the_summary_agrees_with_the_exported_times(trtexec, device):
    log = trtexec(
        "--onnx=m.onnx --iterations=21 --streams=2 --threads --avgRuns=20 --percentile=50,99.5 "
        "--exportTimes=t.json"
    )
    times = load("t.json")
    assert len(times) == 42 and "Timing trace has 42 queries" in log["I"]
    assert log["I"].count("Average on 20 runs - GPU latency: ") == 2
    assert len(re.findall(".*(?:Throughput|Selected Device).*", log["I"] + log["W"])) == 2
    assert [query["startH2dMs"] for query in times] == sorted(query["startH2dMs"] for query in times)
    for query in times:
        assert query["latencyMs"] == pytest.approx(
            query["h2dMs"] + query["computeMs"] + query["d2hMs"], rel=1e-4
        )
        assert (
            query["endH2dMs"] - 1e-3
            <= query["startComputeMs"]
            < query["endComputeMs"]
            <= query["startD2hMs"] + 1e-3
        )
        assert query["startEnqMs"] < query["endEnqMs"] and (query["h2dMs"] > 0) == (device != "cpu")

    block = log["I"].split("=== Performance summary ===\n")[1].split("\n\n")[0]
    summary = dict(line.split(": ") for line in block.splitlines())
    assert ", ".join(summary) == (
        "Throughput, Latency, Enqueue Time, H2D Latency, GPU Compute Time, D2H Latency, "
        "Total Host Walltime, Total GPU Compute Time"
    )
    wall_ms = max(query["endD2hMs"] for query in times) - times[0]["startH2dMs"]
    assert float(summary["Throughput"].removesuffix(" qps")) == pytest.approx(42e3 / wall_ms, rel=1e-4)
    compute = sorted(query["computeMs"] for query in times)
    wanted = {
        "min": compute[0],
        "max": compute[-1],
        "mean": statistics.mean(compute),
        "median": statistics.median(compute),
    }
    wanted |= {f"percentile({p}%)": compute[41 - math.floor((1 - p / 100) * 42)] for p in (50, 99.5)}
    found = {name: float(ms) for name, ms in re.findall(r"(\S+) = (\S+) ms", summary["GPU Compute Time"])}
    assert list(found) == list(wanted) and found == pytest.approx(wanted, rel=1e-4)


def test_the_warm_up_is_left_out_and_the_duration_is_met(trtexec):
    log = trtexec(
        "--onnx=m.onnx --warmUp=30 --duration=0.05 --idleTime=2 --sleepTime=5 --exposeDMA "
        "--noDataTransfers=0 --exportTimes=t.json"
    )
    starts = [query["startComputeMs"] for query in load("t.json")]
    assert starts[0] >= 30 and starts[-1] >= 80 and min(np.diff(starts)) >= 2
    assert "Warmup completed 0 " not in log["I"] and "Data transfers: Disabled" in log["I"]
    assert "--noDataTransfers=0 turns the switch on" in log["W"]
    assert {query["h2dMs"] for query in load("t.json")} == {0}


def test_an_engine_is_saved_loaded_and_profiled(trtexec, cli):
    log = trtexec(
        f"--onnx=m.onnx {RANGE} --noTF32 --saveEngine=m.engine --buildOnly --dumpLayerInfo "
        "--exportLayerInfo=names.json --verbose"
    )
    assert "Throughput" not in log["I"] and "fuses c_node + y_node" in log["V"]
    names = load("names.json")
    assert "c_node + y_node" in names["Layers"] and names["Bindings"] == ["x", "y"]

    log = trtexec(
        "--loadEngine=m.engine --shapes='x':2x8x6x6 --loadInputs=*:x.bin --useCudaGraph "
        "--useSpinWait --dumpProfile --dumpOutput "
        "--exportProfile=p.json --exportTimes=t.json --exportOutput=o.json --dumpRawBindingsToFile "
        "--exportLayerInfo=layers.json --profilingVerbosity=detailed --dumpOptimizationProfile"
    )
    assert "Throughput" in log["I"] and "y: (2x16x6x6)" in log["I"]
    assert "min=1x8x6x6, opt=4x8x6x6, max=16x8x6x6" in log["I"]
    assert models.relative_error(exported(), right_output()) < 1e-5
    assert (
        models.relative_error(np.fromfile("y.output.2.16.6.6.fp32.raw", np.float32), right_output().ravel())
        < 1e-5
    )
    assert Path("x.input.2.8.6.6.fp32.raw").read_bytes() == Path("x.bin").read_bytes()

    count, *rows = load("p.json")
    assert count == {"count": 10} and "=== Profile (10 iterations ) ===" in log["I"]
    assert [row["name"] for row in rows if row["name"] != "(outside the steps)"] == names["Layers"]
    assert all(list(row) == ["name", "timeMs", "averageMs", "medianMs", "percentage"] for row in rows)
    assert sum(row["percentage"] for row in rows) == pytest.approx(100, abs=0.01)
    [layer] = [layer for layer in load("layers.json")["Layers"] if layer["LayerType"] == "Convolution"]
    assert layer["Metadata"] == "[ONNX Layer: c_node]\x1e[ONNX Layer: y_node]"
    assert (
        layer["Outputs"][0]["Dimensions"] == [2, 16, 6, 6]
        and "FP32" in layer["Outputs"][0]["Format/Datatype"]
    )

    assert "--exportOutput, and no times" in cli("report", "o.json", status=1).stderr
    report = json.loads(cli("report", "p.json", "--format", "json").stdout)
    assert report["total_kernel_ns"] == pytest.approx(1e6 * sum(row["timeMs"] for row in rows), rel=1e-3)
    assert json.loads(cli("report", "t.json", "--format", "json").stdout)["total_kernel_ns"] > 0
    assert "c_node" in cli("report", "layers.json").stdout
    assert "from 1 to 16" in trtexec("--loadEngine=m.engine --shapes=x:17x8x6x6", status=1)["E"]
    assert "engine format 1" in trtexec("--loadEngine=m.engine --getPlanVersionOnly")["I"]
    assert "average time" in trtexec("--loadEngine=m.engine --timeDeserialize")["I"]


@pytest.mark.parametrize(
    ("flags", "shapes", "warning"),
    [
        ("", "1 1 1 1", "no shape is given"),
        ("--shapes=*:3x8x6x6", "3 3 3 3", ""),
        ("--maxShapes=x:5x8x6x6", "5 5 5 5", "filled in"),
        ("--minShapes=x:2x8x6x6 --maxShapes=x:5x8x6x6 --shapes=x:3x8x6x6", "2 5 5 3", "filled in"),
        (f"--profile=0 {RANGE} --profile=1 --optShapes=x:32x8x6x6 --useProfile=1", "1 32 32 32", "filled in"),
    ],
)
def test_shapes_are_completed_as_in_trtexec(trtexec, flags, shapes, warning):
    log = trtexec(f"--onnx=m.onnx --dumpOptimizationProfile {flags}")
    assert re.findall(r"(?:min=|opt=|max=|dimensions )(\d+)x8x6x6", log["I"]) == shapes.split()
    assert warning in log["W"]


def test_awkward_names_shared_sizes_and_shape_tensors(trtexec):
    model = models.model_of(
        "(float[N, 6] a, float[N, M] b, int64[2] sizes) => (float[P, Q] y) { s = Div(a, b)  y = "
        "Reshape(s, sizes) }"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "a:0"
    model.graph.output[0].name = model.graph.node[1].output[0] = '../y\n"'
    onnx.save(model, "m.onnx")
    np.zeros(4, np.float32).tofile("b:0.bin")
    log = trtexec(
        "--onnx=m.onnx --shapes=a:0:4x6,sizes:3x8 --loadInputs='b':b:0.bin --exportOutput=o.json "
        "--dumpRawBindingsToFile"
    )
    assert "'b' has dynamic dimensions and no shape is given, so it is built for 4x1" in log["W"]
    assert load("o.json") == [{"name": '../y\n"', "dimensions": "3x8", "values": [None] * 24}]
    assert Path("_.._y__.output.3.8.fp32.raw").exists()


def test_io_formats_change_the_buffers_and_stay_in_the_engine(trtexec):
    text = """(float[2, 3] x, int64[2] i, bool c) => (float[2, 3] y, float[2, 3] z) {
        y = Gather(x, i)
        z = If (c) <then_branch = t () => (float[2, 3] a) { a = Add(x, y) },
                    else_branch = e () => (float[2, 3] b) { b = Neg(x) }>
    }"""
    models.save("m.onnx", text)
    x = normal(2, 3).astype(np.float16)
    x.tofile("x.bin")
    np.array([1, 0], np.int32).tofile("i.bin")
    trtexec(
        "--onnx=m.onnx --inputIOFormats=fp16:chw,int32:hwc+chw,bool:chw --outputIOFormats=fp16:chw "
        "--saveEngine=m.engine --skipInference"
    )
    trtexec(
        "--loadEngine=m.engine --loadInputs=x:x.bin,i:i.bin --outputIOFormats=chw --dumpRawBindingsToFile"
    )
    assert np.array_equal(np.fromfile("y.output.2.3.fp16.raw", np.float16), x[::-1].ravel())
    assert np.array_equal(np.fromfile("z.output.2.3.fp16.raw", np.float16), (x + x[::-1]).ravel())
    assert (
        "is fp16 in the engine" in trtexec("--loadEngine=m.engine --outputIOFormats=fp32:chw", status=1)["E"]
    )


def test_layer_precisions_keep_nodes_in_fp32(trtexec):
    text = "(float[8, 8] x) => (float[8, 8] y) { big = MatMul(x, up)  y = MatMul(big, down) }"
    models.save("m.onnx", text, up=normal(8, 8) * 2e4, down=normal(8, 8) * 1e-3)
    line = "--onnx=m.onnx --fp16 --exportOutput=o.json --layerPrecisions=*_node:fp32"
    assert "no effect without --precisionConstraints" in trtexec(line)["W"]
    assert None in load("o.json")[0]["values"]
    trtexec(f"{line} --precisionConstraints=obey")
    assert None not in load("o.json")[0]["values"]
    assert "asks for int8 in 'y_node'" in trtexec(f"{line},y_node:int8 --precisionConstraints=prefer")["W"]
    trtexec(f"{line},y_node:int8 --precisionConstraints=obey", status=1)


def save_two_products(*scaled):
    text = "(float[16, 16] x) => (float[16, 16] y) { a = MatMul(x, w)  b = MatMul(a, w)  y = Softmax(b) }"
    models.save("m.onnx", text, w=normal(16, 16) / 4)
    Path("c").write_text("TRT-8600-EntropyCalibration2\n" + "".join(f"{name}: 3d010204\n" for name in scaled))


@pytest.mark.parametrize(
    ("scaled", "flag", "why"),
    [
        ("xa", "layerPrecisions=a_node:int8,b_node:int8", None),
        ("xa", "layerOutputTypes=a_node:int8", None),
        ("x", "layerPrecisions=a_node:int8,b_node:int8", "'b_node', but its input 'a' has no scale"),
        ("xa", "layerPrecisions=y_node:int8", "'y_node', but it computes in floats"),
        ("xa", "layerOutputTypes=b_node:int8", "'b_node', but its result is stored in floats"),
    ],
)
def test_int8_for_a_layer_is_held_against_the_built_engine(trtexec, scaled, flag, why):
    save_two_products(*scaled)
    line = f"--onnx=m.onnx --int8 --calib=c --skipInference --{flag}"
    obeying = trtexec(f"{line} --precisionConstraints=obey --saveEngine=e", status=1 if why else 0)
    assert Path("e").exists() == (why is None)
    for said in (obeying["E"], trtexec(f"{line} --precisionConstraints=prefer")["W"]):
        assert re.findall("asks for int8 in (.*)", said) == ([why] if why else [])


def test_a_converted_input_or_output_keeps_its_scale(trtexec):
    text = "(float[16, 16] x) => (float[16, 16] a, float[16, 16] y) { a = MatMul(x, w)  y = MatMul(a, w) }"
    save_two_products("x", "a")
    models.save("m.onnx", text, w=normal(16, 16) / 4)
    formats = "--inputIOFormats=fp16:chw --outputIOFormats=fp16:chw"
    log = trtexec(
        f"--onnx=m.onnx --int8 --calib=c {formats} --precisionConstraints=obey --layerPrecisions=*_node:int8"
    )
    assert "no scale" not in log["W"]


def test_unfused_tensors_include_the_quantised_ones(trtexec):
    save_two_products("x", "a")
    x = normal(16, 16).astype(np.float16).astype(np.float32)
    x.tofile("x.bin")
    trtexec(
        "--onnx=m.onnx --int8 --calib=c --loadInputs=x:x.bin --markUnfusedTensorsAsDebugTensors "
        "--saveAllDebugTensors=numpy"
    )
    saved = [np.load(path) for path in sorted(Path().glob("*.npy"))]
    assert [array.dtype for array in saved[:2]] == [np.int8] * 2
    np.testing.assert_array_equal(saved[0], np.clip(np.round(x * 127 / 4), -128, 127))


def test_reference_outputs_pass_and_fail_by_each_loss(trtexec):
    right = right_output()
    wrong = right.copy()
    wrong.flat[:10] += 2
    right.tofile("right.bin")
    wrong.tofile("wrong.bin")
    cosine = np.vdot(right, wrong) / np.linalg.norm(right) / np.linalg.norm(wrong)
    losses = {
        "l0": 10 / right.size,
        "l1": 20 / right.size,
        "l2": 40 / right.size,
        "lInf": 2,
        "cos": 1 - cosine,
    }
    line = "--onnx=m.onnx --noTF32 --shapes=x:2x8x6x6 --accuracyThreshold=1e-4 --atol=1e-3"
    pair = "--loadInputs=x:x.bin --loadRefOutputs=y:{}.bin".format
    trtexec(f"{line} {pair('right')}")
    for algorithm, loss in losses.items():
        log = trtexec(
            f"{line} --accuracyAlgorithm={algorithm} --refPair=0 {pair('right')} --refPair=1 {pair('wrong')}",
            status=1,
        )
        assert [float(text) for text in re.findall(r"loss = (\S+),", log["I"])] == pytest.approx(
            [0, loss], rel=1e-2, abs=1e-4
        )
        assert "the loss of 1 output is above" in log["E"]


def test_debug_tensors_include_those_that_are_fused_away(trtexec):
    line = "--onnx=m.onnx --noTF32 --shapes=x:2x8x6x6 --loadInputs=x:x.bin"
    trtexec(
        f"{line} --markDebug=c --saveDebugTensors=c:c.bin --markUnfusedTensorsAsDebugTensors "
        "--saveAllDebugTensors=summary,numpy"
    )
    before_relu = np.fromfile("c.bin", np.float32)
    assert (
        before_relu.min() < 0
        and models.relative_error(np.maximum(before_relu, 0), right_output().ravel()) < 1e-5
    )
    [path] = Path().glob("*_y.npy")
    assert models.relative_error(np.load(path), right_output()) < 1e-5
    summary = {tensor["name"]: tensor for tensor in load("tensor_summary.json")["tensors"]}
    assert summary["y"]["min"] == 0 and summary["c"]["min"] == pytest.approx(before_relu.min(), rel=1e-4)


def test_a_timing_cache_keeps_its_records_and_another_tools_is_left_alone(trtexec, device):
    line = "--onnx=m.onnx --skipInference --timingCacheFile=c.cache"
    Path("c.cache").write_bytes(b"\x89\x01TensorRT's")
    assert "left untouched" in trtexec(line)["W"]
    assert Path("c.cache").read_bytes() == b"\x89\x01TensorRT's"

    whole = b"FERRULE TIMING CACHE 1\n" + b"a" * 32 + b" 3\n1\n2"
    Path("c.cache").write_bytes(whole + b"b" * 32 + b" 99\ncut")
    if device != "cpu":
        assert "lacks" in trtexec(f"{line} --errorOnTimingCacheMiss", status=1)["E"]
    assert "Loaded 1 record " in trtexec(line)["I"]
    saved = Path("c.cache").read_bytes()
    assert saved == whole if device == "cpu" else len(saved) > 1000
    trtexec(f"{line} --errorOnTimingCacheMiss")


def test_int8_takes_scales_from_a_cache_or_makes_them_up(trtexec):
    log = trtexec("--onnx=m.onnx --int8 --saveEngine=m.engine")
    assert "PLACEHOLDERS" in log["W"] and "FP32+FP16+INT8" in log["I"] and "precision: int8" in log["I"]
    assert "PLACEHOLDERS" in trtexec("--loadEngine=m.engine")["W"]
    Path("c").write_text("TRT-8600-EntropyCalibration2\nx: 3d010204\n")
    assert "PLACEHOLDERS" not in trtexec("--onnx=m.onnx --int8 --calib=c")["W"]
    assert "kept in fp16 for speed" in trtexec("--onnx=m.onnx --best --calib=c")["W"]


def test_flags_without_effect_warn_once(trtexec):
    idle = ["useManagedMemory", "tacticSources=+CUBLAS", "explicitBatch", "vc", "sparsity=enable"]
    log = trtexec("--onnx=m.onnx --fp16 --memPoolSize=workspace:15360MiB --vc --" + " --".join(idle))
    assert [log["W"].count(f"--{flag.split('=')[0]} has no effect") for flag in idle] == [1] * 5
    assert "workspace: 15360 MiB" in log["I"] and "Engine precision: fp16" in log["I"]
    log = trtexec(
        "--onnx=m.onnx --stronglyTyped --fp16 --memPoolSize=workspace:2GB --noCudaGraph "
        "--noSpinWait --includeDataTransfers"
    )
    assert (
        "workspace: 2048 MiB" in log["I"] and "keeps the model's types" in log["W"] and "fp16" not in log["I"]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--fp61", "Unknown option: --fp61"),
        ("--iterations 5", "Unknown option: 5"),
        ("--fp16 --fp16", "given twice"),
        ("\N{EN DASH}fp16", "en dash"),
        ("-\N{EM DASH}fp16", "typographic dash"),
        ("--iterations=ten", "must be a number"),
        ("--iterations=2.5", "whole number"),
        ("--percentile=101", "from 0 to 100"),
        ("--saveEngine=", "needs a value"),
        ("--saveEngine=./m.onnx", "being read"),
        ("--int8 --calib=x.bin --saveEngine=x.bin", "being read"),
        ("--exportTimes=new.json --exportProfile=./new.json", "another use"),
        *(
            (
                f"--loadInputs=x:x.bin --loadRefOutputs=y:x.bin --accuracyThreshold=1 --{flag}",
                f"and --{flag} cannot",
            )
            for flag in ("skipInference", "timeDeserialize", "getPlanVersionOnly")
        ),
        ("--exportTimes=absent/t.json", "No such file"),
        ("--loadEngine=a --saveEngine=b", "cannot be given together"),
        ("--useCudaGraph --noCudaGraph", "cannot be given together"),
        ("--memPoolSize=work:1", "unknown pool"),
        ("--memPoolSize=workspace:1Q", "takes one such as"),
        ("--profile=1", "count from 0"),
        ("--int8 --calib=missing.cache", "missing.cache"),
        ("--fp8", "wrong precision"),
        ("--useDLACore=0", "DLA"),
        ("--plugins=a.so --plugins=b.so", "plugins are written"),
        ("--sparsity=force", "overwrites"),
        ("--inputIOFormats=fp16:hwc8", "only the plain layout"),
        ("--inputIOFormats=int8:chw", "cannot become int8"),
        ("--shapes=input:1x8x6x6", "inputs are 'x'\nEngine set up failed"),
        ("--loadInputs=x:x.bin", "twice as wide"),
        ("--loadRefOutputs=y:x.bin", "needs --loadInputs"),
        ("--markDebug=absent", "makes a tensor 'absent'"),
        ("--loadEngine=tensorrt.plan", "built by TensorRT"),
    ],
)
def test_refuses_with_the_reason(trtexec, flags, message):
    Path("tensorrt.plan").write_bytes(b"ftrt" + bytes(100))
    assert message in trtexec(f"--onnx=m.onnx {flags}", status=1)["E"]


def test_help_no_model_and_no_gpu(cli, program):
    assert "PASSED" in cli("trtexec").stdout
    assert "Model missing or format not recognized" in cli("trtexec", "--fp16", status=1).stderr
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "--device=cpu" in cli("trtexec", "--onnx=m.onnx", status=1, env=no_gpu).stderr
    Path("trtexec").symlink_to(program.with_name("ferrule-trtexec"))
    printed = subprocess.run(["./trtexec", "-h"], capture_output=True, text=True, check=True).stdout
    assert "--saveEngine" in printed and "PASSED" not in printed


def test_an_endless_run_reports_when_it_is_interrupted(program, device_flag):
    command = [
        program,
        "trtexec",
        "--onnx=m.onnx",
        device_flag,
        "--duration=-1",
        "--warmUp=0",
        "--idleTime=1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any("Starting inference" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "Throughput" in process.stdout.read() and process.wait() == 0
