from dataclasses import fields

import pytest

from edged.errors import SettingsError
from edged.settings.model import MeanStd, ModelSettings
from edged.settings.plain import build, parse_toml
from tests.support import ROOT


def read(toml):
    return build(ModelSettings, parse_toml(toml))


@pytest.mark.parametrize(
    ("toml", "keys"),
    [
        ('normalize = "ImageNet"', {"normalize": "imagenet"}),
        ("normalize = { mean = 0.5, std = [1, 2, 3] }", {"normalize": MeanStd((0.5,), (1, 2, 3))}),
        ("[normalize]\nmean = [128]\nstd = [128]", {"normalize": MeanStd((128,), (128,))}),
        ('engines = "cpu"', {"engines": ("cpu",)}),
        ('threads = "2"\ncrop = 1\noutput = 7', {"threads": 2, "crop": 1.0, "output": "7"}),
    ],
)
def test_the_ways_that_people_write_values(toml, keys):
    assert read(toml) == ModelSettings(**keys)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('normalise = "unit"', "unknown key 'normalise'; did you mean 'normalize'?"),
        ('resize = "letter box"', "resize is 'letter box'; did you mean 'letterbox'?"),
        ("normalize = true", "expected one of 'imagenet', 'signed', 'unit', 'raw'"),
        ("normalize = unit", "'normalize = unit' is not TOML"),
        ("normalize = “unit”", "with text in straight quotes"),
        ("normalize = { mean = 1 }", "normalize.std is missing"),
        ("normalize = { mean = 1, std = 0 }", "std must be above 0"),
        ('[normalize]\nmean = 9\nstd = 9\nresize = "crop"', "unknown key 'normalize.resize'"),
        ('labels = ["cat", "dog"]', "expected text in quotes"),
        ("crop = 87.5", "expected the share of the picture to keep"),
        ("size = 224", "expected [height, width]"),
        ("max_batch = 0", "expected a number above 0"),
        ("batch_wait_ms = -1", "expected 0 to 10000"),
    ],
)
def test_mistakes(toml, message):
    with pytest.raises(SettingsError) as caught:
        read(toml)
    assert message in str(caught.value)


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs" / "models.md").read_text()
    assert [field.name for field in fields(ModelSettings) if f"| `{field.name}` |" not in manual] == []
