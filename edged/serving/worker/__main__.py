"""A child process: one thread for each socket that it was given, answering the front's messages."""

import os
import pickle
import socket
import struct
import sys
import threading
import traceback
from typing import Any

from edged.board import process
from edged.errors import EdgedError
from edged.serving.messages import HEADER, frame
from edged.serving.worker.host import Host


class _Connection:
    def __init__(self, descriptor: str) -> None:
        self._socket = socket.socket(fileno=int(descriptor))
        self._incoming, self._sending = self._socket.makefile("rb"), threading.Lock()

    def send(self, message: object) -> None:
        with self._sending:
            self._socket.sendall(frame(message)[0])

    def receive(self) -> Any:
        read = self._incoming.read
        if not (header := read(HEADER.size)):  # the front has gone
            os._exit(0)
        size, count = HEADER.unpack(header)
        sizes = struct.unpack(f"<{count}I", read(4 * count))
        return pickle.loads(read(size), buffers=map(read, sizes))

    def serve(self, host: Host) -> None:
        try:
            while True:
                try:
                    self.send(host.answer(self.receive(), self.send))
                except EdgedError as error:
                    self.send(error)
        except BaseException:
            # An engine in an unknown state is not to be trusted: the front starts afresh and retries.
            traceback.print_exc()
            os._exit(1)


def main() -> None:
    process.die_with_parent()
    process.tame_malloc()
    control, *lanes = map(_Connection, sys.argv[1:])
    host = Host(engine_options=control.receive())
    for lane in lanes:
        threading.Thread(target=lane.serve, args=(host,)).start()
    control.serve(host)


main()
