"""What the commands of the picture tasks share: sending each picture or frame, and judging what fails."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from io import BytesIO
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from rich.cells import cell_len

from edged.cli import videos
from edged.cli.events import Tracker
from edged.cli.picture_options import Shared
from edged.cli.pipeline import in_order
from edged.cli.report import Format, Report
from edged.cli.sources import Item, files
from edged.client import Client, Frame, Picture, RequestError, Result
from edged.errors import no_default_model
from edged.frames import DAMAGED_PICTURE
from edged.protos import v1
from edged.text import printable

T = TypeVar("T")

_THE_FILES_FAULT = ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "INTERNAL")
_DAEMON_IS_AWAY = ("UNAVAILABLE", "CANCELLED")
_LEAST_IN_FLIGHT, _MOST_IN_FLIGHT = 8, 32
_WIDEST_NAME = 60


def ask_all(
    task: str,
    shared: Shared,
    form: Format[T],
    draw: Path | None = None,
    tracker: Tracker | None = None,
    **options: Any,
) -> None:
    """Exits with 1 if a picture failed, or no frame was answered. What is wrong for all of them is raised."""
    drawings = None
    if draw:
        from edged.cli.draw import Drawings  # Pillow and NumPy take seconds to import on a board

        drawings = Drawings(draw, () if shared.video else shared.sources)

    def ask(item: Item) -> tuple[Any, dict[str, bool]]:
        picture = item.read()
        sent = _compressed(picture) if isinstance(picture, Frame) and not client.is_local else picture
        answer, marks = (call(sent), {}) if stream is None else stream.ask(sent)
        if drawings:
            drawings.save(item, picture, answer)
        return answer, marks

    with Client(shared.server) as client:
        status = _model(client, task, shared)
        options |= {"model": shared.model or status.name, "timeout": shared.timeout}
        if options.get("labels") or options.get("then"):
            # So that a wrong one is said once, and not taken for the fault of each file.
            client.detect(Frame(b"\0", "grey", 1, 1), **options)
        options["region"] = shared.region
        call = partial(getattr(client, task), **options)
        stream = _Stream(partial(getattr(client, f"{task}_stream"), **options)) if shared.skip_still else None
        items, width, report = _plan(shared, status, form.heading, draw)
        is_away = False
        with closing(report):
            for item, future in in_order(ask, items, width):
                error = future.exception()
                if item.is_live and isinstance(error, RequestError) and error.code in _DAEMON_IS_AWAY:
                    if not is_away:
                        report.warn(f"the daemon is away ({error}); dropping frames until it is back")
                    is_away = True
                    continue
                if is_away:
                    report.warn("the daemon is back")
                    is_away = False
                if shared.video and isinstance(error, RequestError) and DAMAGED_PICTURE in str(error):
                    report.damaged += 1
                elif cause := _own_fault(error, shared):
                    if shared.as_json and not tracker:
                        report.print_json(item, {"error": cause})
                    report.count(item, cause)
                else:
                    answer, marks = future.result()
                    if tracker:
                        report.print_objects(list(tracker.update(answer, item.time)))
                    elif shared.as_json:
                        report.print_json(item, form.fields(answer) | marks)
                    else:
                        report.print_lines(item, form.lines(answer))
                    report.count(item)
            if tracker:
                report.print_objects(list(tracker.finish()))
    raise SystemExit(int(report.failed > 0 or is_away or not report.done))


def _model(client: Client, task: str, shared: Shared) -> v1.ModelStatus:
    """The one that is named, or else the only one that can do the task."""
    if shared.model:
        return client.model(shared.model, shared.timeout)
    statuses = client.models(shared.timeout)
    able = [each for each in statuses if task in each.tasks]
    try:
        return able[0] if len(able) == 1 else client.model("", shared.timeout)
    except RequestError as error:
        if error.code != "NOT_FOUND":
            raise
        # GetModel is not told the task, so its own message would be about Predict.
        raise no_default_model(task, [s.name for s in able], [s.name for s in statuses]) from error


def _plan(
    shared: Shared, status: v1.ModelStatus, heading: str, skipped: Path | None
) -> tuple[Iterator[Item], int, Report]:
    """The pictures, how many of them to have in flight, and their report."""
    if shared.video:
        items = videos.frames(shared.video, shared.every_frame, shared.ffmpeg_options, shared.fps)
        # A frame that waited in the daemon's queue would go stale there.
        width = 1 if shared.skip_still else max(sum(engine.lanes for engine in status.engines), 1)
        return items, width, Report(heading, None, len("frame 000000"))
    at_once = sum(engine.lanes * max(engine.batch_sizes, default=1) for engine in status.engines)
    total, widest = 0, len("Image")
    for item in files(shared.sources, skipped):
        total, widest = total + 1, max(widest, cell_len(printable(item.name)))
    width = min(max(2 * at_once, _LEAST_IN_FLIGHT), _MOST_IN_FLIGHT)
    return files(shared.sources, skipped), width, Report(heading, total, min(widest, _WIDEST_NAME))


def _compressed(frame: Frame) -> bytes:
    """Raw frames are the cheapest, but would fill a network."""
    from edged.cli.draw import whole_picture

    whole_picture(frame, frame.width, frame.height).save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _own_fault(error: BaseException | None, shared: Shared) -> str:
    """The cause, if the next picture may well fare better."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if not isinstance(error, RequestError) or error.code not in _THE_FILES_FAULT:
        return ""
    are_all_alike = shared.video not in (None, videos.STANDARD_INPUT)  # as ffmpeg's frames are
    return "" if are_all_alike and error.code == "INVALID_ARGUMENT" else str(error)


class _Stream:
    """Asks about one frame at a time over a stream that skips still ones. One that ended is opened again."""

    def __init__(self, open_stream: Callable[..., Generator[Result[Any], None, None]]) -> None:
        self._open_stream = open_stream
        self._open()

    def ask(self, picture: Picture) -> tuple[Any, dict[str, bool]]:
        self._frames.put(picture)
        try:
            result = next(self._results)
        except RequestError:
            self._frames.put(None)
            self._open()
            raise
        if result.error:
            raise result.error
        return result.value, {"repeated": result.repeated}

    def _open(self) -> None:
        self._frames: SimpleQueue[Picture | None] = SimpleQueue()
        self._results = self._open_stream(iter(self._frames.get, None), skip_still=True)
