"""The ways to ask a daemon. All but the client and the command send ready-made bytes."""

import json
import os
import queue
import subprocess
import sys
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.harness import MIB, ROOT, BenchmarkError
from benchmarks.harness.daemon import Daemon
from benchmarks.harness.load import CHANNEL_OPTIONS
from benchmarks.matrix.cases import Case
from edged.client import Client, questions
from edged.frames import Frame, Picture
from edged.graph.form import Array
from edged.protos import oip, v1
from edged.protos.plain import plain
from edged.protos.splicing import Serializable, spliced
from edged.tensors import join_strings, split_strings

Answer = str | Array  # the best class; or else the first output, a vector, or the scores of keypoints

THEN = "then"  # the name of the classifier for boxes


@dataclass(frozen=True)
class Ask:
    daemon: Daemon
    case: Case
    model: str
    given: Picture | Array
    output: str  # the name of the model's first
    stack: ExitStack  # closes what an interface opens

    @property
    def task(self) -> str:
        return self.case.task

    @property
    def options(self) -> dict[str, str]:
        return {"model": self.model} | ({"then": THEN} if self.case.then else {})


@dataclass(frozen=True)
class Asker:
    send: Callable[[], Any]
    read: Callable[[Any], Answer]  # not timed


def answer_in(task: str, result: dict[str, Any]) -> Answer:
    """From the result for one picture, as plain data."""
    match task:
        case "detect":
            box = result["detections"][0]
            return answer_in("classify", box) if box.get("classes") else str(box["label"] or box["index"])
        case "segment":
            return next(str(each["index"]) for each in result["classes"] if each["index"])  # 0 is background
        case "pose":
            return np.array([each["score"] for each in result["poses"][0]["keypoints"]])
        case "embed":
            return np.array(result["vector"])
    return str(result["classes"][0]["index"])


def unary(ask: Ask) -> Asker:
    method = ask.task.title()
    call = _channel(ask).unary_unary(f"/edged.v1.Inference/{method}")
    parse = getattr(v1, f"{method}Response").FromString
    return Asker(partial(call, _request(ask).SerializeToString()), lambda reply: _answer(ask, parse(reply)))


def stream(ask: Ask) -> Asker:
    method = f"{ask.task.title()}Stream"
    message = spliced(getattr(v1, f"{method}Request")(), "request", [_request(ask)]).SerializeToString()
    outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    replies = _channel(ask).stream_stream(f"/edged.v1.Inference/{method}")(iter(outgoing.get, None))
    ask.stack.callback(outgoing.put, None)

    def send() -> object:
        outgoing.put(message)
        return next(replies)

    parse = getattr(v1, f"{method}Response").FromString
    return Asker(send, lambda reply: _answer(ask, parse(reply).response))


def open_inference(ask: Ask, is_typed: bool = False) -> Asker | None:
    if not (tensor := _tensor(ask)) or (is_typed and isinstance(ask.given, bytes)):
        return None
    (datatype, shape, data), request = tensor, oip.ModelInferRequest(model_name=ask.model)
    sent = request.inputs.add(datatype=datatype, shape=shape)
    if is_typed:
        sent.contents.fp32_contents.extend(np.frombuffer(data, np.float32))
    else:
        request.raw_input_contents.append(data)
    if ask.task == "classify":
        request.outputs.add(name=ask.output).parameters["classification"].int64_param = 5
    method = _channel(ask).unary_unary("/inference.GRPCInferenceService/ModelInfer")
    return Asker(
        partial(method, request.SerializeToString()),
        lambda reply: _in_bytes(ask, oip.ModelInferResponse.FromString(reply).raw_output_contents[0]),
    )


def rest(ask: Ask, is_json: bool = False) -> Asker | None:
    """With Triton's binary data both ways, or with all in JSON, which is meant for small tensors."""
    if not (tensor := _tensor(ask)):
        return None
    (datatype, shape, data), is_picture = tensor, isinstance(ask.given, bytes)
    if is_json and ask.task == "predict" and (is_picture or len(data) > MIB):
        return None
    sent: dict[str, Any] = {"name": "", "datatype": datatype, "shape": shape}
    request: dict[str, Any] = {"inputs": [sent], "parameters": {"binary_data_output": not is_json}}
    if ask.task == "classify":
        request["outputs"] = [{"name": ask.output, "parameters": {"classification": 5}}]
    if not is_json:
        sent["parameters"] = {"binary_data_size": len(data)}
    elif isinstance(ask.given, bytes):
        sent["data"] = [b64encode(ask.given).decode()]
    else:
        sent["data"] = np.frombuffer(data, np.float32).tolist()

    def read(reply: bytes) -> Answer:
        response, length = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        first = response["outputs"][0]
        if not is_json:
            return _in_bytes(ask, reply[length : length + first["parameters"]["binary_data_size"]])
        return str(first["data"][0].split(":")[1]) if ask.task == "classify" else np.array(first["data"])

    text = json.dumps(request).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return Asker(_post(ask, f"/v2/models/{ask.model}/infer", text if is_json else text + data, headers), read)


def http(ask: Ask, is_form: bool = False) -> Asker | None:
    if ask.task == "predict" or not isinstance(ask.given, bytes):
        return None
    path = f"/v1/{ask.task}?" + "&".join(map("=".join, ask.options.items()))
    send = _post(ask, path, *(_form(ask.given) if is_form else (ask.given, {})))
    return Asker(send, lambda reply: answer_in(ask.task, json.loads(reply)["results"][0]))


def deepstack(ask: Ask) -> Asker | None:
    if ask.task != "detect" or ask.case.then or not isinstance(ask.given, bytes):
        return None
    send = _post(ask, f"/v1/vision/custom/{ask.model}?min_confidence=0.5", *_form(ask.given))
    return Asker(send, lambda reply: str(json.loads(reply)["predictions"][0]["label"]))


def client(ask: Ask, is_local: bool = False) -> Asker:
    server = f"unix:{ask.daemon.socket}" if is_local else ask.daemon.grpc
    send = partial(getattr(ask.stack.enter_context(Client(server)), ask.task), ask.given, **ask.options)
    if ask.case.takes_argmax:
        return Asker(
            lambda: send()[ask.output].numpy().argmax(-1),
            lambda mask: str(np.bincount(mask[mask > 0]).argmax()),
        )

    def read(found: Any) -> Answer:
        if ask.task == "predict":
            return _in_bytes(ask, found[ask.output].data)
        if ask.task in ("segment", "embed"):
            return answer_in(ask.task, asdict(found) if ask.task == "segment" else {"vector": found})
        key = {"classify": "classes", "detect": "detections", "pose": "poses"}[ask.task]
        return answer_in(ask.task, {key: list(map(asdict, found))})

    return Asker(send, read)


def command(ask: Ask) -> Asker | None:
    if isinstance(given := ask.given, Frame):
        return None
    file = ask.daemon.home / ("given.jpg" if isinstance(given, bytes) else "given.npy")
    file.write_bytes(given) if isinstance(given, bytes) else np.save(file, given)
    saved = file.with_name("outputs.npz")
    flags = [f"--{key}={value}" for key, value in (ask.options | {"server": ask.daemon.grpc}).items()]
    flags.append(f"--output={saved}" if ask.task == "predict" else "--json")

    def read(printed: bytes) -> Answer:
        if ask.task != "predict":
            return answer_in(ask.task, json.loads(printed)[0])
        with np.load(saved) as outputs:
            return np.array(outputs[ask.output])

    return Asker(partial(python, "edged", ask.task, file, *flags), read)


def python(module: str, *arguments: str | Path, given: bytes = b"", **variables: str) -> bytes:
    """Runs a module, with compiled files as an installed one has them."""
    return subprocess.check_output(
        [sys.executable, "-E", "-m", module, *arguments], input=given, cwd=ROOT, env=os.environ | variables
    )


def _channel(ask: Ask) -> Any:
    return ask.stack.enter_context(grpc.insecure_channel(ask.daemon.grpc, CHANNEL_OPTIONS))


def _post(ask: Ask, path: str, body: bytes, headers: dict[str, str]) -> Callable[[], bytes]:
    connection = ask.stack.enter_context(closing(HTTPConnection(ask.daemon.http)))

    def send() -> bytes:
        connection.request("POST", path, body, headers)
        content = (response := connection.getresponse()).read()
        if response.status != 200:
            raise BenchmarkError(f"{path} refused {ask.case.name}: {content.decode()}")
        return content

    return send


def _form(picture: bytes) -> tuple[bytes, dict[str, str]]:
    boundary = "-" * 24 + "d74496d66958873e"  # as curl's are
    part = f'--{boundary}\r\nContent-Disposition: form-data; name="image"; filename="picture"\r\n\r\n'
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return part.encode() + picture + f"\r\n--{boundary}--\r\n".encode(), headers


def _request(ask: Ask) -> Serializable:
    arguments = (ask.given, ()) if ask.task == "predict" else ([ask.given],)
    request: Serializable = getattr(questions, ask.task)(*arguments, **ask.options).request
    return request


def _tensor(ask: Ask) -> tuple[str, tuple[int, ...], bytes] | None:
    """The input as the Open Inference Protocol has it, if it can carry it."""
    if ask.task not in ("classify", "predict") or isinstance(given := ask.given, Frame):
        return None
    return (
        ("BYTES", (1,), join_strings([given]))
        if isinstance(given, bytes)
        else ("FP32", given.shape, given.tobytes())
    )


def _in_bytes(ask: Ask, output: bytes) -> Answer:
    if ask.task == "classify":
        return split_strings(output, 5)[0].split(b":")[1].decode()
    return np.frombuffer(output, np.float32)


def _answer(ask: Ask, response: Any) -> Answer:
    if ask.task == "predict":
        return _in_bytes(ask, response.outputs[0].data)
    return answer_in(ask.task, plain(response.results[0]))


INTERFACES: dict[str, Callable[[Ask], Asker | None]] = {  # None for what one cannot carry
    "unary": unary,
    "stream": stream,
    "oip": open_inference,
    "oip-typed": partial(open_inference, is_typed=True),
    "rest": rest,
    "rest-json": partial(rest, is_json=True),
    "http": http,
    "http-form": partial(http, is_form=True),
    "deepstack": deepstack,
    "client": client,
    "client-socket": partial(client, is_local=True),
    "cli": command,
}
