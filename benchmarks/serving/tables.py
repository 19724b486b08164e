"""Lays a run out as tables, and writes them into the page of docs/ that publishes them."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import BenchmarkError
from benchmarks.harness.report import bullets, table
from benchmarks.serving.chart import draw
from benchmarks.serving.contract import EDGED, FORMS
from benchmarks.serving.results import FLOOR, FRAMES, MEMORY, PHOTOS, Line, Run, Spread, rate_row, stock_row
from edged.files import replacing

START, END = "<!-- make bench -->", "<!-- end of make bench -->"
DETECTION = "<!-- make bench: detect -->", "<!-- end of make bench: detect -->"
_DETECTORS = {"litert": "LiteRT", "ncnn": "ncnn", "fitted_ncnn": "ncnn at 16:9"}
_NOISY = 0.1  # cores

# Each row, the plain server's form, and the lead or the memory that edged must reach.
_REQUIRED = (
    (rate_row(FRAMES), "ordinary", "2.5"),
    (rate_row(FRAMES), "tuned", "1.5"),
    (rate_row(PHOTOS), "tuned", "1.4"),
    (MEMORY, "tuned", "110 MiB"),
    *((stock_row(FRAMES), form, "") for form in FORMS),
    (stock_row(PHOTOS), "tuned", ""),
)


def _text(spread: Spread | None, decimals: int) -> str:
    return spread.text(decimals) if spread else ""


def _median(line: Line, name: str) -> str:
    figure = line.figure(name)
    return f"{figure.middle:.{line.row.decimals}f}" if figure else ""


def _best(line: Line, form: str) -> str:
    if not (peer := line.best(form)):
        return ""
    return f"{peer.removesuffix(f'-{form}')} {_median(line, peer)}" if any(line.rounds[peer]) else "all 0"


def _against_plain(run: Run) -> Iterator[list[str]]:
    yield ["Against the plain server", "Its code", EDGED, "Plain", "Lead", "Goal"]
    lines = {line.row: line for line in run.lines}
    for row, form, required in _REQUIRED:
        if (line := lines.get(row)) and (plain := f"plain-{form}") in line.rounds:
            ours, theirs = (_text(line.figure(name), row.decimals) for name in (EDGED, plain))
            yield [row.title, form, ours, theirs, _text(line.lead_over(plain), 2), required]


def _leads(run: Run) -> Iterator[list[str]]:
    yield ["", EDGED, *(title for form in FORMS for title in (f"Best {form}", "Lead"))]
    for line in run.of_kind("cell"):
        peers = (text for form in FORMS for text in (_best(line, form), _text(line.lead(form), 2)))
        yield [line.row.title, _text(line.figure(EDGED), line.row.decimals), *peers]


def _costs(run: Run) -> Iterator[list[str]]:
    yield ["CPU-ms a request", EDGED, *(f"Best {form}" for form in FORMS), "Floor", "edged less the floor"]
    for line in run.of_kind("cpu"):
        ours, peers = _text(line.figure(EDGED), 2), (_best(line, form) for form in FORMS)
        yield [line.row.title, ours, *peers, _median(line, FLOOR), _text(line.above_floor(), 2)]


def _peers(run: Run) -> Iterator[list[str]]:
    names = (name for line in run.lines for name in line.rounds if name not in (EDGED, FLOOR))
    products = sorted({name.rpartition("-")[0] for name in names})
    yield [" / ".join(FORMS).capitalize(), *products]
    for line in run.of_kind("cell") if products else ():
        pairs = ((_median(line, f"{product}-{form}") or "-" for form in FORMS) for product in products)
        yield [line.row.title, *(" / ".join(pair).replace("- / -", "") for pair in pairs)]


def _detectors(run: Run) -> Iterator[list[str]]:
    yield ["Requests/s", EDGED, *(title for peer in _DETECTORS.values() for title in (peer, "Lead"))]
    for line in run.of_kind("detect"):
        best = (line.best_of([name for name in line.rounds if name.startswith(code)]) for code in _DETECTORS)
        peers = (
            text for peer in best for text in (_median(line, peer or ""), _text(line.lead_over(peer), 2))
        )
        yield [line.row.title, _text(line.figure(EDGED), line.row.decimals), *peers]


def _notes(run: Run) -> Iterator[str]:
    yield from run.method
    if costs := [float(_median(line, name)) for line in run.of_kind("client") for name in line.rounds]:
        yield (
            "The floor is the tuned decode and LiteRT's `invoke` on the model's file as it is, "
            "with no server. "
            f"The client's own {min(costs):.2f} to {max(costs):.2f} CPU-ms a request are not in the "
            "CPU times."
        )
    noise = [cores for line in run.of_kind("noise") for turns in line.rounds.values() for cores in turns]
    if disturbed := [cores for cores in noise if cores > _NOISY]:
        yield (
            f"The machine was not quiet: in {len(disturbed)} of {len(noise)} turns other programs took over "
            f"{_NOISY} of a core, and at most {max(disturbed):.2f}."
        )


def as_markdown(run: Run) -> str:
    grids = (lay_out(run) for lay_out in (_against_plain, _leads, _costs, _peers, _detectors))
    return "\n\n".join(
        [*("\n".join(table(header, rows)) for header, *rows in grids if rows), bullets(_notes(run))]
    )


def around_markers(page: Path, start: str = START, end: str = END) -> tuple[str, str]:
    """The page's text before the first marker and after the second."""
    before, _, rest = page.read_text().partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchmarkError(f"{page} has no place for the tables; add the lines {start} and {end}")
    return before, after


def write_page(run: Run, page: Path) -> None:
    """Replace what stands between the markers, and the chart beside the page."""
    if detectors := run.of_kind("detect"):
        (before, after), (start, end) = around_markers(page, *DETECTION), DETECTION
        with replacing(page) as file:
            file.write(
                (before + "\n\n".join([start, as_markdown(Run([], detectors)).strip(), end]) + after).encode()
            )
        run = Run(run.method, [line for line in run.lines if line not in detectors])
        if not run.of_kind("cell"):
            return
    before, after = around_markers(page)
    chart = page.with_suffix(".svg")
    picture = f"![edged's lead over the best peers, as in the table below]({chart.name})"
    text = before + "\n\n".join([START, picture, as_markdown(run), END]) + after
    for path, content in (chart, draw(run)), (page, text):
        with replacing(path) as file:
            file.write(content.encode())
