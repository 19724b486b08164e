"""The container file and the k3s manifests, as far as they can be checked without an image or a cluster."""

import re
import shutil

import pytest

from edged.api.access import check_exposure
from edged.errors import SettingsError
from edged.settings.daemon import Settings
from edged.settings.values import Address
from tests.api.guarded import fetch
from tests.api.guarded import keys as keys
from tests.daemon import Daemon
from tests.models import colour_model, picture
from tests.support import ROOT

CONTAINERFILE = (ROOT / "deploy/container/Containerfile").read_text()
IMAGE = dict(re.findall(r"(?m)^(?:ENV|   ) (\w+)=(\S+)", CONTAINERFILE))


@pytest.fixture(scope="module")
def manifests():
    yaml = pytest.importorskip("yaml", reason="needs the dev extra's kubernetes-validate")
    return list(yaml.safe_load_all((ROOT / "deploy/k3s/edged.yaml").read_text()))


def test_the_manifests_meet_kubernetes_schemas_and_each_other(manifests):
    validator = pytest.importorskip("kubernetes_validate", reason="needs the dev extra")
    for manifest in manifests:
        validator.validate(manifest, "1.33", strict=True)
    daemons, service = (manifest["spec"] for manifest in manifests)
    pod = daemons["template"]["spec"]
    (container,) = pod["containers"]
    assert (
        service["selector"] == daemons["selector"]["matchLabels"] == daemons["template"]["metadata"]["labels"]
    )
    ports = {name: Address.parse(IMAGE[f"EDGED_{name.upper()}"]).port for name in ("grpc", "http")}
    assert {port["name"]: port["port"] for port in service["ports"]} == ports
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == ports
    assert {each["name"] for each in pod["volumes"]} == {each["name"] for each in container["volumeMounts"]}
    assert f"USER {pod['securityContext']['runAsUser']}:" in CONTAINERFILE
    assert pod["terminationGracePeriodSeconds"] > Settings().drain_seconds


def test_the_image_alone_does_not_serve_strangers():
    assert "EDGED_INSECURE" not in IMAGE
    with pytest.raises(SettingsError, match="without credentials"):
        check_exposure(Settings(grpc=Address.parse(IMAGE["EDGED_GRPC"])))


def test_a_daemon_with_the_pods_variables_serves_and_passes_its_probes(manifests, keys, tmp_path):
    """Outside a container: on loopback, and with the pod's folders under another."""
    (container,) = manifests[0]["spec"]["template"]["spec"]["containers"]
    variables = IMAGE | {each["name"]: each["value"] for each in container["env"]}
    variables = {
        name: f"{tmp_path}{value}" if value[0] == "/" else value for name, value in variables.items()
    }
    variables |= dict.fromkeys(("EDGED_GRPC", "EDGED_HTTP"), "127.0.0.1:0")
    mounts = {each["name"]: tmp_path / each["mountPath"][1:] for each in container["volumeMounts"]}
    shutil.copytree(keys.folder, mounts["credentials"])
    colour_model(mounts["models"] / "colours.tflite", "max_batch = 1")
    memory = container["resources"]["limits"]["memory"]
    with Daemon("--memory", memory, "--cores", 1, home=tmp_path, **variables) as daemon:
        for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
            assert (probe["port"], probe["scheme"]) == ("http", "HTTPS")
            assert fetch(daemon.http, probe["path"], keys.context())[0] == 200
        with keys.client(daemon.grpc) as client:
            assert client.classify(picture("red"))[0].label == "red"
