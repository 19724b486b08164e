"""Prints what a camera sees: python camera.py SOURCE [MODEL]

SOURCE is a camera's number such as 0, an rtsp:// address or a video file. Needs OpenCV.
"""

import sys
from collections.abc import Iterator

import cv2

from edged.client import Client, Frame


def frames(source: str) -> Iterator[Frame]:
    camera = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    if not camera.isOpened():
        raise OSError("cannot open the camera")
    try:
        while (pixels := camera.read()[1]) is not None:
            yield Frame.of(pixels, "bgr")
    finally:
        camera.release()


def main(source: str, model: str = "") -> None:
    with Client() as client:
        stream = client.detect_stream if "detect" in client.model(model).tasks else client.classify_stream
        # With `newest`, a model that is slower than the camera skips frames, and never falls behind.
        for result in stream(frames(source), model=model, newest=True):
            seen = ", ".join(f"{each.label or each.index} {each.score:.0%}" for each in result.value or ())
            print(f"frame {result.number} ({result.dropped} skipped): {result.error or seen}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
