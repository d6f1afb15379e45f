"""The README's table and plot, as benchmarks/table.py writes them."""

import importlib
from pathlib import Path
from xml.etree import ElementTree


def row(title, batch, us, peers, precision="fp16", accurate=True):
    return {
        "case": f"{title}:{batch}:{precision}",
        "title": title,
        "size": str(batch),
        "precision": precision,
        "options": "",
        "ferrule": {"us": us, "accurate": accurate},
        "peers": {
            name: {"us": us} if us else {"failure": "late"} for name, us in zip("AB", peers, strict=True)
        },
    }


def test_the_headline_claims_only_fair_and_accurate_rows(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    table = importlib.import_module("table")
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text(f"above\n{table.BEGIN}\nstale\n{table.END}\nbelow\n")
    rows = [
        row("R&D", 1, 100, (300, 200)),
        row("R&D", 32, 2000, (1000, 3000)),
        row("R&D", 1, 50, (900, 900), precision="tf32"),
        row("Wrong", 1, 10, (300, 200), accurate=False),
        row("Unopposed", 1, 10, (300, None)),
    ]
    table.rewrite_headline(tmp_path, [{"gpu": "H100", "options": "", "peers": ["A", "B"], "rows": rows}])

    readme = (tmp_path / "README.md").read_text()
    assert "| R&D | 100 | 2.00x | 2,000 | 0.50x |" in readme
    assert readme.startswith("above") and readme.endswith("below\n") and "stale" not in readme
    plot = ElementTree.parse(tmp_path / "docs/speed.svg")
    first, second = (float(bar.get("width")) for bar in plot.iterfind(".//*[@class='bar']"))
    assert abs(first - 4 * second) < 0.5
