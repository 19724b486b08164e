import os
import re
from dataclasses import fields

import click
import pytest

from edged.cli.serve import serve
from edged.errors import SettingsError
from edged.settings.daemon import Settings, load_settings
from edged.settings.values import Address
from tests.support import ROOT


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("EDGED_")]:
        monkeypatch.delenv(name)

    def load(toml="", flags=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "edged.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load_settings(flags or {}, tmp_path / "edged.toml")

    return load


def test_the_defaults_stay_on_loopback(load):
    settings = load()
    assert settings == Settings()
    assert (str(settings.grpc), str(settings.http)) == ("127.0.0.1:50051", "127.0.0.1:8051")
    assert (settings.models, settings.insecure) == (("mobilenet_v2",), False)


def test_flags_beat_variables_which_beat_the_file(load):
    toml = 'cores = 1\nmax_images = 1\nmax_queue = 1\nengines = ["tflite"]'
    flags = {"cores": "3", "max_images": None, "engines": ()}
    settings = load(toml, flags, EDGED_CORES="2", EDGED_MAX_IMAGES="2", EDGED_MAX_QUEUE="")
    assert (settings.cores, settings.max_images, settings.max_queue) == (3, 2, 1)
    assert settings.engines == ("tflite",)


def test_variables_take_their_keys_types(load):
    settings = load(EDGED_INSECURE="No", EDGED_MEMORY="1.5G", EDGED_HANG_SECONDS="0.5", EDGED_GRPC="[::1]:7")
    assert (settings.insecure, settings.memory, settings.hang_seconds) == (False, 3 << 29, 0.5)
    assert settings.grpc == Address("::1", 7)


def test_a_stray_comma_does_not_name_the_current_folder(load):
    assert load(EDGED_MODELS="a.tflite, b,").models == ("a.tflite", "b")


def test_models_are_looked_for_beside_the_file(load, tmp_path):
    (tmp_path / "birds.tflite").touch()
    assert load('models = ["birds.tflite", "resnet50"]').models == (f"{tmp_path}/birds.tflite", "resnet50")


def test_a_file_saved_on_windows(load):
    assert load("cores = 3\r\n[engine_options.cpu]\r\nx = 1\r\n".encode("utf-8-sig")) == Settings(
        cores=3, engine_options={"cpu": {"x": 1}}
    )


def test_only_near_misses_among_variables_are_errors(load):
    others = ("EDGED_PORT", "EDGED_SERVER", "EDGED_MODEL_DIR", "EDGED_CACHE_DIR", "EDGED_CONFIG")
    assert load(**dict.fromkeys(others, "x")) == Settings()
    with pytest.raises(SettingsError, match=r"unknown variable EDGED_ENGINE; did you mean EDGED_ENGINES\?"):
        load(EDGED_ENGINE="cpu")


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("max-images = 1", "unknown key 'max-images'; did you mean 'max_images'?"),
        ("zzz = 1", "unknown key 'zzz'; expected one of 'models', 'grpc'"),
        ("cores = 1.5", "cores is '1.5'; expected a whole number"),
        ("cores = true", "expected a whole number"),
        ("cores = 0", "cores is 0; expected a number above 0"),
        ("hang_seconds = nan", "expected a number above 0"),
        ("memory = 512", "memory is '512'; expected a size with its unit"),
        ('insecure = "maybe"', "expected true or false"),
        ("engine_options = 3", "expected a table"),
        ("cores = 1\ngrpc = 127.0.0.1:1", "'grpc = 127.0.0.1:1' is not TOML"),
        ("cores = 1\n# café".encode("latin-1"), "line 2 is not UTF-8 text"),
    ],
)
def test_mistakes_name_the_file_and_the_key(load, tmp_path, toml, message):
    with pytest.raises(SettingsError) as caught:
        load(toml)
    assert str(caught.value).startswith(f"{tmp_path}/edged.toml: ") and message in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(SettingsError, match=r"none\.toml: No such file"):
        load_settings({}, tmp_path / "none.toml")


def test_credentials_are_looked_for_beside_the_file(load, tmp_path):
    settings = load('token_file = "token"\ntls_key = "/k"\nsocket = "off"', EDGED_TLS_CERTIFICATE="c")
    assert (settings.token_file, settings.tls_key, settings.socket) == (f"{tmp_path}/token", "/k", "off")


def test_the_clients_variables_are_no_near_misses(load):
    names = ("CA_FILE", "CERTIFICATE_FILE", "KEY_FILE", "TLS_NAME")
    assert load(**{f"EDGED_{name}": "x" for name in names}) == Settings()


def test_the_manual_has_every_key_and_flag_and_no_other():
    manual = (ROOT / "docs/configuration.md").read_text()
    rows = dict(re.findall(r"(?m)^\| `([a-z_]+)` \|(.*)", manual))
    assert rows.keys() == {field.name for field in fields(Settings)}
    for option in serve.params:
        assert isinstance(option, click.Argument) or f"`{option.opts[0]}" in rows.get(option.name, manual)
