"""What is measured: which models, on which pictures, in which cells."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from benchmarks.harness import IMAGES, MODELS, BenchmarkError
from benchmarks.serving.contract import EDGED, Server
from benchmarks.serving.results import FRAMES, PHOTOS
from benchmarks.serving.workloads import Workload, load_workload, load_workloads

CELLS = ("throughput", "memory", "start", "latency", "grpcio", "overload", "crowd", "others", "detect")
MODEL = MODELS / "mobilenet_v2_uint8.tflite"

_WITH_EVERY_PEER, _OVERLOADS = {"throughput", "memory", "start"}, {"overload", "crowd"}
_CLOSEST = (EDGED, "plain", "mosec")  # the products in every other cell


@dataclass(frozen=True)
class Plan:
    """What is asked of a server between one start and its stop."""

    model: Path
    workloads: Sequence[Workload]  # latency and the overloads use the first
    cells: Collection[str]
    seconds: float
    servers: Sequence[Server]

    @property
    def overloads(self) -> bool:
        return not _OVERLOADS.isdisjoint(self.cells)


def make_plans(
    model: Path,
    images: Sequence[Path],
    servers: Sequence[Server],
    cells: set[str],
    seconds: float,
    scratch: Path,
) -> list[Plan]:
    # edged runs between the plain server's two forms, with the next closest rivals beside those.
    ordinary = [each for each in reversed(servers) if each.form == "ordinary"]
    servers = [*ordinary, *(each for each in servers if each not in ordinary)]
    closest, plans = [each for each in servers if each.product in _CLOSEST], []
    if cells - {"others", "detect"}:
        workloads = load_workloads(model, images) or [
            load_workload(model, name, paths) for name, paths in _usual_pictures().items()
        ]
        parts = (_WITH_EVERY_PEER, servers), ({"latency", "grpcio"}, closest), (_OVERLOADS, closest)
        plans += [Plan(model, workloads, cells & part, seconds, who) for part, who in parts if cells & part]
    if "others" in cells:
        tuned = [each for each in closest if each not in ordinary]
        for path, groups in _others(scratch).items():
            workloads = [load_workload(path, name, paths) for name, paths in groups.items()]
            plans.append(Plan(path, workloads, {"throughput"}, seconds, tuned))
    return plans


def _usual_pictures() -> dict[str, list[Path]]:
    if not IMAGES.is_dir():
        raise BenchmarkError(
            f"the default pictures are in {IMAGES}, which is missing; give some with --image"
        )
    photos = [path for path in sorted(IMAGES.glob("labelled/*.JPEG")) if _size(path) == (500, 375)]
    return {FRAMES: [IMAGES / "scenes/cat_1080p.jpg"], PHOTOS: photos}


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def _others(scratch: Path) -> dict[Path, dict[str, list[Path]]]:
    usual = _usual_pictures()
    large, png = scratch / "large.jpg", scratch / "frame.png"
    with Image.open(IMAGES / "scenes/hot_dog.jpg") as photo:
        photo.resize((4000, 3000)).save(large, quality=92)
    with Image.open(IMAGES / "scenes/cat_720p.jpg") as frame:
        frame.save(png)
    return {
        MODEL: {"12 MP JPEG": [large], "720p PNG": [png]},
        MODEL.with_stem("mobilenet_v2_int8"): {f"{PHOTOS}, int8 model": usual[PHOTOS]},
        MODEL.with_stem("mobilenet_v2_float"): {f"{PHOTOS}, float model": usual[PHOTOS]},
        MODEL.with_stem("mnist_mlp_float"): {"28 × 28 digits, MNIST": sorted(IMAGES.glob("digits/*.png"))},
    }
