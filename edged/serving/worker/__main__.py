"""A child process: one thread for each socket that it was given, answering the front's messages."""

import os
import socket
import sys
import threading
import traceback
from typing import Any

from edged.board import process
from edged.errors import EdgedError
from edged.serving.ipc import wire
from edged.serving.worker.host import Host


class _Connection:
    def __init__(self, descriptor: str) -> None:
        self._socket = socket.socket(fileno=int(descriptor))
        self._incoming = iter(wire.Receiver(self._socket))
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        parts = wire.pack(message)
        with self._sending:
            while parts:
                parts = wire.send_some(self._socket, parts)

    def receive(self) -> Any:
        try:
            while (message := next(self._incoming)) is wire.WAIT:
                pass
        except (EOFError, ConnectionError):  # the front has gone
            os._exit(0)
        return message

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
