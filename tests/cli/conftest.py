import pytest
from click.testing import CliRunner

from edged.cli import main
from tests.api.served import served as served


@pytest.fixture
def command(served, tmp_path, monkeypatch):
    """Runs `edged ARGUMENTS` in `tmp_path`, against the shared daemon."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return CliRunner(env={"EDGED_SERVER": served.grpc}).invoke(main, arguments, catch_exceptions=False)

    return run
