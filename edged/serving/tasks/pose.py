"""Pose: the people in each picture, with their joints, from MoveNet or from YOLO's pose exports."""

from typing import Any, ClassVar, NamedTuple

from edged.errors import InvalidArgumentError, ModelError
from edged.graph.facts import Entry
from edged.serving.tasks.contract import Outputs, Task, TriedModel
from edged.vision.detector import DEFAULT_THRESHOLD, Search, check_threshold, find_detector
from edged.vision.families import Layout
from edged.vision.geometry import Area, Person, Size, as_box
from edged.vision.info import shapes_of

_PAIRS = "eye ear shoulder elbow wrist hip knee ankle".split()
COCO_KEYPOINTS = ("nose", *(f"{side}_{part}" for part in _PAIRS for side in ("left", "right")))
_MOVENET_SHAPES = ((1, 1, 17, 3), (1, 6, 56))  # for one person, and for up to six

People = tuple[Size, list[Person]]


class Poses(NamedTuple):
    layout: Layout | None  # None for MoveNet
    keypoints: tuple[int, int]  # how many, and the values of each
    search: Search

    def size(self, entry: Entry) -> int:
        return 50 * self.keypoints[0] * (self.search.most_boxes if self.layout else 6)

    def read(self, outputs: Outputs) -> list[People]:
        from edged.vision.keypoints import movenet_poses, yolo_poses

        arrays, entry, recipe, framing = outputs.arrays, outputs.entry, outputs.recipe, outputs.framing
        assert framing and recipe
        if self.layout:
            people = yolo_poses(arrays, entry, self.layout, self.keypoints, self.search, framing, recipe)
        else:
            people = movenet_poses(arrays, entry, self.search, framing)
        return [(framing.size, people)]


class Pose(Task):
    name = "pose"
    parameters: ClassVar = {"threshold": float, "max_poses": int}
    detail = 2  # with 1, confident keypoints move by up to 3% of the picture

    def __init__(self, model: TriedModel) -> None:
        entry, info = model.entry, model.reading.info
        self._layout, self._overlap, self._values = None, None, 3
        self._names: tuple[str, ...] = COCO_KEYPOINTS
        if info.stated.ultralytics_task == "pose":
            detector, names = find_detector(entry, info), info.stated.keypoints
            self._layout, self._overlap = layout, _ = detector.decoding.layout, detector.overlap
            self._values = info.stated.keypoint_values
            if not layout or self._values not in (2, 3) or layout.spare(entry) != len(names) * self._values:
                raise ModelError(
                    f"its outputs ({shapes_of(entry.outputs)}) do not hold the {len(names)} keypoints that "
                    "its metadata states; export it again"
                )
            if any(names) or len(names) != len(COCO_KEYPOINTS):
                self._names = names
        elif len(entry.outputs) != 1 or entry.outputs[0].shape not in _MOVENET_SHAPES:
            raise ModelError("it is neither a MoveNet nor a YOLO that Ultralytics exported for poses")

    def query(self, threshold: float | None = None, max_poses: int = 0) -> Poses:
        if max_poses < 0:
            raise InvalidArgumentError(f"max_poses is {max_poses}; expected how many poses to give")
        search = Search(check_threshold(threshold, DEFAULT_THRESHOLD), max_poses, frozenset(), self._overlap)
        return Poses(self._layout, (len(self._names), self._values), search)

    def results(self, findings: list[People]) -> list[dict[str, Any]]:
        def pose(score: float, area: Area, points: list[list[float]]) -> dict[str, Any]:
            named = zip(self._names, points, strict=True)
            keypoints = [{"name": name, "x": x, "y": y, "score": seen} for name, (x, y, seen) in named]
            return {"score": score, "box": as_box(area), "keypoints": keypoints}

        return [
            {"width": width, "height": height, "poses": [pose(*person) for person in people]}
            for (width, height), people in findings
        ]

    def describe(self) -> str:
        return f"{len(self._names)} keypoints, as {self._layout.family.name if self._layout else 'MoveNet'}"
