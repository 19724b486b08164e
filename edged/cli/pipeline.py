"""Keeps a daemon busy with a few requests at a time, and gives their answers in order."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from edged.client import RequestError

T = TypeVar("T")
R = TypeVar("R")


def in_order(ask: Callable[[T], R], items: Iterator[T], width: int) -> Iterator[tuple[T, Future[R]]]:
    """An item is drawn only once it can be sent, so memory stays flat and a camera's frame is fresh."""
    room, ask = threading.Semaphore(width), _alone_if_crowded_out(ask, width)
    sent: queue.SimpleQueue[tuple[T, Future[R]] | Exception | None] = queue.SimpleQueue()
    threads = ThreadPoolExecutor(width)

    def feed() -> None:  # apart, as waiting for the next item must not hold back an answer
        try:
            room.acquire()
            for item in items:
                sent.put((item, threads.submit(ask, item)))
                room.acquire()
            sent.put(None)
        except Exception as error:
            sent.put(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while (pair := sent.get()) is not None:
            if isinstance(pair, Exception):
                raise pair
            yield pair
            room.release()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _alone_if_crowded_out(ask: Callable[[T], R], width: int) -> Callable[[T], R]:
    """Large photos can fill a small board's queue, so what finds it full is sent again by itself."""
    door, turns = threading.Lock(), threading.Semaphore(width)

    def holding(count: int, item: T) -> R:
        with door:
            for _ in range(count):
                turns.acquire()
        try:
            return ask(item)
        finally:
            turns.release(count)

    def patient(item: T) -> R:
        try:
            return holding(1, item)
        except RequestError as error:
            if error.code != "RESOURCE_EXHAUSTED" or width == 1:
                raise
        return holding(width, item)

    return patient
