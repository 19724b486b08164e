from xml.etree import ElementTree

import pytest

from benchmarks.harness import BenchmarkError
from benchmarks.serving import chart, tables
from benchmarks.serving.results import (
    FRAMES,
    NOISE,
    Line,
    Row,
    Run,
    Spread,
    cpu_row,
    from_json,
    rate_row,
    to_json,
)

RATE = Line(
    Row("Requests/s, <a|b>", more_is_better=True),
    {
        "edged": [300, 400, 360],
        "slow-ordinary": [100, 100, 90],
        "slow-tuned": [150, 900, 150],
        "quick-tuned": [200, 160, 180],
    },
)
MEMORY = Line(Row("Memory"), {"edged": [100], "slow-tuned": [50], "quick-tuned": [80]})
GOODPUT = Line(Row("Goodput", more_is_better=True), {"edged": [90, 92], "slow-ordinary": [0]})
CPU = Line(cpu_row("photos"), {"edged": [3.0, 3.5, 4.0], "floor": [3.1, 3.0, 3.0], "quick-tuned": [4.5]})
RUN = Run(["On two cores."], [RATE, MEMORY, GOODPUT, CPU])


def test_a_lead_is_the_ratio_of_medians_to_the_peer_with_the_best_median():
    assert RATE.best("tuned") == "quick-tuned"
    assert RATE.lead("tuned") == Spread(2.0, 1.5, 2.5)


def test_a_lost_cell_has_a_lead_below_one():
    assert MEMORY.lead("tuned") == Spread(0.5, 0.5, 0.5)


def test_there_is_no_lead_over_a_peer_that_is_absent_or_answered_nothing():
    assert GOODPUT.lead("tuned") is GOODPUT.lead("ordinary") is None


def test_the_tables_name_the_best_peers_and_list_them_all():
    lines = tables.as_markdown(RUN).splitlines()
    title = "| Requests/s, <a&#124;b> |"
    assert f"{title} 360 (300-400) | slow 100 | 3.60 (3.00-4.00) | quick 180 | 2.00 (1.50-2.50) |" in lines
    assert f"{title} - / 180 | 100 / 150 |" in lines
    assert "| photos | 3.50 (3.00-4.00) |  | quick 4.50 | 3.00 | 0.50 (-0.10 to 1.00) |" in lines
    assert "- On two cores." in lines


def test_the_required_leads_are_over_the_plain_server_even_where_another_peer_is_faster():
    rounds = {"edged": [400], "plain-ordinary": [100], "plain-tuned": [250], "mosec-tuned": [320]}
    lines = tables.as_markdown(Run([], [Line(rate_row(FRAMES), rounds)])).splitlines()
    assert lines[2:4] == [
        "| Requests/s, 1080p frames | ordinary | 400 | 100 | 4.00 | 2.5 |",
        "| Requests/s, 1080p frames | tuned | 400 | 250 | 1.60 | 1.5 |",
    ]


@pytest.mark.parametrize(("cores", "is_told"), [(0.02, False), (0.8, True)])
def test_a_disturbed_run_says_so(cores, is_told):
    run = Run([], [RATE, Line(NOISE, {"edged": [0.0, cores]})])
    assert ("not quiet: in 1 of 2 turns" in tables.as_markdown(run)) == is_told


def test_the_chart_draws_wins_to_the_right_of_one_and_losses_to_the_left():
    svg = ElementTree.fromstring(chart.draw(RUN))
    places = {text.text: float(text.get("x")) for text in svg.iterfind("{*}text")}
    assert places["0.50"] < places["0.5"] < places["1"] < places["2"] < places["2.00"] < places["3.60"]
    assert RATE.row.title in places


def test_a_saved_run_comes_back_whole():
    assert from_json(to_json(RUN)) == RUN
    with pytest.raises(BenchmarkError, match="--save"):
        from_json("{}")


def test_only_the_text_between_the_markers_is_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{tables.START}\nstale\n{tables.END}\nAfter\n")
    tables.write_page(RUN, page)
    tables.write_page(RUN, page)
    text = page.read_text()
    assert text.startswith(f"Before\n{tables.START}\n") and text.endswith(f"{tables.END}\nAfter\n")
    assert (text.count("stale"), text.count("(page.svg)"), text.count(tables.as_markdown(RUN))) == (0, 1, 1)
    assert (tmp_path / "page.svg").read_text() == chart.draw(RUN)


def test_a_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"{tables.START} and no end")
    with pytest.raises(BenchmarkError, match="add the lines"):
        tables.write_page(RUN, page)
    assert page.read_text() == f"{tables.START} and no end"


def test_detectors_have_a_place_of_their_own_with_the_best_peer_of_each_kind(tmp_path):
    rounds = {"edged": [60], "litert": [30], "ncnn_float": [20], "ncnn_int8": [24], "fitted_ncnn_int8": [40]}
    page = tmp_path / "page.md"
    page.write_text("\n".join([tables.START, "kept", tables.END, *tables.DETECTION]))
    tables.write_page(Run([], [Line(Row("YOLO", 0, True, "detect"), rounds)]), page)
    assert {"kept", "| YOLO | 60 | 30 | 2.00 | 24 | 2.50 | 40 | 1.50 |"} <= set(page.read_text().splitlines())
