"""Checks `trace`, `counters` and `annotate` on a GPU, against known launches, PyTorch's profiler and ncu.

    cmake --build build/release --target ferrule profiler_engine
    python benchmarks/profiler.py build/release --keep results [--only counters annotate]

It needs nvcc, ncu, PyTorch and torchvision, and the GPU to itself. It exits with 1 if a check fails.
"""

import argparse
import csv
import json
import os
import shutil
import sqlite3
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from profiler_counters import ROUNDS, Pair, by_kernel, read_ncu, span

HERE = Path(__file__).resolve().parent
SOURCE = HERE / "profiler_subject.cu"
KERNELS = ["tensor_product", "copy", "bank_conflicts", "scalar_product"]
PEAK = ".avg.pct_of_peak_sustained_elapsed"
TENSOR_PIPE = "sm__pipe_tensor_cycles_active" + PEAK
WRITTEN = "dram__bytes_write.sum"
WARPS = "sm__warps_launched.sum"
# What each kernel is there to show. These must agree, whether ncu repeats them or not.
TELLING_METRICS = {
    "tensor_product": [TENSOR_PIPE, "sm__inst_executed_pipe_tensor.sum", "lts__t_sector_hit_rate.pct"],
    "copy": ["dram__bytes_read.sum", WRITTEN, "dram__throughput" + PEAK],
    "bank_conflicts": [
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
        "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    ],
    "transpose": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", WRITTEN],
    "scalar_product": [TENSOR_PIPE, "sm__pipe_fma_cycles_active" + PEAK],
}
EVENTS = "events JOIN names ON names.id = events.name"
Words = str | Path | int


def query(profile: Path, statement: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(f"file:{profile}?mode=ro", uri=True)) as database:
        return database.execute(statement, values).fetchall()


def kernels_in(profile: Path, nvtx_range: str = "") -> dict[str, list[float]]:
    bounds = f"SELECT start_ns, start_ns + duration_ns FROM {EVENTS} WHERE text = ?"
    start, end = query(profile, bounds, nvtx_range)[0] if nvtx_range else (0, 2**62)
    totals = (
        f"SELECT text, count(*), sum(duration_ns) FROM {EVENTS} WHERE kind = 0 AND start_ns BETWEEN ? AND ?"
    )
    return {name: rest for name, *rest in query(profile, totals + " GROUP BY text", start, end)}


def counts(kernels: dict[str, list[float]]) -> dict[str, float]:
    return {name: count for name, (count, _) in kernels.items()}


def metrics_in(folder: Path) -> dict[str, float]:
    return dict(query(folder / "profile.ferrule", "SELECT name, value FROM metrics"))


def difference(ours: float, theirs: float) -> float:
    return 0 if ours == theirs else abs(ours - theirs) / abs(theirs or ours)


class Checks:
    def __init__(self, build: Path, scratch: Path, kept: Path) -> None:
        self.build, self.scratch, self.kept = build, scratch, kept
        self.ferrule = build / "ferrule"
        self.failures = 0

    def expect(self, holds: object, claim: str) -> None:
        print("ok    " if holds else "FAILED", claim, flush=True)
        self.failures += not holds

    def run(self, name: str, *command: Words, status: int = 0) -> str:
        """Keeps the command's output under `name`, and returns it."""
        log, start = self.kept / f"{name}.log", time.monotonic()
        with log.open("w") as file:
            words = ["timeout", "--kill-after=5", "60", *map(str, command)]
            code = subprocess.run(words, stdout=file, stderr=file, check=False).returncode
        print(f"       ran {name} in {time.monotonic() - start:.1f} s", flush=True)
        if code != status:
            raise RuntimeError(f"{name} exited with {code}: {log.read_text()[-2000:]}")
        return log.read_text()

    def record(self, tool: str, name: str, *command: Words, status: int = 0) -> Path:
        profile = self.kept / f"{name}.ferrule"
        self.run(name, self.ferrule, tool, "-o", profile, "--", *command, status=status)
        return profile

    def count(self, name: str, *words: Words) -> Path:
        self.run(name, self.ferrule, "counters", "--output", self.kept / name, *words)
        return max((self.kept / name).glob("OPPROF_*"))

    def compiled(self, name: str, *flags: str, source: Path = SOURCE) -> Path:
        path = self.scratch / name
        if not path.exists():
            self.run(name, "nvcc", "-O3", "-lineinfo", "-arch=native", "-lcuda", *flags, source, "-o", path)
        return path

    @cached_property
    def subject(self) -> Path:
        return self.compiled("subject")

    @cached_property
    def engine(self) -> Path:
        model, path = self.scratch / "resnet50.onnx", self.scratch / "resnet50.engine"
        if not path.exists():
            self.run("model", sys.executable, HERE.parent / "tools/demo_model.py", model)
            options = ["--precision", "fp16", "--shape", "input:32x3x224x224", "--effort", "0"]
            self.run("build", self.ferrule, "build", model, "-o", path, *options)
        return path

    @cached_property
    def steps(self) -> list[Any]:
        return json.loads(self.run("inspect", self.ferrule, "inspect", self.engine, "--json", "-"))["steps"]

    def bench(self) -> list[Words]:
        return [self.ferrule, "bench", self.engine, "--no-check", "--warmup", "0", "--iterations", "10"]

    def plain(self) -> None:
        os.environ["A_SECRET"] = "a-value-that-no-profile-may-hold"
        profile = self.record(
            "trace", "plain", "sh", "-c", '"$0" run 10 & "$0" run 5 reset; wait', self.subject
        )
        found = {name.split("(")[0]: count for name, count in counts(kernels_in(profile)).items()}
        self.expect(found == dict.fromkeys(KERNELS, 30), f"two processes, half in graphs: {found}")
        kinds = query(
            profile, "SELECT kind, count(*), sum(is_in_graph) FROM events WHERE kind != 4 GROUP BY kind"
        )
        self.expect(kinds == [(0, 120, 60), (1, 2, 0), (2, 2, 0), (5, 2, 0)], f"kinds of event: {kinds}")
        self.expect(query(profile, "SELECT cut_short FROM profile") == [("",)], "the profile is whole")
        self.expect(os.environ["A_SECRET"].encode() not in profile.read_bytes(), "it holds no environment")

    def endings(self) -> None:
        for task, status in {"crash": 139, "kill": 137}.items():
            profile = self.record("trace", task, self.subject, "run", 5, task, status=status)
            launches = sum(counts(kernels_in(profile)).values())
            [(reason,)] = query(profile, "SELECT cut_short FROM profile")
            self.expect(reason and launches == 40, f"{task}: {launches} of 40 kernels; cut short: {reason}")
            profile = self.record(
                "annotate", f"{task}_samples", self.subject, "loops", 4000, task, status=status
            )
            [(samples, reason)] = query(
                profile, "SELECT (SELECT sum(samples) FROM hotspots), cut_short FROM profile"
            )
            self.expect(reason, f"{task}: annotate has {samples} samples; cut short: {reason}")
        notices = query(self.record("trace", "idle", self.subject, "idle"), "SELECT text FROM notices")
        self.expect("launched no kernel" in str(notices), "an empty trace says so")

    def flood(self) -> None:
        def peak_mb(log: str) -> float:
            return int(log.split("peak_kib ")[1].split()[0]) * 1024e-6

        alone = peak_mb(self.run("flood_alone", self.subject, "flood", 10_000))
        profile, log, own = self.scratch / "flood.ferrule", self.kept / "flood.log", 0.0
        command = [self.ferrule, "trace", "-o", profile, "--", self.subject, "flood", "2000000"]
        with log.open("w") as file, subprocess.Popen(list(map(str, command)), stdout=file) as process:
            # Its rusage would count its child's peak too.
            while process.poll() is None:
                with suppress(IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    own = int(status.split("VmHWM:")[1].split()[0]) * 1024e-6
                time.sleep(0.02)
        added = peak_mb(log.read_text()) - alone
        [(events, kernels)] = query(profile, "SELECT count(*), sum(kind = 0) FROM events")
        whole = query(profile, "SELECT dropped_events, cut_short FROM profile") == [(0, "")]
        self.expect(
            whole and events >= 5e6 and kernels == 3e6, f"{events} events, {kernels} of 3000000 kernels"
        )
        self.expect(own + added < 300, f"{own:.0f} MB in ferrule, and {added:.0f} MB more in the program")

    def pytorch(self) -> None:
        shared = self.compiled("subject.so", "-shared", "-Xcompiler", "-fPIC")
        command: list[Words] = [
            sys.executable,
            HERE / "profiler_in_python.py",
            "--library",
            "plain",
            shared,
            "",
        ]
        command += ["--library", "engine", self.build / "libprofiler_engine.so", self.engine]
        self.run("torch_profiler", *command, "--torch-profiler", self.kept / "theirs.json")
        profile = self.record("trace", "pytorch", *command)
        for name, expected in json.loads((self.kept / "theirs.json").read_text()).items():
            found = kernels_in(profile, name)
            launches = [sum(counts(side).values()) for side in [found, expected]]
            # An engine's kernels are named after their steps, which `steps_of_engine` checks.
            same = launches[0] == launches[1] and (name == "engine" or counts(found) == counts(expected))
            self.expect(
                same, f"{name}: {launches[0]} launches of {len(found)} names; PyTorch has {launches[1]}"
            )
            if not same:
                print(f"       on one side only: {counts(found).items() ^ counts(expected).items()}")
            a, b = (sum(total for _, total in side.values()) / 1e6 for side in [found, expected])
            self.expect(difference(a, b) < 0.03, f"{name}: {a:.3f} ms of kernels; PyTorch has {b:.3f} ms")

    def overhead(self) -> None:
        """The host's speed drifts, and differs between processes, so several of each side take turns."""
        sides = ["no profiler", "ferrule trace", "PyTorch's profiler", "PyTorch's profiler, CUDA only"]
        program = [sys.executable, str(HERE / "profiler_in_python.py"), "--time"]
        tracing = [str(self.ferrule), "trace", "-o", str(self.scratch / "overhead.ferrule"), "--"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        times: dict[str, list[float]] = {side: [] for side in sides}
        with (self.kept / "overhead.log").open("w") as log:
            workers: list[tuple[str, Any]] = [
                (
                    side,
                    subprocess.Popen(
                        tracing * (side == "ferrule trace") + [*program, side], stderr=log, **pipes
                    ),
                )
                for side in sides * 3
            ]
        for _, worker in workers:
            worker.stdout.readline()
        end = time.monotonic() + 12
        while time.monotonic() < end:
            for side, worker in workers:
                print(file=worker.stdin)
                times[side] += json.loads(worker.stdout.readline())
        for side in sides:
            low, median, high = statistics.quantiles(times[side])
            print(f"       {side}: median {median:.2f} ms, quartiles {low:.2f} and {high:.2f}", flush=True)
        ours, theirs = (statistics.median(times[side]) for side in sides[1:3])
        self.expect(ours <= theirs, f"eager, batch 1: {ours:.2f} ms traced; {theirs:.2f} ms under PyTorch's")
        for _, worker in workers:
            worker.communicate()

    def steps_of_engine(self) -> None:
        profile = self.record("trace", "engine", *self.bench())
        found = counts(kernels_in(profile))
        names = sorted(name.split(" #")[0] for name in found)
        same = names == sorted(step["name"] for step in self.steps) and len(set(found.values())) == 1
        self.expect(same, f"{len(found)} names for {len(self.steps)} steps, each {set(found.values())} times")
        stamped = self.kept / "stamped.ferrule"
        self.run("stamped", *self.bench(), "--profile", stamped)
        facts = "SELECT name, precision, flops, reads FROM steps LEFT JOIN step_reads ON step = steps.id"
        apart = set(query(profile, facts)) ^ set(query(stamped, facts))
        self.expect(not apart, f"the steps are those of `bench --profile` {apart or ''}")
        node = self.steps[10]["onnx_nodes"][-1]
        launch: list[Words] = ["--kernel-name", node, "--launch-skip", 3, "--", *self.bench()]
        folder = self.count("engine_counters", *launch)
        [row] = csv.DictReader((folder / "OpBasicInfo.csv").read_text().splitlines())
        self.expect(node in row["ONNX Nodes"].split(";"), f"counters of {node}: {row}")
        work = ["--metrics", f"{WARPS},sm__inst_executed_pipe_tensor.sum", "--cache-control"]
        cold, warm = (metrics_in(self.count(f"engine_{c}", *work, c, *launch)) for c in ["all", "none"])
        same = all(cold[name] == warm[name] > 0 for name in work[1].split(","))
        self.expect(same, f"they are the step's, not the flush's: {cold}; {warm} without a flush")
        sampled = query(
            self.record("annotate", "engine_samples", *self.bench()), "SELECT DISTINCT function FROM hotspots"
        )
        self.expect({name for (name,) in sampled} == set(found), f"samples in {len(sampled)} steps")

    def counters(self) -> None:
        self.cold_counters()
        for caches in ["all", "none"]:
            log = self.run(
                f"tally_{caches}",
                self.ferrule,
                "counters",
                "--output",
                self.scratch,
                "--cache-control",
                caches,
                "--launch-count",
                2,
                "--",
                self.subject,
                "tally",
                3,
            )
            self.expect("tallies 3 3 3 3 3" in log, f"{caches}: passes leave no trace in any kind of memory")

    def counters_beside_ncu(self, task: str, kernels: list[str]) -> dict[str, dict[str, list[float]]]:
        """Without a flush, DRAM traffic tells more of how each tool saves memory than of the kernel."""
        subject: list[Words] = [self.subject, task, ROUNDS]
        launches = ROUNDS * len(kernels)
        folder = self.count(task, "--cache-control", "all", "--launch-count", launches, "--", *subject)
        self.expect(len(list(folder.glob("*.csv"))) == 8, "eight CSV files")
        metrics = "SELECT kernel, name, value FROM metrics JOIN counters ON counters.id = metrics.counters"
        ours = by_kernel(query(folder / "profile.ferrule", metrics))
        names = list(ours[kernels[0]])
        options = ["--cache-control", "all", "--clock-control", "none"]
        options += ["--csv", "--page", "raw", "--print-units", "base"]
        log = self.run(f"ncu_{task}", "ncu", *options, "--metrics", ",".join(names), *subject)
        theirs = by_kernel(read_ncu(log, names))
        # Over several passes, and in its first launch, ncu counts megabytes of its own among the DRAM writes.
        dram = [name for name in names if name.startswith("dram__")]
        longer: list[Words] = [self.subject, task, ROUNDS + 1]
        log = self.run(f"ncu_{task}_dram", "ncu", *options, "--metrics", ",".join(dram), *longer)
        in_one_pass = by_kernel(read_ncu(log, dram))
        for kernel in kernels:
            among_all = span(theirs[kernel][WRITTEN])
            theirs[kernel] |= {name: runs[1:] for name, runs in in_one_pass[kernel].items()}
            alone = Pair(ours[kernel][WRITTEN], theirs[kernel][WRITTEN])
            print(f"       {kernel}: {WRITTEN} {alone} in one pass, and {among_all} among all")
            pairs = {name: Pair(runs, theirs[kernel][name]) for name, runs in ours[kernel].items()}
            telling = ["gpu__time_duration.sum", *TELLING_METRICS[kernel]]
            held = [name for name, pair in pairs.items() if pair.repeats or name in telling]
            apart = [name for name in held if not pairs[name].agrees]
            self.expect(
                not apart,
                f"{task}, {kernel}: ncu repeats {len(held)} of {len(pairs)} counters within 5%, "
                f"and {len(held) - len(apart)} of those agree",
            )
            for name, pair in pairs.items():
                if name in apart or name not in held:
                    print(f"       {'apart' if name in apart else 'noisy'}: {name} {pair}")
        return ours

    def cold_counters(self) -> None:
        self.counters_beside_ncu("large", ["tensor_product", "transpose"])
        ours = self.counters_beside_ncu("each", KERNELS)
        # The compiler loads some constants through that pipe, so ncu does not read an exact 0 either.
        busy, work = (
            max(ours["scalar_product"][name]) for name in [TENSOR_PIPE, "sm__ops_path_tensor_src_fp16.sum"]
        )
        self.expect(
            busy < 0.1 and work == 0, f"scalar_product: tensor pipe {busy:.2f}% busy, {work} operations"
        )

    def config(self) -> None:
        source = self.scratch / "scale.cu"
        source.write_text(
            "__global__ void scale(float* x, float* y, float a) { y[threadIdx.x] = a * x[threadIdx.x]; }"
        )
        (self.scratch / "x.bin").write_bytes(struct.pack("64f", *range(64)))
        tensor = {"type": "float32", "shape": [64]}
        parameters = [
            {"param_type": "input", "data_path": "x.bin", **tensor},
            {"param_type": "output", **tensor},
            {"param_type": "scalar", "type": "float32", "value": 3},
        ]

        def case(path: Path, described: list[Any], name: str = "scale") -> Path:
            launch = {"kernel_name": name, "kernel_path": path.name, "grid": 1, "block": 64}
            (self.scratch / "case.json").write_text(
                json.dumps(launch | {"test_cases": [{"param_desc": described}]})
            )
            return self.scratch / "case.json"

        for path in [
            source,
            *(self.compiled(f"scale.{form}", f"-{form}", source=source) for form in ["ptx", "cubin"]),
        ]:
            folder = self.count(
                "case" + path.suffix, "--metrics", f"Memory,{WARPS}", "--config", case(path, parameters)
            )
            output = struct.unpack("64f", (folder / "dump/output_0.bin").read_bytes())
            self.expect(output == tuple(range(0, 192, 3)) and (folder / "Memory.csv").exists(), path.name)
            self.expect(metrics_in(folder)[WARPS] == 2, f"{metrics_in(folder)[WARPS]} of its 2 warps")
        command: list[Words] = [self.ferrule, "counters", "--output", self.scratch, "--config"]
        log = self.run("case_short", *command, case(path, parameters[:2]), status=1)
        self.expect("takes 3 parameters" in log, log.strip())
        log = self.run("case_name", *command, case(path, parameters, "scal"), status=1)
        self.expect("has no kernel named" in log, log.strip())

    def annotate(self) -> None:
        lines = "SELECT source, sum(samples) AS total, min(instruction) FROM hotspots GROUP BY file, line"
        for task in ["loops", "graph-loops"]:
            rows = query(
                self.record("annotate", task, self.subject, task, 20), lines + " ORDER BY total DESC"
            )
            source, samples, instruction = rows[0]
            share = samples / sum(row[1] for row in rows)
            self.expect(
                "planted" in source and instruction, f"{task}: {share:.0%} of samples at {source.strip()}"
            )


def main() -> int:
    names = ["plain", "endings", "counters", "config", "annotate", "steps_of_engine", "flood", "pytorch"]
    names += ["overhead"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path, help="the folder with ferrule and libprofiler_engine.so")
    parser.add_argument("--keep", type=Path, help="a folder for the profiles and logs")
    parser.add_argument(
        "--scratch", type=Path, help="a folder in which programs and the engine are built once"
    )
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    settings = parser.parse_args()
    temporary = Path(tempfile.mkdtemp())
    scratch, kept = ((folder or temporary).resolve() for folder in [settings.scratch, settings.keep])
    for folder in [scratch, kept]:
        folder.mkdir(parents=True, exist_ok=True)
    checks = Checks(settings.build.resolve(), scratch, kept)
    for name in settings.only:
        try:
            getattr(checks, name)()
        except (RuntimeError, LookupError, ValueError, sqlite3.Error) as error:
            checks.expect(False, f"{name}: {error!r}")
    shutil.rmtree(temporary)
    return 1 if checks.failures else 0


if __name__ == "__main__":
    sys.exit(main())
