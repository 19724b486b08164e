"""What is asked: the models, the inputs, and the right answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import IMAGES, MODELS, SHARED, BenchmarkError
from benchmarks.harness.daemon import add_model
from benchmarks.harness.inputs import FULL_HD, encoded, frame_of, seeded_file
from edged.frames import Picture
from edged.graph.builder import Builder
from edged.graph.form import Array, Model
from edged.graph.writer import write_model

FAST_ENGINES = ("tflite", "cpu")
ENGINES = (*FAST_ENGINES, "opencl", "reference")

_PHOTO, _LARGE_SHAPE = (500, 375), (1, 256, 256, 20)  # 5.2 MB of float32
_HOUSE_CATS, _COCO_CAT, _VOC_CAT = ("282", "283", "286"), ("cat", "15"), ("8",)
_CAT = IMAGES / "scenes/cat_1080p.jpg"
_SETTINGS = {"onnx/yolox_nano.onnx": 'detector = "yolox"'}


@dataclass(frozen=True)
class Case:
    task: str
    model: str  # a file in ../shared/models, or one that is built here
    title: str
    make: Callable[[], Picture | Array]
    right: tuple[str, ...] = ()  # the best class is one of these; numbers are held against the floor's
    engines: tuple[str, ...] = FAST_ENGINES  # the slow ones get only a small and a large input for each task
    then: str = ""  # a classifier for each box
    copies: int = 1  # of the model, which are asked in turn
    takes_argmax: bool = False  # the client makes a mask from the output

    @property
    def name(self) -> str:
        return f"{self.task} {self.title}"


def _cat(size: tuple[int, int], kind: str = "JPEG") -> bytes:
    with Image.open(_CAT) as photo:
        return (
            _CAT.read_bytes()
            if (size, kind) == (FULL_HD, "JPEG")
            else encoded(photo.resize(size), kind, quality=90)
        )


def _person(size: tuple[int, int]) -> bytes:
    with Image.open(IMAGES / "scenes/portrait.jpg") as photo:
        return encoded(ImageOps.pad(photo, size), quality=90)


def _raw(kind: str) -> Picture:
    with Image.open(_CAT) as photo:
        return frame_of(photo, kind)


def _noise(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def _small_and_large(
    task: str,
    model: str,
    right: tuple[str, ...] = (),
    note: str = "",
    make: Callable[[tuple[int, int]], bytes] = _cat,
    engines: tuple[str, ...] = ENGINES,
) -> Iterator[Case]:
    for title, size in {"photo": _PHOTO, "1080p JPEG": FULL_HD}.items():
        yield Case(task, model, title + note, partial(make, size), right, engines)


_MNIST, _MOBILENET, _SSD = "mnist_mlp_float.tflite", "mobilenet_v2_uint8.tflite", "ssd_mobilenet_v1.tflite"
_DEEPLAB, _YOLO = "deeplabv3.tflite", "detectors/yolov8n_int8_416.tflite"
_classify, _photo = partial(Case, "classify", _MOBILENET, right=_HOUSE_CATS), partial(_cat, _PHOTO)
CASES = (
    Case("classify", _MNIST, "digit", (IMAGES / "digits/digit7_0.png").read_bytes, ("7",), ENGINES),
    Case("predict", _MNIST, "3 kB tensor", partial(_noise, 1, 784), engines=ENGINES),
    Case("predict", _MNIST, "1,600 rows", partial(_noise, 1600, 784)),
    *_small_and_large("classify", _MOBILENET, _HOUSE_CATS),
    _classify("12 MP JPEG", partial(_cat, (4000, 3000))),
    _classify("1080p PNG", partial(_cat, FULL_HD, "PNG")),
    *(_classify(f"1080p {kind.upper()}", partial(_raw, kind)) for kind in ("rgb", "nv12", "i420", "yuyv")),
    _classify("photo, ten models", _photo, copies=10),
    *_small_and_large("detect", _SSD, _COCO_CAT, ", SSD"),
    Case("detect", _SSD, "1080p NV12, SSD", partial(_raw, "nv12"), _COCO_CAT),
    *(
        replace(each, then=_MOBILENET)
        for each in _small_and_large("detect", _SSD, _HOUSE_CATS, ", SSD, `then`")
    ),
    *_small_and_large("detect", _YOLO, _COCO_CAT, ", YOLOv8n", engines=FAST_ENGINES),
    *_small_and_large("detect", "onnx/yolox_nano.onnx", _COCO_CAT, ", YOLOX from ONNX"),
    *_small_and_large("segment", _DEEPLAB, _VOC_CAT),
    Case("predict", _DEEPLAB, "photo, 5 MB out", _photo),
    Case("predict", _DEEPLAB, "photo, argmax in the client", _photo, _VOC_CAT, takes_argmax=True),
    *_small_and_large("pose", "movenet.tflite", make=_person),
    *_small_and_large("embed", "wild/embedder.tflite"),
    Case("predict", "doubling", "5 MB in and out", partial(_noise, *_LARGE_SHAPE), engines=ENGINES),
    Case("predict", "onnx/faces_rfb_320.onnx", "1 MB tensor, ONNX", partial(_noise, 1, 3, 240, 320)),
    Case("predict", "resnet50", "ResNet50", partial(_noise, 1, 224, 224, 3)),
)


def install(home: Path, model: str, name: str) -> Path:
    """It runs on one thread, as the floor does."""
    if not SHARED.is_dir():
        raise BenchmarkError(f"the models and pictures are in {SHARED}, which is missing")
    source = seeded_file(model, home) if model == "resnet50" else MODELS / model
    if model == "doubling":
        net, source = Builder(), home / "doubling.tflite"
        source.write_bytes(write_model(Model(net.graph(net.add(values := net.input(_LARGE_SHAPE), values)))))
    return add_model(home, name, source, f"threads = 1\n{_SETTINGS.get(model, '')}")
