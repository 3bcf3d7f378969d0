"""The process that does jobs, one after another. Jobs come on stdin and news leaves on stdout, as lines of JSON."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

import msgspec
import psutil

from rlrun.experiments.executors.jobs import Job, Message

GRACE_SECONDS = 10  # to save in, once the sweep is gone


def serve() -> None:
    orders, news = _take_standard_streams()
    jobs: SimpleQueue[Job | None] = SimpleQueue()
    Thread(target=_listen, args=(orders, jobs), daemon=True).start()

    from rlrun.experiments.executors.trial import do  # torch loads while the sweep does other things

    def send(message: Message) -> None:
        with suppress(BrokenPipeError):  # the sweep was killed, which `_listen` acts on
            news.write(encode(message))

    # Training catches the signal and saves. At other times this lets the environments close.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        while job := jobs.get():
            send(do(job, send))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end_descendants(os.getpid(), by=psutil.Process.terminate)


def encode(message: Job | Message | None) -> bytes:
    """Not by msgspec, which refuses the lone surrogates that stand for a path's undecodable bytes."""
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def end_descendants(pid: int, by: Callable[[psutil.Process], None] = psutil.Process.kill) -> None:
    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                by(descendant)


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """From here on, what an environment prints goes to stderr, and it reads nothing."""
    orders, news = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return orders, news


def _listen(orders: BinaryIO, jobs: SimpleQueue[Job | None]) -> None:
    """`null` asks for a stop. So does the end of the pipe, which the system closes however the sweep ends."""
    while order := json.loads(orders.readline() or "null"):
        jobs.put(msgspec.convert(order, Job))
    signal.raise_signal(signal.SIGTERM)
    jobs.put(None)
    orders.read()
    time.sleep(GRACE_SECONDS)
    end_descendants(os.getpid())
    os._exit(1)
