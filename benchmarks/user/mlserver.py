"""A custom runtime for MLServer. The picture travels as one BYTES element, which it passes on untouched."""

import logging
from functools import partial
from pathlib import Path

from mlserver import MLModel
from mlserver.errors import MLServerError
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.user.threads import Threads


class Runtime(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        logging.disable()  # or each refusal would cost a traceback
        model, _, workers, form, max_requests = self.settings.parameters.extra["arguments"]
        refusal = partial(MLServerError, "the queue is full", 429)
        self._threads = Threads(Path(model), int(workers), form == "tuned", int(max_requests), refusal)
        return True

    async def predict(self, request: InferenceRequest) -> InferenceResponse:
        classes = await self._threads.classify(request.inputs[0].data[0])
        output = ResponseOutput(name="classes", datatype="BYTES", shape=[1], data=[classes])
        return InferenceResponse(model_name=self.name, outputs=[output])
