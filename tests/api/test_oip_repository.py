"""Loading and unloading, through an unmodified tritonclient."""

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from edged.api.access import Access, Caller, PermissionDeniedError, Right
from tests.api.guarded import bearer, small_daemon
from tests.api.guarded import keys as keys
from tests.api.served import refusal
from tests.models import colour_model, picture


@pytest.fixture(scope="module")
def daemon(keys, tmp_path_factory):
    home = tmp_path_factory.mktemp("repository")
    colour_model(home / "outside.tflite")
    (home / "repository").mkdir()
    (home / "repository/broken.tflite").write_text("<html>")
    with small_daemon(home, EDGED_ADMIN_TOKEN_FILE=keys.folder / "admin-token") as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(daemon.grpc) as client:
        yield client


@pytest.fixture
def admin(keys):
    return dict(bearer(keys.admin))


def index(client):
    return {model.name: (model.state, model.reason) for model in client.get_model_repository_index().models}


def test_unloading_and_loading_again(daemon, client, admin):
    assert index(client)["colours"] == ("READY", "")
    client.unload_model("colours", headers=admin)
    assert index(client)["colours"] == ("UNAVAILABLE", "unloaded")
    assert refusal(daemon.client.classify, picture("red"), model="colours").startswith("NOT_FOUND")
    client.load_model("colours", headers=admin)
    assert daemon.client.classify(picture("red"), model="colours")[0].label == "red"


def test_a_model_that_cannot_load_says_why(client, admin):
    with pytest.raises(InferenceServerException, match=r"FAILED_PRECONDITION.*did not load") as caught:
        client.load_model("broken", headers=admin)
    state, reason = index(client)["broken"]
    assert state == "UNAVAILABLE" and reason and reason in str(caught.value)


def test_using_models_gives_no_right_to_change_them(client, keys):
    for change in (client.load_model, client.unload_model):
        for token in (None, keys.token):
            with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
                change("colours", headers=dict(bearer(token)))
    with pytest.raises(PermissionDeniedError, match="this daemon has none; set admin_token_file"):
        Access().check(Caller(is_on_socket=True), Right.ADMIN)


def test_no_path_file_or_config_is_taken(daemon, client, admin):
    for name in ("../outside", "../outside.tflite", str(daemon.home / "outside.tflite"), ""):
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.load_model(name, headers=admin)
    for upload in ({"config": "{}"}, {"files": {"file:1/model.tflite": b"TFL3"}}):
        with pytest.raises(InferenceServerException, match="takes no file or config"):
            client.load_model("colours", headers=admin, **upload)
    assert index(client).keys() == {"broken", "colours"}
