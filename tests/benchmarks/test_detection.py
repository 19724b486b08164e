from pathlib import Path

import pytest

from benchmarks.serving.detection import Frame

DOG, FAINT_CAT = (16, 0.9, (10, 10, 110, 110)), (15, 0.3, (200, 0, 300, 100))


@pytest.mark.parametrize(
    ("boxes", "is_right"),
    [
        ([(16, 0.85, (12, 8, 112, 110))], True),
        ([DOG, (15, 0.7, FAINT_CAT[2])], True),
        ([], False),
        ([(15, *DOG[1:])], False),
        ([(16, 0.9, (50, 10, 150, 110))], False),
        ([DOG, (0, 0.9, (400, 0, 500, 100))], False),
    ],
)
def test_an_answer_is_right_if_the_sure_boxes_of_each_side_are_on_the_other(boxes, is_right):
    assert Frame(Path("frame.jpg"), b"", [DOG, FAINT_CAT]).fits(boxes) == is_right
