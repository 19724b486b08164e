import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edged.vision import resize as module
from edged.vision.decode import decode
from edged.vision.geometry import fit
from tests.models import picture
from tests.vision.support import port, recipe

sides = st.integers(1, 300)


@pytest.mark.skipif(not module.HAS_SIMD, reason="needs cykooz-resizer (x86-64) and Pillow 11 to 13")
@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    sides,
    sides,
    sides,
    sides,
    st.sampled_from(["RGB", "L"]),
    st.sampled_from([0.1, 0.875, 1.0, None]),
    st.floats(0, 0.9),
)
def test_it_is_within_two_steps_of_pillow(width, height, to_width, to_height, mode, crop, short):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    keys = {"resize": "crop", "crop": crop} if crop else {}
    # A JPEG that is decoded at reduced size may end in a part of a pixel.
    size, area = fit(
        (width - short, height), recipe(port((1, to_height + 4, to_width + 4, 3), "uint8"), **keys)
    )
    found, expected = module.resize(image, size, area), image.resize(size, Image.Resampling.BILINEAR, area)
    assert (found.size, found.mode) == (expected.size, expected.mode)
    assert np.abs(np.asarray(found, int) - np.asarray(expected, int)).max() <= 2


def test_a_picture_of_the_right_size_outlives_its_file():
    image = Image.new("RGB", (5, 4), "teal")
    same = module.resize(image, (5, 4), (0, 0, 5, 4))
    image.close()
    assert same.getpixel((4, 3)) == (0, 128, 128)


@pytest.mark.parametrize("shape", [(1, 65535), (65535, 1), (16, 65535), (1, 1)])
@pytest.mark.parametrize("size", [(1, 1), (28, 28), (224, 224)])
def test_the_most_extreme_shapes_keep_their_colour(shape, size):
    small = module.resize(Image.new("RGB", shape, (250, 128, 3)), size, (0, 0, *shape))
    assert np.abs(np.asarray(small, int) - (250, 128, 3)).max() <= 4


def test_a_picture_in_several_blocks_of_memory_or_in_another_object_is_read_rightly():
    ramp = np.linspace(0, 255, 3000).astype(np.uint8)[:, None].repeat(3000, 1)
    for image in (Image.fromarray(ramp), Image.fromarray(ramp).convert("RGB")):
        found = module.resize(image, (30, 30), (0, 0, 3000, 3000))
        assert np.abs(np.asarray(found, int) - image.resize((30, 30), Image.Resampling.BILINEAR)).max() <= 1


def test_a_library_that_cannot_be_loaded_is_not_blamed_on_the_picture(monkeypatch):
    monkeypatch.setattr(module, "HAS_SIMD", True)
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    with pytest.raises(ImportError, match="cykooz_resizer"):
        decode(picture("red"), recipe(port((1, 16, 16, 3), "uint8")))
