"""Times Ferrule and its peers on one GPU, checks Ferrule's outputs, and rewrites the table of the docs.

    python benchmarks/gpu.py resnet50 bert:1,32 resnet50:1:tf32 --json results.json \\
        --alone bert_masked:1 'resnet50:1 --target sm_86 --emulate' 'resnet50:1 --streams 3'

A case is MODEL[:BATCH,...[:fp16|tf32]]. Every side is timed alike: CUDA-graph replays queued back to back
with an event between each two, for the same warm-up and duration, with the GPU to itself. First the peers
prepare side by side and are timed in turn. Then Ferrule's engines are built, checked and timed.
"""

import argparse
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import engines
import peers
import references
import table
from cases import Case, parse_cases
from engines import Engine, Result, log
from peer_process import PeerProcess, Results, start_peers
from references import Reference


@dataclass
class Row:
    case: Case
    build_options: list[str] = field(default_factory=list)
    bench_options: list[str] = field(default_factory=list)

    def options(self) -> str:
        return shlex.join(self.build_options + self.bench_options)

    def describe(self, theirs: dict[Case, Results]) -> Result:
        # Against a peer's one stream, several would be an unfair match.
        rivals = {} if self.bench_options else theirs.get(self.case, {})
        return self.case.describe() | {"options": self.options(), "peers": rivals}


def parse_rows(text: str) -> list[Row]:
    """Reads cases, followed by options for `ferrule build` and perhaps by --streams N."""
    parser = argparse.ArgumentParser("--alone", add_help=False, allow_abbrev=False)
    parser.add_argument("--streams")
    cases, *words = shlex.split(text)
    known, build_options = parser.parse_known_args(words)
    bench_options = ["--streams", known.streams] if known.streams else []
    return [Row(case, build_options, bench_options) for case in parse_cases(cases)]


def time_peers(processes: list[PeerProcess], settings: argparse.Namespace) -> dict[Case, Results]:
    for process in processes:
        process.wait(engines.STARTED + settings.patience)
    log("the peers are ready")
    times: dict[Case, Results] = {}
    for process in processes:
        for name, result in process.time(settings.warmup, settings.duration).items():
            times.setdefault(process.case, {})[name] = result
            log(f"{process.case}, {name}: {engines.outcome(result)}")
    return times


def build_and_check(row: Row, engine: Engine, expected: dict[Case, Reference]) -> Result:
    if (reference := expected.get(row.case)) is None:
        return {"failure": "its model could not be exported and run in PyTorch"}
    shapes = engines.shape_options("--shape", engines.input_shapes(reference))
    engine.build(reference, shapes + row.build_options)
    return engine.check(reference)


def measure(rows: list[Row], results: Result, settings: argparse.Namespace, folder: Path) -> None:
    processes = start_peers(results["peers"], settings.cases)
    try:
        expected = references.prepare([row.case for row in rows], folder)
        log("the models are exported")
        theirs = time_peers(processes, settings)
    finally:
        for process in processes:
            process.stop()
    results["rows"] = [row.describe(theirs) for row in rows]
    engines.save(settings, results)

    ours = [Engine(settings, folder / f"{i}_{row.case.model}") for i, row in enumerate(rows)]
    for first in range(0, len(rows), settings.builds):
        group = range(len(rows))[first : first + settings.builds]
        with ThreadPoolExecutor(len(group)) as pool:
            checks = list(pool.map(lambda i: build_and_check(rows[i], ours[i], expected), group))
        for i, result in zip(group, checks, strict=True):
            if "failure" not in result:
                result.update(ours[i].time(expected[rows[i].case], rows[i].bench_options))
            log(f"{rows[i].case}, Ferrule {rows[i].options()}".strip() + f": {engines.outcome(result)}")
            results["rows"][i]["ferrule"] = result
            engines.save(settings, results)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=parse_cases, help="the default is resnet50")
    parser.add_argument(
        "--alone",
        nargs="+",
        type=parse_rows,
        default=[],
        help="cases for Ferrule alone, each with its options",
    )
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--patience", type=float, default=900, help="seconds that the peers have to prepare")
    parser.add_argument(
        "--builds", type=int, default=1, help="engines to build at once; they may disturb each other's tuning"
    )
    parser.add_argument("--table", type=Path, default=table.PERFORMANCE_PAGE, help="the page to rewrite")
    settings = engines.parse_arguments(parser)
    if settings.builds < 1:
        parser.error("--builds must be 1 or more")
    if not settings.cases and not settings.alone:
        settings.cases = [parse_cases("resnet50")]
    settings.cases = list(dict.fromkeys(case for cases in settings.cases for case in cases))
    return settings


def main() -> int:
    settings = parse_arguments()
    rows = [Row(case) for case in settings.cases] + [row for rows in settings.alone for row in rows]
    installed = [peer for peer in settings.peers if peers.is_installed(peer)]
    absent = [peer for peer in settings.peers if peer not in installed]
    results = engines.describe_run(settings) | {"peers": installed, "absent_peers": absent}
    with engines.working_folder(settings) as folder:
        measure(rows, results, settings, folder)
    print(table.render([results]))
    table.rewrite(settings.table, [results])
    return int(not all(engines.is_good(row["ferrule"]) for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
