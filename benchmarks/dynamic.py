"""Times one engine that is built for a range of shapes against engines that are built for one shape each.

    python benchmarks/dynamic.py bert:1x16,8x128,32x512 resnet50:1,8,64 --json results.json

The range reaches from the smallest to the largest of the shapes. If only batches are given, every batch in
the range is also run and checked. Engines run with neither a compiler nor a cache, so nothing compiles late.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

import engines
import references
import table
from cases import Case, parse_cases
from engines import Engine, Result, log
from references import Reference

DEFAULT_RANGES = ("bert:1x16,1x128,8x256,32x128,32x512", "resnet50:1,8,32,64")


def range_options(expected: list[Reference]) -> list[str]:
    options = []
    for flag, extreme in (("--min-shape", np.min), ("--max-shape", np.max)):
        shapes = {
            name: tuple(extreme([reference.inputs[name].shape for reference in expected], axis=0))
            for name in expected[0].inputs
        }
        options += engines.shape_options(flag, shapes)
    return options


def check_every_batch(engine: Engine, smallest: int, largest: Reference) -> Result:
    """Each batch is the first rows of the largest, and all of them run in one process."""
    batches = range(smallest, len(largest.output) + 1)
    data = engine.folder / f"batches_{batches[0]}_to_{batches[-1]}"
    arrays = {f"input_{i}": array for i, array in enumerate(largest.inputs.values())}
    for number, batch in enumerate(batches):
        folder = data / f"test_data_set_{number}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in (arrays | {"output_0": largest.output}).items():
            onnx.save_tensor(onnx.numpy_helper.from_array(array[:batch]), folder / f"{name}.pb")
    ran = engine.use("check", "--data", data, "--tolerance", largest.largest_error())
    return ran | {"batches": len(batches), "tolerance": largest.largest_error()}


def check_and_time(engine: Engine, reference: Reference) -> Result:
    result = engine.check(reference)
    return result if "failure" in result else result | engine.time(reference)


def measure_range(
    expected: list[Reference], results: Result, settings: argparse.Namespace, folder: Path
) -> bool:
    """Returns whether every output was right."""
    entry: Result = {"options": " ".join(range_options(expected)), "rows": []}
    results["ranges"].append(entry)
    ranged = Engine(settings, folder / "range")
    ranged.build(expected[0], range_options(expected))
    if all(len(reference.case.sizes) == 1 for reference in expected):
        smallest, *_, largest = sorted(expected, key=lambda reference: reference.case.sizes)
        entry["every_batch"] = check_every_batch(ranged, len(smallest.output), largest)
        log(f"{largest.case.model}, every batch: {entry['every_batch'].get('failure', 'right')}")
        engines.save(settings, results)
    for reference in expected:
        fixed = Engine(settings, folder / reference.case.size_text)
        fixed.build(reference, engines.shape_options("--shape", engines.input_shapes(reference)))
        sides = {"range": check_and_time(ranged, reference), "fixed": check_and_time(fixed, reference)}
        for side, result in sides.items():
            log(f"{reference.case}, {side}: {engines.outcome(result)}")
        entry["rows"].append(reference.case.describe() | sides)
        engines.save(settings, results)
    return "failure" not in entry.get("every_batch", {}) and all(
        engines.is_good(row[side]) for row in entry["rows"] for side in ("range", "fixed")
    )


def parse_range(text: str) -> list[Case]:
    cases = parse_cases(text)
    if len(cases) < 2:
        raise argparse.ArgumentTypeError(f"'{text}' is no range: give two shapes or more")
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranges", nargs="*", type=parse_range, help=f"[{' '.join(DEFAULT_RANGES)}]")
    settings = engines.parse_arguments(parser)
    ranges = settings.ranges or list(map(parse_range, DEFAULT_RANGES))
    results: Result = engines.describe_run(settings) | {"ranges": []}
    with engines.working_folder(settings) as folder:
        expected = references.prepare([case for cases in ranges for case in cases], folder)
        log("the models are exported")
        right = [
            measure_range([expected[case] for case in cases], results, settings, folder / f"range_{number}")
            for number, cases in enumerate(ranges)
            if cases[0] in expected
        ]
    print(table.render([results]))
    return int(sum(right) < len(ranges))


if __name__ == "__main__":
    sys.exit(main())
