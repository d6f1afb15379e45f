"""`ferrule report` and `ferrule compare`, through the command."""

import csv
import io
import json
from pathlib import Path

import pytest

COLUMNS = ["Time (%)", "Total Time (ns)", "Instances", "StdDev (ns)", "Name"]


@pytest.fixture
def summary(tmp_path):
    """Writes a kernel summary as nsys does, of rows of a name, a count and the time of one launch."""

    def write(name, *rows):
        with (tmp_path / name).open("w", newline="") as file:
            total = sum(count * ns for _, count, ns in rows)
            body = [[round(count * ns / total * 100, 1), count * ns, count, 5, k] for k, count, ns in rows]
            csv.writer(file).writerows([COLUMNS, *body])
        return tmp_path / name

    return write


@pytest.fixture
def profiles(test_data):
    return test_data / "profiles"


def as_json(cli, *arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


def test_report_in_each_format(cli, summary, tmp_path):
    path = summary("a.csv", ("small", 100, 100), ("my_sgemm", 200, 450))
    report = as_json(cli, "report", path)
    assert (report["total_kernel_ns"], report["iterations"]) == (100_000, 100)
    assert [(row["name"], row["total_ns"], row["count"]) for row in report["kernels"]] == [
        ("my_sgemm", 90_000, 200),
        ("small", 10_000, 100),
    ]
    [finding] = report["findings"]
    assert (finding["id"], finding["measured"], finding["percent"]) == ("no-tensor-cores", False, 90)
    assert finding["message"] in cli("report", "-", input=path.read_text()).stdout

    assert cli("report", path, "-o", tmp_path / "again.csv").stdout == ""
    assert as_json(cli, "report", tmp_path / "again.csv")["kernels"] == report["kernels"]

    assert "no timeline" in cli("report", path, "--format", "perfetto", "-o", tmp_path / "t", status=1).stderr
    assert not (tmp_path / "t").exists()


def test_the_gate(cli, summary):
    base = summary("base.csv", ("work", 100, 1000))
    slower = summary("slower.csv", ("work", 300, 1100))
    cli("compare", base, slower, "--fail-if-slower", "10")
    cli("compare", slower, base, "--fail-if-slower", "0")
    failed = cli("compare", base, slower, "--fail-if-slower", "9.5%", "--format", "json", status=1)
    assert "10.00% slower" in failed.stderr
    assert json.loads(failed.stdout)["gain_percent"] == pytest.approx(-10)

    once = summary("once.csv", ("work", 1, 5000))
    assert "--iterations" in cli("compare", base, once, "--fail-if-slower", "5", status=1).stderr
    given = as_json(cli, "compare", base, once, "--iterations", "100,1")
    assert (given["basis"], given["a_ns"], given["b_ns"]) == ("per inference", 1000, 5000)


def test_the_gate_gives_no_verdict_that_rests_on_the_overlap_of_one_side(cli, summary, tmp_path):
    events = [
        {
            "ph": "X",
            "cat": "kernel",
            "name": "work",
            "ts": 100 * (i // 2),
            "dur": 50,
            "args": {"stream": i % 2},
        }
        for i in range(40)
    ]
    (timeline := tmp_path / "two_streams.json").write_text(json.dumps({"traceEvents": events}))
    same = summary("same.csv", ("work", 40, 50_000))
    assert "cannot judge" in cli("compare", timeline, same, "--fail-if-slower", "5", status=1).stderr
    cli("compare", same, timeline, "--fail-if-slower", "5")


def test_an_incomplete_profile_says_so_and_never_passes_the_gate(cli, summary):
    cut_short = Path(__file__).parents[1] / "fixtures/format_1.ferrule"
    base = summary("base.csv", ("work", 100, 1000))
    assert "cut short" in cli("report", cut_short, "--format", "csv").stderr
    assert "incomplete" in cli("compare", base, cut_short).stdout.splitlines()[4]
    assert "incomplete" in cli("compare", base, cut_short, "--fail-if-slower", "5", status=1).stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--iterations", "0"],
        ["--iterations", "1,003"],
        ["--iterations", "2.5"],
        ["--fail-if-slower", "-1"],
        ["--fail-if-slower", "nan"],
        ["--fail-if-slower", ""],
        ["--format", "perfetto"],
    ],
)
def test_wrong_usage(cli, summary, words):
    path = summary("a.csv", ("work", 100, 1000))
    assert words[0] in cli("compare", path, path, *words, status=2).stderr


def test_the_output_never_replaces_the_profile(cli, summary):
    path = summary("a.csv", ("work", 100, 1000))
    before = path.read_bytes()
    cli("report", path, "-o", path, status=2)
    assert path.read_bytes() == before


def test_hostile_names_stay_text(cli, summary):
    path = summary("a.csv", ("=1+1", 1, 900), ("\x1b[2Jmatmul", 1, 500), ("</script>", 1, 100))
    for command in (["report", path], ["compare", path, summary("b.csv", ("work", 1, 5))]):
        assert "\\x1b[2Jmatmul" in cli(*command).stdout
        for form in ("table", "csv", "json"):
            assert "\x1b" not in cli(*command, "--format", form).stdout
        rows = csv.DictReader(io.StringIO(cli(*command, "--format", "csv").stdout))
        assert {"'=1+1", "</script>"} < {row["Name"] for row in rows}
    assert as_json(cli, "report", path)["kernels"][1]["name"] == "\x1b[2Jmatmul"


def test_why_one_resnet_is_slower(cli, profiles):
    sides = [profiles / f"pasted/{name}_resnet50_nsys.txt" for name in ("iree", "tensorrt")]
    story = cli("compare", *sides).stdout.splitlines()[:5]
    assert "10.09 ms against 0.47 ms an inference" in story[0]
    assert "1,003 iterations" in story[1]
    assert "33,575 iterations" in story[1]
    for words in ("91% on convolutions and products that show no sign of tensor cores", "unified memory"):
        assert words in story[3]
    assert "8.5% on reformatting and copies (main_async_dispatch_*_slow_memcpy)" in story[3]
    assert "12% on reformatting" in story[4]
    assert "unknown" in story[4]
    findings = as_json(cli, "compare", *sides)["findings"]
    assert [finding["id"] for finding in findings if finding["side"] == "b"] == ["layout-and-copies"]
    assert len(as_json(cli, "report", sides[1])["kernels"]) == 22


def test_an_idle_tensor_pipe_is_a_measurement(cli, profiles):
    [finding] = as_json(cli, "report", profiles / "pasted/iree_matmul_ncu.txt")["findings"]
    assert finding["measured"]
    assert "tensor pipe was idle" in finding["message"]


def test_what_super_kernels_replaced(cli, profiles):
    sides = [profiles / f"pasted/op_statistic_{word}_super_kernel.csv" for word in ("without", "with")]
    result = as_json(cli, "compare", *sides)
    assert (result["a_ns"], result["b_ns"], round(result["gain_percent"], 2)) == (407_540, 384_660, 5.61)
    assert "SuperKernel replaced GroupedMatmul, MoeGatingTopK and DequantSwigluQuant" in result["story"][2]


def test_layers_do_not_vanish_against_whole_inferences(cli, profiles):
    sides = [profiles / f"trtexec_log/trt10_mnist_{name}.log" for name in ("dumpprofile", "run")]
    assert as_json(cli, "compare", *sides)["rows"] == []


def test_every_real_profile_gives_its_total_and_top_kernel(cli, profiles):
    with (profiles / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert rows
    for row in rows:
        report = as_json(cli, "report", profiles / row["file"])
        if row["total_kernel_ns"] != "-":
            assert report["total_kernel_ns"] == pytest.approx(int(row["total_kernel_ns"]), abs=1), row
        if row["top_kernel"] != "-":
            assert report["kernels"][0]["name"] == row["top_kernel"]
        assert cli("report", profiles / row["file"]).stdout.startswith("Profile")
