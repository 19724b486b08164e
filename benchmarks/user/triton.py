"""The model.py of Triton's Python back end. Bytes travel as UINT8, which Triton need not unpack."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]

from benchmarks.user.classifier import Classifier


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = json.loads(arguments["model_config"])["parameters"]
        model, form = (parameters[key]["string_value"] for key in ("model", "form"))
        self._classifier = Classifier(Path(model), tuned=form == "tuned")

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        picture = backend.get_input_tensor_by_name(request, "picture").as_numpy().tobytes()
        classes = np.frombuffer(self._classifier.classify(picture), np.uint8)
        return backend.InferenceResponse([backend.Tensor("classes", classes[None])])
