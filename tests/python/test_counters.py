"""`ferrule counters`, over replayed launches and CUPTI's real lists of metrics."""

import csv
import json
import re
import shlex

import pytest

from replayed import FIXTURES, Replayed

GROUPS = [
    "OpBasicInfo",
    "ArithmeticUtilization",
    "PipeUtilization",
    "Memory",
    "MemoryL0",
    "MemoryUB",
    "L2Cache",
]
GROUPS += ["ResourceConflictRatio"]
# The launches take 1, 2, 3 ... microseconds.
LAUNCHES = """
gpu.start()
gpu.launch("_Z8capturedv", 1, 77)
fill, gemm, sort = "_Z4fillPf", "_ZN2at6native4gemmIfEEvPT_", "_ZN12_GLOBAL__N_14sortEv"
for i, name in enumerate([fill, gemm, fill, "plain_c", fill, sort]):
    gpu.metric("gpu__time_duration.sum", 1000.0 * (i + 1))
    gpu.launch(name, i, 0)
"""


@pytest.fixture
def ferrule(program, tmp_path):
    return Replayed(program, tmp_path)


def rows(ferrule, group):
    return list(csv.DictReader((ferrule.profile.parent / f"{group}.csv").read_text().splitlines()))


def test_the_folder_of_a_recorded_launch(ferrule):
    recorded = json.loads((FIXTURES / "recorded_counters.json").read_text())
    code = f"""
        gpu.start(), gpu.gpu(0, "H100", 1)
        for name, value in {recorded}.items():
            gpu.metric(name, float(value))
        gpu.launch("_Z14bank_conflictsPf", 1, 0)
    """
    ferrule.run("counters", "--output", "results/today", code=code)
    folder = ferrule.profile.parent
    assert re.fullmatch(r"results/today/OPPROF_\d{14}_\w+", str(folder.relative_to(ferrule.folder)))
    assert list(folder.parent.iterdir()) == [folder]
    files = {f"{group}.csv" for group in GROUPS} | {
        "dump",
        "counter_data_0.bin",
        "profile.ferrule",
        "report.html",
    }
    assert {path.name for path in folder.rglob("*")} == files

    written = {title: value for group in GROUPS[1:] for title, value in rows(ferrule, group)[0].items()}
    assert {"dram__bytes_read.sum(byte)", "dram__bytes_read.sum.per_second(byte/s)"} < set(written)
    values = {title.split("(")[0]: float(value) for title, value in written.items() if "__" in title}
    assert len(values) == len(recorded) - 2
    assert values == pytest.approx({name: recorded[name] for name in values}, abs=1e-3)
    [basic] = rows(ferrule, "OpBasicInfo")
    assert float(basic["Task Duration(us)"]) == pytest.approx(recorded["gpu__time_duration.sum"] / 1000)
    assert [
        basic[key] for key in ["Op Name", "Grid", "Block", "Registers Per Thread", "Rated Freq(MHz)"]
    ] == [*("bank_conflicts(float*)", "8x2x1", "128x1x1", "32", "1980")]
    assert "lts__t_sector_hit_rate.pct" in ferrule.stdout and "has no metric" not in ferrule.stderr
    ferrule.run("report", folder, "--format", "json")
    report = json.loads(ferrule.stdout)
    assert report["total_kernel_ns"] == recorded["gpu__time_duration.sum"]
    assert any("bank" in finding["id"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("options", "measured"),
    [
        ("", [1]),
        ("--launch-skip 1 --launch-count 2", [2, 3]),
        ("--kernel-name fill --launch-skip 1 --launch-count 9", [3, 5]),
        ("--kernel-name gemm<float>", [2]),
        ("--kernel-name at::native::gemm", [2]),
        ("--kernel-name _ZN2at", [2]),
        ("--kernel-name sort|*n_c --launch-count 3", [4, 6]),
    ],
)
def test_chooses_launches(ferrule, options, measured):
    ferrule.run("counters", "--metrics", "BasicInfo", *options.split(), code=LAUNCHES)
    assert [float(row["Task Duration(us)"]) for row in rows(ferrule, "OpBasicInfo")] == measured


@pytest.mark.parametrize(
    ("options", "good_flushes", "work"),
    [
        ("", -1, "save flush restore flush again restore flush again free"),
        ("--cache-control none", -1, ""),
        ("--cache-control all", 1, "save flush restore again free"),
    ],
)
def test_each_pass_starts_cold_and_the_kernel_has_the_last_word(ferrule, options, good_flushes, work):
    code = f"import ctypes; gpu.driver.replay_tell_work(ctypes.c_int64({good_flushes}))" + LAUNCHES
    ferrule.run(
        "counters", "--metrics", "BasicInfo", *options.split(), code=code, status=int(good_flushes > 0)
    )
    assert " ".join(re.findall(r"\b(?:save|flush|restore|again|free)\b", ferrule.stdout)) == work


def test_chooses_a_step_by_any_of_its_nodes(ferrule):
    code = """
        gpu.start()
        for position in (1, 2):
            gpu.step(position, f"=conv{position}", f"relu,{position}", 10), gpu.launch("matrix", position, 0)
    """
    ferrule.run("counters", "--kernel-name", "relu,2", "--metrics", "L2Cache", code=code)
    [row] = rows(ferrule, "OpBasicInfo")
    assert (row["Op Name"], row["Kernel Symbol"], row["ONNX Nodes"]) == ("'=conv2", "matrix", "relu,2;=conv2")


def test_takes_msprofs_spellings(ferrule):
    application = shlex.join([*ferrule.command(LAUNCHES + "print(sys.argv[1:])"), "a b", "it's"])
    ferrule.run(
        "counters", f"--application={application}", "--aic-metrics=memoryub,l2cache,sm__ctas_launched.sum"
    )
    assert ferrule.stdout.startswith("""['a b', "it's"]""")
    written = {path.stem for path in ferrule.profile.parent.glob("*.csv")}
    assert written == {"OpBasicInfo", "MemoryUB", "L2Cache", "Requested"}


def test_a_metric_that_the_chip_lacks_gets_its_nearest_name(ferrule):
    metrics = "sm__inst_executed_pipe_tensor_op_gmma.sum,sm__ctas_launched.sum"
    ferrule.run("counters", "--metrics", metrics, code="gpu.chip('GA102')" + LAUNCHES, status=1)
    assert ferrule.stderr.count("GA102 has no metric") == 1
    assert "the nearest is sm__inst_executed_pipe_tensor_op_hmma.sum" in ferrule.stderr
    assert [title.split("(")[0] for title in rows(ferrule, "Requested")[0]][2:] == ["sm__ctas_launched.sum"]


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--kernel-name ill", LAUNCHES, "like 'ill' was made; the kernels were 'fill(float*)'"),
        ("--launch-skip 6", LAUNCHES, "after the first 6"),
        ("", "gpu.start()", "launched no kernel"),
        ("", "gpu.start(), gpu.launch_graph()", "outside a CUDA graph"),
        ("", "gpu.fail('cuptiRangeProfilerEnable', 35)" + LAUNCHES, "NVreg_RestrictProfilingToAdminUsers"),
        ("", "gpu.fail('cuptiRangeProfilerStart', 26)" + LAUNCHES, "another profiler"),
        ("", "gpu.fail('cuptiProfilerInitialize', 43)" + LAUNCHES, "MIG"),
    ],
)
def test_says_why_nothing_was_measured(ferrule, options, code, message):
    ferrule.run(
        "counters", "--metrics", "BasicInfo", *options.split(), code=code + "\nprint('ran')", status=1
    )
    assert (
        message in ferrule.stderr and ferrule.stdout == "ran\n" and not list(ferrule.folder.glob("OPPROF*"))
    )


def test_keeps_what_was_measured_before_a_kill(ferrule):
    ferrule.run("counters", "--metrics", "BasicInfo", code=LAUNCHES + "os.kill(os.getpid(), 9)", status=137)
    assert len(rows(ferrule, "OpBasicInfo")) == 1 and "signal 9" in ferrule.value(
        "SELECT cut_short FROM profile"
    )


@pytest.mark.parametrize("chip", ["sm_80", "ga102", "AD102", "GH100", "sm_100", "sm_120"])
def test_every_group_is_whole_on_recent_chips(cli, chip):
    listed = cli("counters", "--list-metrics", "--chip", chip, "--metrics", "Default")
    assert listed.stderr == "" and {line.split()[0] for line in listed.stdout.splitlines()[1:]} == set(GROUPS)


def test_lists_metrics_without_a_gpu(cli):
    words = ["counters", "--list-metrics", "--chip"]
    assert re.search(r"^dram__bytes_read +byte +# of bytes read", cli(*words, "GH100").stdout, re.MULTILINE)
    misspelt = cli(*words, "GH100", "--metrics", "dram__byte_read,lts__t_sector_hit_rate.pc", status=1).stderr
    assert (
        "nearest is dram__bytes_read.sum\n" in misspelt
        and "nearest is lts__t_sector_hit_rate.pct" in misspelt
    )
    assert "GA102" in cli(*words, "H100", status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--metrics Cache true", "L2Cache"),
        ("--cache-control some true", "none"),
        ("--launch-count 0 true", "--launch-count"),
        ("--config case.json true", "give one of"),
        ("--application 'open", "quote"),
        ("--chip GH100 true", "--list-metrics"),
    ],
)
def test_wrong_usage(cli, words, message):
    assert message in cli("counters", *words.split(), status=2).stderr
