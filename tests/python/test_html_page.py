"""The HTML page in headless Chromium. A script error or a request for anything but the page fails a test."""

import csv
import json
import re
import shutil
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

import ferrule
from small_models import model_of, normal

EVERY_PART = Path(__file__).parents[1] / "fixtures" / "format_1.ferrule"
MARKUP = '</script><img src="x" onerror="throw 1"><!--'


@pytest.fixture(scope="module")
def watched_page():
    """One tab for all tests, and a list of what went wrong in it."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
        faults = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield page, faults


@pytest.fixture
def page(watched_page):
    page, faults = watched_page
    faults.clear()
    yield page
    settle(page)
    assert faults == []


@pytest.fixture
def show(cli, page, tmp_path):
    """Opens the page that a command writes, and returns its path."""

    def show(*arguments):
        path = tmp_path / "page.html"
        cli(*arguments, "--format", "html", "-o", path)
        page.goto(path.as_uri())
        settle(page)
        return path

    return show


def settle(page):
    """Waits for the charts, which are sized in one frame and painted in the following ones."""
    page.evaluate("async () => { for (let i = 0; i < 4; ++i) await new Promise(requestAnimationFrame); }")


def sections(page):
    return page.locator("section h2").all_inner_texts()


def write_trace(path, kernels, overlap=False):
    """A PyTorch trace of kernels, each a name and a time in microseconds."""
    events, now = [], 1000
    for name, duration in kernels:
        where = {"pid": 0, "tid": 7, "args": {"device": 0, "stream": 7}}
        events.append({"ph": "X", "cat": "kernel", "name": name, "ts": now, "dur": duration, **where})
        now += 0 if overlap else duration
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def write_counters(path):
    metrics = [
        ("gpu__time_duration.sum", "us", 250),
        ("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", "%", 0),
        ("sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_elapsed", "%", 75),
        ("dram__throughput.avg.pct_of_peak_sustained_elapsed", "%", 25),
    ]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(["ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value"])
        for launch, (kernel, scale) in enumerate([("sgemm_large", 1), ("sgemm_small", 0.2)]):
            writer.writerows([launch, kernel, "Metrics", name, unit, scale * x] for name, unit, x in metrics)
    return path


@pytest.fixture
def three_kernels(tmp_path):
    return write_trace(tmp_path / "three.json", [("beta", 100), ("alpha", 300), ("gamma", 600)])


def point_at(page, share, row=0):
    """Moves the mouse to a share of a row of the timeline, and returns where that is."""
    canvas = page.locator("canvas.spans")
    canvas.scroll_into_view_if_needed()
    settle(page)
    box = canvas.bounding_box()
    place = (box["x"] + share * box["width"], box["y"] + 12 + 22 * row)
    page.mouse.move(*place)
    return place


def opacity_at(page, share):
    settle(page)
    script = "(canvas, x) => canvas.getContext('2d').getImageData(x * canvas.width, 6, 1, 1).data[3] / 255"
    return page.locator("canvas.spans").evaluate(script, share)


def test_findings_come_first_and_sections_without_data_are_left_out(show, page, tmp_path):
    show("report", write_trace(tmp_path / "trace.json", [("ampere_sgemm_128x64_nn", 900), ("other", 100)]))
    assert sections(page) == ["Findings", "Timeline", "Summaries"]
    assert page.locator("nav a").all_inner_texts() == sections(page)
    expect(page.locator(".finding").first).to_contain_text(re.compile("900.00 us.*tensor cores.*Remedy"))


def test_timeline_zooms_and_pans(show, page, three_kernels):
    show("report", three_kernels)
    status, tooltip = page.locator("#timeline .status"), page.locator("#tooltip")
    point_at(page, 0.05)
    expect(tooltip).to_contain_text(re.compile("beta.*Duration100.00 us"))

    page.get_by_title("Zoom in").click()
    expect(status).to_have_text("Showing 333.33 us of 1.00 ms")
    x, y = point_at(page, 0.05)
    expect(tooltip).to_contain_text("alpha")
    page.mouse.down()
    page.mouse.move(x + 900, y)
    page.mouse.up()
    point_at(page, 0.05)
    expect(tooltip).to_contain_text("beta")

    page.get_by_text("Show all").click()
    expect(status).to_have_text("Showing 1.00 ms of 1.00 ms")
    page.mouse.dblclick(*point_at(page, 0.05))
    expect(status).to_have_text("Showing 500.00 us of 1.00 ms")
    page.keyboard.press("s")
    expect(status).to_have_text("Showing 750.00 us of 1.00 ms")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -25)
    page.keyboard.up("Control")
    expect(status).to_have_text("Showing 530.33 us of 1.00 ms")


def test_dragging_over_the_map_chooses_the_view(show, page, three_kernels):
    show("report", three_kernels)
    point_at(page, 0)
    box = page.locator(".map").bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 10, steps=3)
    page.mouse.up()
    expect(page.locator("#timeline .status")).to_have_text(re.compile(r"Showing (249|250)\.\d\d us"))
    point_at(page, 0.01)
    expect(page.locator("#tooltip")).to_contain_text("gamma")


def test_timeline_search_finds_one_event_among_many(show, page, tmp_path):
    show(
        "report", write_trace(tmp_path / "t.json", [("hay", 5)] * 9000 + [("needle", 2)] + [("hay", 5)] * 999)
    )
    assert opacity_at(page, 0.31) > 0.8
    page.get_by_text("Close-up").click()
    expect(page.locator("#timeline .status")).to_have_text("Showing 125.00 us of 50.00 ms")
    page.get_by_text("Show all").click()
    search = page.locator("#timeline input")
    search.fill("NEEDLE")
    assert 0 < opacity_at(page, 0.31) < 0.5
    search.press("Enter")
    expect(page.locator("#timeline .status")).to_have_text("Showing 10.00 us of 50.00 ms")
    assert opacity_at(page, 0.5) == 1
    point_at(page, 0.5)
    expect(page.locator("#tooltip")).to_contain_text("needleStart45.000000 ms")
    search.fill("nothing")
    expect(page.locator("#timeline .status")).to_contain_text("No match")


def test_a_merged_span_says_what_it_holds(show, page, tmp_path):
    show("report", write_trace(tmp_path / "t.json", [(f"k{i}", 100 - i) for i in range(20)], overlap=True))
    point_at(page, 0.5, row=11)
    expect(page.locator("#tooltip")).to_contain_text(re.compile("9 events, .* longest is k11.*Busy89.00 us"))


def test_tables_sort_and_search(show, page, three_kernels):
    show("report", three_kernels)
    table = page.locator("#summaries")
    names = table.locator("td.name")
    expect(names).to_have_text(["gamma", "alpha", "beta"])
    for column, order in [
        ("Name", ["alpha", "beta", "gamma"]),
        ("Name", ["gamma", "beta", "alpha"]),
        ("Total", ["gamma", "alpha", "beta"]),
        ("Total", ["beta", "alpha", "gamma"]),
    ]:
        table.locator("th button", has_text=column).click()
        expect(names).to_have_text(order)
    table.locator("input").fill("A M")
    expect(names).to_have_text(["gamma"])
    table.locator("input").fill("")
    expect(names).to_have_text(["beta", "alpha", "gamma"])


def test_long_tables_sort_by_value_and_search_all_rows(show, page, tmp_path):
    show("report", write_trace(tmp_path / "trace.json", [(f"k{i}_", 50 * i) for i in range(1, 41)]))
    table = page.locator("#summaries")
    names = table.locator("td.name")
    expect(names).to_have_count(15)
    table.locator("input").fill("k3_")
    expect(names).to_have_text(["k3_"])
    table.locator("input").fill("")
    table.get_by_text("Show more").click()
    table.locator("th button", has_text="Total").click()
    expect(names).to_have_text([f"k{i}_" for i in range(40, 0, -1)])


def test_names_stay_text(show, page, tmp_path):
    names = ["</script>", "=1+1", "\x1b[31mred", MARKUP, "__proto__"]
    shown = [name.replace("\x1b", "\\x1b") for name in names]
    show("report", write_trace(tmp_path / "trace.json", [(name, 100 - i) for i, name in enumerate(names)]))
    for i, name in enumerate(shown):
        page.locator("#summaries tr.opens").nth(i).click()
        expect(page.locator("tr.details .name").nth(i)).to_have_text(name)
        point_at(page, 0.1 + 0.2 * i)
        expect(page.locator("#tooltip .name")).to_have_text(name)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("command", [["report", EVERY_PART], ["compare", EVERY_PART, EVERY_PART]])
def test_no_text_of_the_data_is_taken_for_markup(show, page, command):
    def spoiled(value):
        if isinstance(value, dict):
            return {key: item if key == "spans" else spoiled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [spoiled(item) for item in value]
        return MARKUP if isinstance(value, str) else value

    path = show(*command)
    data = page.locator("#data").text_content()
    path.write_text(
        path.read_text().replace(data, json.dumps(spoiled(json.loads(data))).replace("<", "\\u003c"))
    )
    page.reload()
    assert {"Timeline", "Summaries", "Counters", "Source", "Fused graph"} <= set(sections(page))
    page.evaluate("document.querySelectorAll('.tabs button, tr.opens').forEach((part) => part.click())")
    page.locator(".step").first.hover()
    expect(page.locator("#tooltip .name")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0


def test_counters_are_charted_for_the_chosen_kernel(show, page, tmp_path):
    show("report", write_counters(tmp_path / "ncu.csv"))
    charts = page.locator("#utilization")
    expect(charts.locator(".bars")).to_have_text(["Tensor0%FMA75.0%", "DRAM25.0%"])
    track, filled = (charts.locator(part).nth(1).bounding_box()["width"] for part in [".bar", ".bar > span"])
    assert filled / track == pytest.approx(0.75, abs=0.01)
    charts.locator("select").select_option(index=1)
    expect(charts.locator(".bars")).to_have_text(["Tensor0%FMA15.0%", "DRAM5.0%"])
    page.locator("#counters input").fill("duration")
    expect(page.locator("#counters tbody tr")).to_have_text(["Metricsgpu__time_duration.sum250.00 us"])


def test_source_is_annotated(show, page):
    show("report", EVERY_PART)
    expect(page.locator("#source .lines .code")).to_have_text(["100%a.cu:12x += y;"])
    expect(page.locator("#source .listing .code")).to_have_text(
        ["a.cu:12x += y;", "100%ffffffff81000000FFMAwait 56%, math 44%"]
    )


def test_an_engine_shows_its_fused_graph_and_roofline(cli, show, page, tmp_path):
    text = """(float[64, 64] x) => (float[64, 64] y) {
        a = MatMul(x, w)
        b = Relu(a)
        c = MatMul(b, w)
        y = MatMul(c, b)
    }"""
    onnx.save(model_of(text, w=normal(64, 64)), tmp_path / "model.onnx")
    profile = tmp_path / "model.ferrule"
    cli("bench", tmp_path / "model.onnx", "--device", "cpu", "--duration", "0.05", "--profile", profile)
    show("report", profile)
    # Whether so small a model also gets a row for the host's time depends on the machine's load.
    expect(page.locator(".step", has_not_text="outside the steps")).to_have_count(3)
    expect(page.locator(".step").first.locator(".tag")).to_have_text(["a_node", "b_node"])
    expect(page.locator(".graph .edge")).to_have_count(3)
    expect(page.locator("#roofline .point")).to_have_count(3)
    expect(page.locator("#roofline .roof")).to_have_count(2)


def test_a_comparison_shows_both_sides(show, page, tmp_path):
    before = write_trace(tmp_path / "before.json", [("sgemm", 700), ("transpose", 300)])
    after = write_trace(tmp_path / "after.json", [("sgemm", 200), ("softmax", 50)])
    show("compare", before, after)
    expect(page.locator(".tile .value")).to_have_text(
        ["1.00 ms in total", "250.00 us in total", "4.0\N{MULTIPLICATION SIGN} faster"]
    )
    expect(page.locator("#changes td.name")).to_have_text(["sgemm", "transpose", "softmax"])
    expect(page.locator("#changes .tag")).to_have_text(["faster", "vanished", "appeared"])
    expect(page.locator("#timeline .status")).to_have_text(
        ["Showing 1.00 ms of 1.00 ms", "Showing 250.00 us of 250.00 us"]
    )
    page.locator("#summaries .tabs button", has_text="after.json").click()
    expect(page.locator("#summaries td.name")).to_have_text(["sgemm", "softmax"])


def test_profiles_of_other_tools_are_shown(show, page, test_data):
    folder = test_data / "profiles"
    for name in [
        "ascend/rank0_kernel_details.csv",
        "ncu/gemv_details.csv",
        "nsys_sqlite/assignment_solver.sqlite",
        "torch/alexnet.json.gz",
        "trtexec_layerinfo/a100_resnet_fp16.graph.json",
        "trtexec_times/rtx3090_resnet_fp32.timing.json",
    ]:
        show("report", folder / name)
        assert len(sections(page)) > 1, name
        assert not re.search(r"\b(NaN|undefined|null|Infinity)\b", page.locator("main").inner_text()), name


def test_a_notebook_shows_the_page_in_a_frame_whose_links_stay_inside(page, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<meta charset=utf-8><h1>Notes</h1>{ferrule.load_profile(EVERY_PART)._repr_html_()}")
    page.goto(notebook.as_uri())
    frame = page.frame_locator("iframe")
    frame.locator("#links a").last.click()
    expect(frame.locator("main > section").last).to_be_in_viewport()
    expect(page.locator("main")).to_have_count(0)
