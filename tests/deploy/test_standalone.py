"""The package that carries its own Python, on systems where the native one cannot be installed.

Debian 11 stands in for Tinker OS and PYNQ, and armel for Raspberry Pi OS. Neither has Python.
"""

import re
from functools import partial

import pytest

from deploy import runtime
from emulation import roots
from tests.deploy.systems import APT, CONFIG, booted, check_an_upgrade, slow
from tests.support import ROOT, armel_root

pytestmark = [slow, pytest.mark.timeout(3600)]


class TestDebian11OnCortexA9:
    """One story, told in order."""

    @pytest.fixture(scope="class")
    @classmethod
    def service(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("package")
        with booted(
            folder, runtime.DEBIAN, "cortex-a9", standalone=True, bare=("bullseye", "armhf")
        ) as found:
            yield found

    def test_it_installs_and_classifies(self, service):
        assert "sudo edged pull mobilenet_v2" in service.install()
        assert service.run("command -v python3 openssl || true") == ""
        service.add_model()
        assert service.classifies()
        assert service.engines() == {"cpu"}

    def test_it_loads_no_library_of_the_systems(self, service):
        maps = service.run(f"cat /proc/{{{service.show('MainPID')},{service.worker()}}}/maps")
        libraries = set(re.findall(r"/\S+\.so\b\S*", maps))
        assert libraries and not {path for path in libraries if not path.startswith("/usr/lib/edged/")}

    def test_the_sandbox_is_the_native_packages(self, service):
        assert service.in_sandbox("writable_folders") == ["/tmp", "/var/cache/edged", "/var/lib/edged/state"]
        assert "Seccomp:\t2" in service.run(f"cat /proc/{service.worker()}/status")

    def test_an_upgrade_keeps_settings_and_models(self, service):
        check_an_upgrade(service, "-2+standalone")

    def test_it_reboots_into_service(self, service):
        service.system.reboot()
        service.wait_for(lambda: service.show("ActiveState") == "active")
        assert service.show("NRestarts") == "0"
        assert service.classifies()

    def test_a_purge_leaves_the_models_and_none_of_the_root(self, service):
        service.run(f"{APT} purge edged; test ! -e /usr/lib/edged")
        assert f"{service.model}.tflite" in service.run("ls /var/lib/edged/models")


@pytest.mark.parametrize(
    ("cpu", "suite", "architecture"),
    [("cortex-a9", "bookworm", "armel"), ("cortex-a9", "trixie", "armel"), ("cortex-a53", "trixie", "arm64")],
)
def test_it_serves_on_other_systems(cpu, suite, architecture, tmp_path):
    if architecture == "armel":
        armel_root(partial(roots.bare_system, suite, architecture))
    with booted(tmp_path, runtime.DEBIAN, cpu, standalone=True, bare=(suite, architecture)) as service:
        service.run(f"dpkg --add-architecture {service.target.architecture}")
        service.install()
        service.add_model()
        assert service.classifies()


def test_the_archive_installs_and_upgrades_as_the_manual_says(tmp_path):
    steps = re.search(r"(?s)```sh\n([^`]*tar [^`]*)```", (ROOT / "docs/install.md").read_text())[1]
    with booted(tmp_path, runtime.DEBIAN, standalone=True) as service:
        service.system.put(runtime.archive(service.package))
        install = f"cd /exchange/files\n{steps}"
        service.run(install)
        service.add_model()
        assert "Made /etc/edged/certificate.pem" in service.run("edged credentials")
        front = service.show("MainPID")
        service.run(f"echo 'cores = 1' >>{CONFIG}\n{install}")
        assert service.run(f"tail -1 {CONFIG}") == "cores = 1"
        assert service.show("MainPID") != front and service.classifies()
