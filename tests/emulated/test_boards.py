"""`edged serve` with real models on a whole emulated board like a Zybo Z7: two Cortex-A9 cores and 1 GB."""

from functools import partial

import pytest
from PIL import Image

from edged.zoo.networks import seeded
from emulation import user
from emulation.board import Board, boot
from emulation.calls import call
from tests.emulated import probes
from tests.emulated.answers import check_daemon
from tests.graph.onnx import support as onnx
from tests.models import save
from tests.support import shared

DOG = 16
CRASH_THE_STOCK_WHEEL = ("mobilenet_v2_float", "mobilenet_v1_uint8")


@pytest.fixture
def zybo(root):
    return lambda debian: partial(boot, root(debian), board=Board("cortex-a9", memory=1024, cores=2))


@pytest.fixture
def picture():
    return shared("images/labelled/n01443537_goldfish.JPEG")


def models(*names):
    return [shared(f"models/{name}.tflite") for name in names]


@pytest.mark.parametrize("debian", [12, 13])
def test_mobilenets_classify(zybo, picture, debian):
    visit = check_daemon(zybo(debian), picture, *models(*CRASH_THE_STOCK_WHEEL), tolerance=0.05)
    assert all("goldfish" in classes[0].label for classes in visit.classes.values())


def test_onnx_files_are_read_and_served(root, tmp_path):
    """Under qemu-user, which is several times quicker than a whole board."""
    (detector := tmp_path / "yolox.onnx").symlink_to(shared("models/onnx/yolox_nano.onnx"))
    detector.with_suffix(".toml").write_text('detector = "yolox"')
    classifier = onnx.save(tmp_path / "small.onnx", onnx.small_network(), "small.onnx.data")
    classifier.with_suffix(".toml").write_text('normalize = "unit"\nscores = "logits"')
    launch = partial(user.run, root(12), cpu="cortex-a9")
    visit = check_daemon(launch, shared("images/scenes/pets.jpg"), detector, classifier, tolerance=0.05)
    assert [box.index for box in visit.classes["yolox"][:2]] == [DOG, DOG]


def test_the_stock_wheels_crash_is_a_line_in_the_status(zybo, picture):
    served = models(*CRASH_THE_STOCK_WHEEL, "cifar_resnet_int8")
    visit = call(zybo(12), partial(probes.visit, picture, *served, "--engine", "tflite"))
    assert "illegal instruction" in visit.reasons["mobilenet_v2_float"]
    # This one crashes only as it is; re-encoded as int8, it passes its trial.
    assert "goldfish" in visit.classes["mobilenet_v1_uint8"][0].label
    assert len(visit.classes["cifar_resnet_int8"]) == 5  # its kernels need no VFPv4, so it is still served
    assert visit.exit_status == 0


@pytest.mark.parametrize(("name", "size"), [("inception_v3", 96), ("resnet50", 64)])
def test_large_networks_fit_in_a_gigabyte(zybo, picture, name, size, tmp_path):
    """All their weights, on a small input: at full size, one trial takes over a quarter of an hour here."""
    # Seeded scores lie close together, so the board and the host must not each resize in their own way.
    Image.open(picture).resize((size, size)).save(picture := tmp_path / "small.png")
    toml = 'normalize = "imagenet"\nscores = "logits"'
    check_daemon(
        zybo(12), picture, save(tmp_path / "large.tflite", seeded(name, size=size), toml), tolerance=0.05
    )


def test_a_64_bit_board_like_a_raspberry_pi_3_classifies(root, picture):
    pi = partial(boot, root(12, "arm64"), board=Board("cortex-a53"))
    check_daemon(pi, picture, *models("mobilenet_v1_uint8"), tolerance=0.05, engines=("cpu", "tflite"))
