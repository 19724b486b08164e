import io
import struct

import numpy as np
import pytest
from PIL import Image

from tests.api.served import floats, refusal
from tests.daemon import Daemon, wait_for
from tests.models import colour_model, picture


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    home = tmp_path_factory.mktemp("strict")
    limits = {"EDGED_MAX_MESSAGE": "64K", "EDGED_MAX_PIXELS": 10_000, "EDGED_MAX_IMAGES": 3}
    with Daemon(colour_model(home / "colours.tflite", "max_batch = 1"), home=home, **limits) as daemon:
        yield daemon


@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("PNG", {"compress_level": 1})])
def test_a_50_megapixel_photo_passes(served, kind, options):
    photo = picture("blue", (8192, 6144), kind, **options)
    assert served.client.classify(photo, model="colours")[0].label == "blue"


def test_pixels_are_counted_before_decoding(served):
    """Only the header claims the size, so a decoder would call the file cut short."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "BMP")
    file.seek(18)
    file.write(struct.pack("<ii", 20_000, 20_000))
    assert refusal(served.client.classify, file.getvalue(), model="colours") == (
        "RESOURCE_EXHAUSTED: the picture has 20,000 × 20,000 pixels; max_pixels is 250,000,000"
    )


def test_images_are_counted_before_decoding(served):
    assert refusal(served.client.classify_many, [b"junk"] * 257, model="colours") == (
        "RESOURCE_EXHAUSTED: the request holds 257 images; max_images is 256"
    )


def test_rows_and_tensors_are_counted(served):
    assert refusal(served.client.predict, np.zeros((65_537, 4), np.float32), model="double") == (
        "RESOURCE_EXHAUSTED: the request holds 65,537 rows; the limit is 65,536"
    )
    assert refusal(served.client.predict, floats([[0] * 4]), ["y"] * 1024, model="double") == (
        "RESOURCE_EXHAUSTED: the request names 1,025 tensors; the limit is 1,024"
    )


def test_an_answer_too_large_is_refused_before_it_is_made(strict):
    text = refusal(strict.client.predict, np.zeros((10, 16, 16, 3), np.float32), ["logits"] * 1000)
    assert text.startswith("RESOURCE_EXHAUSTED: the answer would take 0.11 MiB, and max_message is")


def test_the_limits_are_settings_and_what_meets_them_passes(strict):
    full, over = picture("red", (100, 100)), picture("red", (100, 101))
    assert [classes[0].label for classes in strict.client.classify_many([full] * 3)] == ["red"] * 3
    assert refusal(strict.client.classify_many, [full] * 4).endswith("max_images is 3")
    assert refusal(strict.client.classify, over).endswith("max_pixels is 10,000")


def test_a_message_over_the_limit_is_refused_and_counted(strict):
    before = strict.metric("edged_requests_total")
    text = refusal(strict.client.classify, bytes(100_000))
    assert text.startswith("RESOURCE_EXHAUSTED") and "65536" in text
    wait_for(lambda: strict.metric("edged_requests_total") > before)
    assert strict.metric("edged_requests_total", model="", code="RESOURCE_EXHAUSTED") == 1
    assert strict.client.classify(picture("red"))[0].label == "red"
