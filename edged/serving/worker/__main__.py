"""A child process: one thread for each socket that it was given, answering the front's messages."""

import os
import pickle
import socket
import struct
import sys
import threading
import traceback

from edged.board import process
from edged.errors import EdgedError
from edged.serving.messages import HEADER, frame
from edged.serving.worker.host import Host


def _serve(host: Host, descriptor: int) -> None:
    connection = socket.socket(fileno=descriptor)
    incoming, sending = connection.makefile("rb"), threading.Lock()

    def send(message: object) -> None:
        with sending:
            connection.sendall(frame(message)[0])

    def receive(size: int, count: int) -> object:
        sizes = struct.unpack(f"<{count}I", incoming.read(4 * count))
        return pickle.loads(incoming.read(size), buffers=map(incoming.read, sizes))

    try:
        while header := incoming.read(HEADER.size):
            try:
                send(host.answer(receive(*HEADER.unpack(header)), send))
            except EdgedError as error:
                send(error)
    except BaseException:
        # An engine in an unknown state is not to be trusted: the front starts another process and retries.
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    process.die_with_parent()
    process.tame_malloc()
    host = Host()
    control, *lanes = map(int, sys.argv[1:])
    for descriptor in lanes:
        threading.Thread(target=_serve, args=(host, descriptor)).start()
    _serve(host, control)


main()
