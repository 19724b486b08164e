"""Classifies a picture with NVIDIA's client: python with_tritonclient.py PICTURE MODEL"""

import os
import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton


def main(picture: str, name: str) -> None:
    ca_file, token_file = os.getenv("EDGED_CA_FILE"), os.getenv("EDGED_TOKEN_FILE")
    headers = {"authorization": f"Bearer {Path(token_file).read_text().split()[0]}"} if token_file else None
    server = os.getenv("EDGED_SERVER", "127.0.0.1:50051")
    with triton.InferenceServerClient(server, ssl=bool(ca_file), root_certificates=ca_file) as client:
        model = client.get_model_metadata(name, headers=headers)
        # As BYTES the file goes as it is, and the daemon decodes and resizes it.
        image = triton.InferInput(model.inputs[0].name, [1], "BYTES")
        image.set_data_from_numpy(np.array([Path(picture).read_bytes()], object))
        classes = triton.InferRequestedOutput(model.outputs[0].name, class_count=3)
        answer = client.infer(name, [image], outputs=[classes], headers=headers)
    for text in answer.as_numpy(classes.name()).flat:
        score, index, *label = text.decode().split(":", 2)
        print(f"{float(score):.3f}\t{label[0] if label else index}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
