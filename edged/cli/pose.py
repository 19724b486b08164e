"""`edged pose`: prints or draws the people in pictures, with their joints."""

from typing import Any

import click

from edged.cli.picture_options import Shared, draw_option, picture_command, threshold_option
from edged.cli.pictures import ask_all
from edged.cli.report import Format, edges_of, plain
from edged.client import Poses


def _lines(poses: Poses) -> list[str]:
    lines = []
    for number, each in enumerate(poses, 1):
        lines.append(f"{each.score:6.1%}{edges_of(each.box)}  pose {number}")
        for index, point in enumerate(each.keypoints):
            lines.append(
                f"{point.score:6.1%}{point.x:7.0f}{point.y:7.0f}{'':18}{point.name or f'point {index}'}"
            )
    return lines or ["nothing found"]


_FORMAT = Format[Poses](
    " Score   Left    Top  Right Bottom  Name",
    _lines,
    lambda poses: {"width": poses.width, "height": poses.height, "poses": plain(poses)},
)


@picture_command
@threshold_option("The lowest score of a pose.  [default: 0.5]")
@click.option(
    "--max", "max_poses", metavar="N", type=click.IntRange(1, 2**31), help="Poses for each picture."
)
@draw_option
def pose(shared: Shared, **options: Any) -> None:
    """Find people and their joints with a running daemon."""
    ask_all("pose", shared, _FORMAT, **options)
