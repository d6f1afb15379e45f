"""Writes the results of gpu.py as the table of docs/performance.md.

python benchmarks/table.py results.json [docs/performance.md]
"""

import argparse
import json
from pathlib import Path
from typing import Any

PERFORMANCE_PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
BEGIN, END = "<!-- benchmarks/gpu.py writes from here -->", "<!-- to here -->"


def time_cell(result: dict[str, Any]) -> str:
    return f"{result['us']:,.0f}" if "us" in result else "failed"


def render(results: dict[str, Any]) -> str:
    peers = results["peers"]
    header = ["Model", "Batch", "Ferrule", *peers, "Speed over the best peer", "Ferrule's error"]
    rows = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for case in results["cases"]:
        ours, theirs = case["ferrule"], [case["peers"][peer] for peer in peers]
        best = min((result["us"] for result in theirs if "us" in result), default=None)
        speed = f"**{best / ours['us']:.2f}x**" if best and "us" in ours else ""
        error = f"{ours['relative_error']:.1e}" if "relative_error" in ours else ""
        rows.append(
            [case["title"], str(case["batch"]), time_cell(ours), *map(time_cell, theirs), speed, error]
        )
    absent = f" Not installed: {', '.join(results['absent_peers'])}." if results["absent_peers"] else ""
    return (
        f"{results['gpu']}, PyTorch {results['torch']}, fp16. Median microseconds of a run, over "
        f"{results['duration_s']:g} s after a warm-up of {results['warmup_s']:g} s.{absent}\n\n"
        + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    )


def rewrite(page: Path, results: dict[str, Any]) -> None:
    """Replaces what lies between the marks, or appends the marks and the table."""
    before, _, rest = (page.read_text() if page.exists() else "").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{BEGIN}\n{render(results)}{END}{after}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rewrite the GPU table from saved results.")
    parser.add_argument("results", type=Path)
    parser.add_argument("page", type=Path, nargs="?", default=PERFORMANCE_PAGE)
    arguments = parser.parse_args()
    rewrite(arguments.page, json.loads(arguments.results.read_text()))
