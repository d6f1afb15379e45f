"""`devices`, `build`, `bench` and `inspect`, and how every command fails."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
import small_models as models
from small_models import normal

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
FOR_HOPPER = ("--target", "sm_90", "--effort", 0, "--precision", "fp16")


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.convolution(), "m.onnx")
    np.save("x.npy", normal(2, 8, 6, 6))


def only_error(result):
    errors = [line for line in result.stderr.splitlines() if not line.startswith("note: ")]
    assert len(errors) == 1 and errors[0].startswith("error: "), result.stderr
    assert result.stdout == ""
    return errors[0]


def test_version_help_and_devices(cli):
    assert cli("--version").stdout == f"ferrule {ferrule.__version__}\n"
    assert "--keep-fp32" in cli("bench", "--help").stdout
    assert cli("devices").stdout.splitlines()[-1].startswith("cpu")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give a command: devices, build, bench"),
        (
            "bnech m.onnx",
            "'bnech' is no command; give one of devices, build, bench",
        ),
        ("bench", "MODEL is required"),
        ("build m.onnx", "--output is required"),
        ("bench m.onnx --super-kernel a", "--super-kernel"),
        ("bench m.onnx \N{EN DASH}precision fp16", "typographic dash"),
        ("bench m.onnx --keep-fp16 conv", "need the precision int8"),
        ("bench m.onnx --device gpu", "use auto, cpu, cuda"),
        ("bench m.onnx --target 90", "such as sm_90"),
        ("bench m.onnx --emulate", "only another GPU can be emulated"),
        ("bench m.onnx --effort 9", "from 0 to 5"),
        ("bench m.onnx --threads -1", "threads is -1"),
        ("bench m.onnx --duration nan", "--duration is nan"),
        ("bench m.onnx --iterations 0", "1 or more"),
        ("bench m.onnx --streams 0", "from 1 to 256"),
        ("bench m.onnx --streams 257", "from 1 to 256"),
        ("bench m.onnx --shape 1x8x6x6", "as in input:1x3x224x224"),
        ("bench m.onnx --shape x:1x8x6x", "as in input:1x3x224x224"),
        ("bench m.onnx --shape x:-1x8x6x6", "as in input:1x3x224x224"),
        ("bench m.onnx --shape x:99999999999999999999", "as in input:1x3x224x224"),
        ("bench m.onnx --shape x:1 --shape x:2", "given twice"),
    ],
)
def test_wrong_usage_exits_with_2(cli, words, message):
    assert message in only_error(cli(*words.split(), status=2))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bench absent.onnx", "'absent.onnx': No such file"),
        ("bench absent.engine", "'absent.engine': No such file"),
        ("bench .", "Is a directory"),
        ("bench x.npy", "x.npy"),
        ("bench m.onnx --shape y:1x8x6x6", "'y'"),
        ("bench m.onnx --shape x:1x9x6x6", "1x9x6x6"),
        ("bench m.onnx --device cuda", "--device cpu"),
        ("build m.onnx -o m.engine --device cuda --target cpu", "contradicts"),
        ("bench m.onnx --json absent/r.json", "cannot write 'absent/r.json'"),
        ("build m.onnx -o absent/m.engine", "cannot write 'absent/m.engine'"),
        ("build m.onnx -o ./m.onnx", "the file that is being read"),
        ("run m.onnx --input x=x.npy -o x.npy/out", "cannot create the folder 'x.npy/out'"),
        ("run m.onnx -o out", "input 'x' is missing"),
    ],
)
def test_failures_give_one_message_and_leave_no_file(cli, words, message):
    assert message in only_error(cli(*words.split(), status=1, env=NO_GPU))
    assert sorted(os.listdir()) == ["m.onnx", "x.npy"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build apart/m.onnx -o apart/weights", "being read"),
        ("inspect apart/m.onnx --json apart/../apart/weights", "being read"),
        ("bench m.onnx --input x=x.npy --json x.npy", "being read"),
        ("bench m.onnx --input x.npy --profile link", "being read"),
        ("build m.onnx --precision int8 --calibration-data x.npy -o x.npy", "being read"),
        ("build m.onnx --precision int8 --calibration-cache scales -o scales", "being read"),
        (
            "build m.onnx --precision int8 --calibration-data x.npy --calibration-cache new -o ./new",
            "another use",
        ),
        ("bench m.onnx --json new --profile ./new", "another use"),
    ],
)
def test_a_result_replaces_no_input_and_no_other_result(cli, words, message):
    Path("apart").mkdir()
    onnx.save(models.convolution(), "apart/m.onnx", save_as_external_data=True, location="weights")
    Path("scales").write_text("TRT-8600-EntropyCalibration2\nx: 3d010204\n")
    Path("link").symlink_to("x.npy")

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    assert message in only_error(cli(*words.split(), status=1, env=NO_GPU))
    assert contents() == before


def test_damaged_files_are_refused(cli):
    cli("build", "m.onnx", "-o", "m.engine", "--device", "cpu")
    engine, model = Path("m.engine").read_bytes(), Path("m.onnx").read_bytes()
    for name, content, message in [
        ("cut.engine", engine[:-100], "is cut off"),
        ("altered.engine", engine[:-100] + bytes([engine[-100] ^ 1]) + engine[-99:], "was altered"),
        ("other.engine", b"ftrt" + engine[4:], "not a Ferrule engine"),
        ("empty.engine", b"", "is empty"),
        ("cut.onnx", model[: len(model) // 2], "cut"),
    ]:
        Path(name).write_bytes(content)
        error = only_error(cli("bench", name, status=1))
        assert name in error and message in error
    assert "already built" in only_error(cli("bench", "m.engine", "--precision", "fp16", status=2))
    assert "is an engine" in only_error(cli("build", "m.engine", "-o", "again.engine", status=1))


@pytest.mark.parametrize("shape", ["x:7x8x6x6", "x:7,8,6,6", "x: 7 X 8 \N{MULTIPLICATION SIGN} 6x6\r"])
def test_bench_reports_json(cli, device, shape):
    words = ("--device", device, "--precision", "fp16", "--warmup", 0, "--iterations", 12, "--json", "-")
    result = json.loads(cli("bench", "--shape", shape, "m.onnx", *words).stdout)
    assert result["inputs"] == [{"name": "x", "dtype": "float32", "shape": [7, 8, 6, 6]}]
    assert (result["runs"], result["copies_included"], result["precision"]) == (12, False, "fp16")
    assert 1e-5 < result["relative_error"] < 2e-3
    times = result["compute_us"]
    assert 0 < times["min"] <= times["median"] <= times["p99"]
    assert result["throughput_qps"] == pytest.approx(1e6 / times["mean"])
    assert result["build_s"] > 0 and device in result["device"]


def test_bench_runs_several_streams(cli, device):
    words = ("bench", "m.onnx", "--shape", "x:2x8x6x6", "--device", device, "--warmup", 0.01, "--copies")
    for streams in (1, 3):
        result = json.loads(cli(*words, "--streams", streams, "--iterations", 12, "--json", "-").stdout)
        assert (result["streams"], result["runs"]) == (streams, 12 * streams)
        assert result["copies_included"] == (device != "cpu")
        assert result["throughput_qps"] > 0 and result["relative_error"] < 2e-3
    assert "over 8 runs on 2 streams" in cli(*words, "--streams", 2, "--iterations", 4).stdout


def test_bench_checks_rows_of_a_fixed_batch_and_says_what_it_timed(cli):
    onnx.save(models.convolution(batch=16), "fixed.onnx")
    result = cli("bench", "fixed.onnx", "--duration", 0, "--warmup", 0, env=NO_GPU)
    assert result.stderr.startswith("note: using the CPU")
    assert "on 2 of 16 rows" in result.stdout and "not included" in result.stdout


def test_bench_refuses_to_time_a_wrong_engine(cli, device):
    text = "(float[8, 8] x) => (float[8, 8] y) { big = MatMul(x, up)  y = MatMul(big, down) }"
    models.save("overflow.onnx", text, up=normal(8, 8) * 2e4, down=normal(8, 8) * 1e-3)
    words = (
        "bench",
        "overflow.onnx",
        "--device",
        device,
        "--precision",
        "fp16",
        "--iterations",
        1,
        "--warmup",
        0,
    )
    assert "`ferrule check`" in only_error(cli(*words, status=1))
    assert "not checked" in cli(*words, "--no-check").stdout
    assert "drift" in only_error(cli("bench", "m.onnx", *words[2:], "--tolerance", 1e-6, status=1))


def test_bench_finds_an_overflow_in_any_row(cli, device):
    x = normal(9, 8, 6, 6)
    x[4] *= 1e6
    np.save("x.npy", x)
    words = ("bench", "m.onnx", "--input", "x.npy", "--device", device, "--precision", "fp16")
    assert "result is wrong" in only_error(cli(*words, status=1))


def test_inspect_describes_a_plan_without_its_gpu(cli):
    ranges = ("--min-shape", "x:1x8x6x6", "--opt-shape", "x:4x8x6x6", "--max-shape", "x:64x8x6x6")
    cli("build", "m.onnx", "-o", "m.engine", *FOR_HOPPER, *ranges, "--dump", "stages", env=NO_GPU)
    result = cli("inspect", "m.engine", "--json", "-", env=NO_GPU)
    description = json.loads(result.stdout)
    assert result.stderr == "" and os.listdir("stages")
    assert description["target"] == "sm_90"
    assert description["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["N", 16, 6, 6]}]
    assert description["symbols"] == [{"name": "N", "min": 1, "opt": 4, "max": 64}]
    (conv,) = (step for step in description["steps"] if step["kind"] == "conv")
    assert conv["onnx_nodes"] == ["c_node", "y_node"]
    assert conv["flops"] >= 2 * 4 * 16 * 36 * 72 and conv["bytes"] > 0
    assert conv["tensor_cores"] or conv["fallback_reason"]
    assert conv["tactic"] in [variant["tactic"] for variant in conv["variants"]]
    assert description["arena_bytes"] >= description["peak_live_bytes"]
    assert "c_node, y_node" in cli("inspect", "m.engine").stdout


def test_only_a_gpu_emulates_another(cli):
    result = cli("bench", "m.onnx", "--target", "sm_86", "--emulate", status=1, env=NO_GPU)
    assert "the CPU cannot emulate sm_86" in only_error(result)


def test_a_model_is_tuned_for_the_inputs_that_are_given(cli):
    description = json.loads(
        cli("inspect", "m.onnx", "--input", "x.npy", "--device", "cpu", "--json", "-").stdout
    )
    assert description["symbols"] == [{"name": "N", "min": 0, "opt": 2, "max": None}]


def test_names_never_reach_the_terminal_raw(cli):
    model = models.convolution()
    model.graph.node[0].name = "\x1b[2Jconv\n\x9b"
    onnx.save(model, "names.onnx")
    assert "\\x1b[2Jconv\\x0a\\xc2\\x9b" in cli("inspect", "names.onnx", "--device", "cpu").stdout
    output = cli("inspect", "names.onnx", "--device", "cpu", "--json", "-").stdout
    assert output.isascii() and "\x1b" not in output
    assert any("\x1b[2Jconv\n\x9b" in step["onnx_nodes"] for step in json.loads(output)["steps"])


def test_the_same_model_gives_the_same_bytes_from_any_folder(cli):
    os.mkdir("elsewhere")
    shutil.copy("m.onnx", "elsewhere")
    cli("build", "m.onnx", "-o", "a.engine", *FOR_HOPPER, "--no-cache")
    cli("build", os.path.abspath("elsewhere/m.onnx"), "-o", "b.engine", *FOR_HOPPER, "--cache-dir", "cache")
    assert Path("a.engine").read_bytes() == Path("b.engine").read_bytes()


def test_a_full_disk_leaves_the_earlier_engine(cli):
    cli("build", "m.onnx", "-o", "m.engine", "--device", "cpu")
    earlier = Path("m.engine").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = cli("build", "m.onnx", "-o", "m.engine", "--device", "cpu", status=1, preexec_fn=limit_file_size)
    assert "cannot write 'm.engine'" in only_error(result)
    assert Path("m.engine").read_bytes() == earlier
    assert sorted(os.listdir()) == ["m.engine", "m.onnx", "x.npy"]


def test_a_killed_build_leaves_the_earlier_engine_and_the_cache_whole(cli, program):
    """A terminal shows the progress bar, which tells when the build is among its kernels."""
    words = ("build", "m.onnx", *map(str, FOR_HOPPER))
    cli(*words, "-o", "m.engine", "--no-cache")
    earlier = Path("m.engine").read_bytes()
    screen, terminal = pty.openpty()
    command = [program, *words, "-o", "m.engine", "--cache-dir", "cache"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as build:
        os.close(terminal)
        shown = b""
        while b"[#" not in shown:
            shown += os.read(screen, 1000)
        build.send_signal(signal.SIGKILL)
    os.close(screen)
    assert Path("m.engine").read_bytes() == earlier
    cli(*words, "-o", "again.engine", "--cache-dir", "cache")
    assert Path("again.engine").read_bytes() == earlier
