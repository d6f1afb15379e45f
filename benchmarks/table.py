"""Writes the results of gpu.py and dynamic.py as the tables of docs/performance.md. It needs only Python.

    python benchmarks/table.py results.json [more.json ...] [--page FILE | --print] [--headline]

Runs on the same kind of card with the same settings share a table, in which a later row replaces an earlier
one of the same case. A row never mixes the times of two runs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import headline

PROJECT = Path(__file__).resolve().parents[1]
PERFORMANCE_PAGE = PROJECT / "docs" / "performance.md"
BEGIN, END = "<!-- benchmarks/gpu.py writes from here -->", "<!-- to here -->"

Result = dict[str, Any]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def time_cell(result: Result | None) -> str:
    if result is None:
        return ""
    return f"{result['us']:,.0f}" if "us" in result else "failed"


def error_cell(result: Result, key: str = "relative_error") -> str:
    return f"{result[key]:.1e}" if key in result else ""


def speed_cell(ours: Result, theirs: list[Result]) -> str:
    if "us" not in ours:
        return ""
    if not ours["accurate"]:
        return "inaccurate"
    times = [result["us"] for result in theirs if "us" in result]
    if not times:
        return ""
    speed = f"{min(times) / ours['us']:.2f}x"
    return f"**{speed}**" if len(times) == len(theirs) else f"at most {speed}"


def peer_table(runs: list[Result]) -> str:
    peers = list(dict.fromkeys(peer for run in runs for peer in run["peers"]))
    absent = dict.fromkeys(peer for run in runs for peer in run["absent_peers"] if peer not in peers)
    # A run that was cut short has rows that Ferrule never reached.
    rows = {(row["case"], row["options"]): row for run in runs for row in run["rows"] if "ferrule" in row}
    header = ["Model", "Batch", "Precision", "Ferrule", *peers, "Speed over the best peer"]
    cells = [
        [
            row["title"] + (f" `{row['options']}`" if row["options"] else ""),
            row["size"],
            row["precision"],
            time_cell(row["ferrule"]),
            *(time_cell(row["peers"].get(peer)) for peer in peers),
            speed_cell(row["ferrule"], list(row["peers"].values())),
            error_cell(row["ferrule"]),
            error_cell(row["ferrule"], "pytorch_error"),
        ]
        for row in rows.values()
    ]
    notes = ["Errors are relative L2 errors against PyTorch in strict fp32."]
    judged = [row["ferrule"].get("error_against_onnx_runtime") for row in rows.values()]
    if worst := max(filter(None, judged), default=None):
        notes.append(f"ResNet-50 is within {worst:.1e} of ONNX Runtime in fp32.")
    if any("--streams" in options for _, options in rows):
        notes.append("With `--streams`, the time is the whole time over the runs of all streams.")
    if "IREE" in peers:
        notes.append("IREE is timed by the host's clock, so its time includes a launch and a wait.")
    if absent:
        notes.append(f"Peers that were not installed for the GPU: {', '.join(absent)}.")
    return markdown([*header, "Ferrule's error", "PyTorch's error"], cells) + f"\n{' '.join(notes)}\n"


def range_cells(row: Result) -> list[str]:
    ranged, fixed = row["range"], row["fixed"]
    ratio = ""
    if "us" in ranged and "us" in fixed:
        accurate = ranged["accurate"] and fixed["accurate"]
        ratio = f"{ranged['us'] / fixed['us']:.2f}" if accurate else "inaccurate"
    times = [time_cell(ranged), time_cell(fixed), ratio]
    return [row["title"], row["size"], row["precision"], *times, error_cell(ranged)]


def range_table(runs: list[Result]) -> str:
    entries = [entry for run in runs for entry in run["ranges"] if entry["rows"]]
    ranges = {(entry["rows"][0]["case"], entry["options"]): entry for entry in entries}.values()
    header = ["Model", "Shape", "Precision", "One engine for all", "Fixed shape", "Time ratio", "Error"]
    text = markdown(header, [range_cells(row) for entry in ranges for row in entry["rows"]])
    for entry in ranges:
        text += f"\nThe one {entry['rows'][0]['title']} engine is built with `{entry['options']}`."
        if (every := entry.get("every_batch")) and "failure" in every:
            text += " It failed when every batch was run."
        elif every:
            text += (
                f" With no compiler present, it ran all {every['batches']} batches,"
                f" each within {every['tolerance']:.1e} of fp32."
            )
    return text + "\n"


def caption(run: Result) -> str:
    options = f" Engines are built with `{run['options']}`." if run["options"] else ""
    return (
        f"{run['gpu']}, PyTorch {run['torch']}. Median microseconds of a run, over {run['duration_s']:g} s "
        f"after a warm-up of {run['warmup_s']:g} s.{options}\n"
    )


def render(runs: list[Result]) -> str:
    parts = []
    for text in dict.fromkeys(map(caption, runs)):
        parts.append(text)
        for key, make_table in (("rows", peer_table), ("ranges", range_table)):
            if alike := [run for run in runs if caption(run) == text and key in run]:
                parts.append(make_table(alike))
    return "\n".join(parts)


def write_between_marks(page: Path, text: str) -> None:
    """Replaces what lies between the marks, or appends the marks and the text."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{BEGIN}\n{text}{END}{after}")


def rewrite(page: Path, runs: list[Result]) -> None:
    write_between_marks(page, render(runs))


def rewrite_headline(project: Path, runs: list[Result]) -> None:
    """Writes the README's table and its plot, from the runs on the first one's card."""
    runs = [run for run in runs if "rows" in run and not run["options"]]
    runs = [run for run in runs if run["gpu"] == runs[0]["gpu"]]
    if not (points := headline.points_of(runs)):
        raise SystemExit("the results have no fp16 row with times of Ferrule and of all its peers")
    setting = f"{runs[0]['gpu']} in fp16"
    rivals = headline.rivals(runs)
    header = ["Model", *(cell for batch in headline.TABLE_BATCHES for cell in (f"Batch {batch}", "Speed-up"))]
    (project / "docs" / "speed.svg").write_text(headline.plot(points, f"Speed over {rivals}: {setting}"))
    write_between_marks(
        project / "README.md",
        f"Microseconds a run on an {setting}, against {rivals}.\n\n"
        f"{markdown(header, headline.table_rows(points))}\n"
        "![The speed-up of each model at each batch](docs/speed.svg)\n",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewrite the GPU tables from saved results.")
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--page", type=Path, default=PERFORMANCE_PAGE)
    parser.add_argument("--print", action="store_true", help="print the tables and leave the page alone")
    parser.add_argument("--headline", action="store_true", help="also rewrite the README's table and plot")
    arguments = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in arguments.results]
    if arguments.print:
        print(render(runs), end="")
    else:
        rewrite(arguments.page, runs)
    if arguments.headline:
        rewrite_headline(PROJECT, runs)


if __name__ == "__main__":
    main()
