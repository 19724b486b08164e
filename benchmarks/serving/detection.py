"""The detection rows: their models and frames, their peers, and what a right answer is."""

import json
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.harness import IMAGES, MODELS, BenchmarkError
from benchmarks.harness.processes import Command, apart
from benchmarks.serving import ncnn_peer
from benchmarks.serving.contract import Answer
from benchmarks.serving.plans import Plan
from benchmarks.serving.servers import Edged, Mosec
from benchmarks.serving.workloads import Workload
from edged.protos import v1

NCNN = "ncnn==1.0.20261020"
DETECTORS = MODELS / "detectors"
FRAME = IMAGES / "scenes/cat_1080p.jpg"
TITLES = {
    "yolov8n_float_640": "YOLOv8n, float, 640",
    "yolov8n_dynrange_640": "YOLOv8n, dynamic range, 640",
    "yolov8n_int8_416": "YOLOv8n, int8, 416",
    "yolo11n_int8_416": "YOLO11n, int8, 416",
    "yolox_nano_channels_first": "YOLOX-nano, float, 416",
}
_IN_FULL = ("yolov8n_float_640", "yolov8n_int8_416")  # also against ncnn, and on square pictures
# Resizing and rounding move a score by up to 0.1, so only a box that is well above 0.5 must be on both sides.
# They also move edges by a pixel of the input, and the beach has boxes that are five wide.
_SURE, _FAINT, _OVERLAP = 0.65, 0.25, 0.5


@dataclass(frozen=True)
class Frame:
    path: Path
    data: bytes
    right: Answer  # LiteRT's classes, scores and corners after a full decode, down to faint ones

    def fits(self, boxes: Answer) -> bool:
        return bool(boxes) and _are_among(boxes, self.right) and _are_among(self.right, boxes)


def _are_among(boxes: Answer, others: Answer) -> bool:
    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(right - left, 0) * max(bottom - top, 0)

    def are_alike(one: Sequence[float], other: Sequence[float]) -> bool:
        shared = area(*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:]))
        return shared >= _OVERLAP * (area(*one) + area(*other) - shared)

    return all(
        any(index == same and are_alike(corners, near) for same, _, near in others)
        for index, score, corners in boxes
        if score > _SURE
    )


def load_frames(model: Path, name: str, paths: Sequence[Path]) -> Workload:
    answers = apart(_answers, model, files := [path.read_bytes() for path in paths])
    return Workload(name, [Frame(*each) for each in zip(paths, files, answers, strict=True)])


def _answers(model: Path, files: Sequence[bytes]) -> list[Answer]:
    from benchmarks.user.detector import Litert

    detector = Litert(model, tuned=False)
    return [detector.boxes(file, _FAINT) for file in files]


class EdgedDetect(Edged):
    method = "/edged.v1.Inference/Detect"

    def request(self, model: Path, picture: bytes) -> bytes:
        return v1.DetectRequest(model=model.stem, images=[v1.Image(data=picture)]).SerializeToString()

    def answer(self, reply: bytes) -> Answer:
        (result,) = v1.DetectResponse.FromString(reply).results
        return [
            (each.index, each.score, (each.box.x_min, each.box.y_min, each.box.x_max, each.box.y_max))
            for each in result.detections
        ]


@dataclass(frozen=True)
class Peer(Mosec):
    """Behind mosec, whose workers are processes: ncnn holds the GIL while it runs."""

    packages = ("detectors", ("mosec==0.9.8", NCNN, "opencv-python-headless==5.1.0.95"))
    code: str = "litert"

    @property
    def name(self) -> str:
        return self.code

    def command(self, model: Path, address: str, scratch: Path) -> Command:
        command = super().command(model, address, scratch)
        return replace(command, variables={**command.variables, "BENCHMARK_DETECTOR": self.code})


def make_plan(name: str, seconds: float, scratch: Path) -> Plan:
    if not DETECTORS.is_dir():
        raise BenchmarkError(
            f"the detectors are in {DETECTORS}, which is missing; leave them out with --cells"
        )
    model, title = scratch / f"{name}.tflite", TITLES[name]
    if name == "yolov8n_float_640":
        apart(_write_as_float, DETECTORS / "yolov8n_dynrange_640.tflite", model)
    else:
        shutil.copyfile(DETECTORS / model.name, model)
    if name.startswith("yolox"):
        model.with_suffix(".toml").write_text('detector = "yolox"')
    workloads, codes = [load_frames(model, title, list(_frames((1920, 1080), scratch)))], ["litert"]
    if name in _IN_FULL:
        codes += apart(write_for_ncnn, model)
        workloads.append(load_frames(model, f"{title}, square", list(_frames((1080, 1080), scratch))))
    servers = [EdgedDetect(), *(Peer("tuned", code=code) for code in codes)]
    return Plan(model, workloads, {"detect"}, seconds, servers)


def _frames(size: tuple[int, int], scratch: Path) -> Iterator[Path]:
    """A pet that fills the frame, and a beach with many small people and kites."""
    for source in (FRAME, FRAME.with_stem("kites")):
        with Image.open(source) as photo:
            path = source if photo.size == size else scratch / f"{source.stem}_{size[0]}.jpg"
            if path != source:
                ImageOps.fit(photo, size).save(path, quality=85)
        yield path


def _write_as_float(source: Path, target: Path) -> None:
    """Ultralytics' float32 export has the same operators as its dynamic-range one."""
    from edged.engines.reference import evaluate
    from edged.graph.form import Model
    from edged.graph.passes.constants import widen_weights
    from edged.graph.reader import read_model
    from edged.graph.writer import write_model

    target.write_bytes(write_model(Model(widen_weights(read_model(source).graph, evaluate))))


def write_for_ncnn(model: Path) -> Collection[str]:
    """Beside a YOLOv8: as it is and, as ncnn's own example does it, at the least size for a 16:9 frame."""
    from edged.engines.prepared import simplify
    from edged.engines.reference import evaluate
    from edged.graph.edit import prune
    from edged.graph.passes.input_size import with_input_shape
    from edged.graph.reader import read_model

    graph = simplify(read_model(model).graph)
    maps = (
        op.outputs[0] for op in graph.ops if op.kind == "CONCATENATION" and op.outputs[0].shape[3:] == (144,)
    )
    graph, side, codes = prune(replace(graph, outputs=tuple(maps))), graph.inputs[0].shape[1], []
    for form, height in {"ncnn": side, "fitted_ncnn": -(-side * 9 // 16 // 32) * 32}.items():
        sized = with_input_shape(graph, (1, height, side, 3), evaluate)
        for precision in ("float", "int8")[: 1 + (graph.inputs[0].dtype == "int8")]:
            codes.append(code := f"{form}_{precision}")
            text, outputs, weights = ncnn_peer.convert(sized, as_int8=precision == "int8")
            model.with_suffix(f".{code}.param").write_text(text)
            model.with_suffix(f".{code}.bin").write_bytes(weights)
            model.with_suffix(f".{code}.json").write_text(json.dumps([side, height, *outputs]))
    return codes
