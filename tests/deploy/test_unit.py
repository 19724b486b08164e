"""The unit and its settings file, as systemd and the daemon read them."""

import re
import subprocess
import sys

from edged.settings.daemon import Settings, load_settings
from tests.support import ROOT, program

UNIT = ROOT / "deploy/systemd/edged.service"
CONFIG = ROOT / "deploy/edged.toml"


def analyze(*arguments):
    command = [program("systemd-analyze", "systemd"), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_systemd_has_no_complaint(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/bin/edged", sys.executable))  # which must exist
    ended = analyze("verify", "--man=no", "--recursive-errors=no", unit)
    assert (ended.returncode, ended.stdout) == (0, "")


def test_exposure_is_rated_two_or_better():
    ended = analyze("security", "--offline=true", UNIT)
    assert float(re.search(r"Overall exposure level for edged.service: (\S+)", ended.stdout)[1]) <= 2.0


def test_the_settings_are_the_defaults_but_for_the_model_folder():
    assert load_settings({}, CONFIG) == Settings(models=("/var/lib/edged/models",))


def test_the_commented_settings_are_valid(tmp_path):
    config = tmp_path / CONFIG.name
    config.write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", CONFIG.read_text()))
    assert load_settings({}, config).engines == ("cpu",)
