"""The body of a sweep's worker process, which does one job after another."""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread

from rlrun.experiments.executors.jobs import Job
from rlrun.system.stopping import Stopped, StopRequest


def serve(sweep: Connection) -> None:
    # What an environment prints goes to stderr, and it cannot read the terminal.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: SimpleQueue[Job | None] = SimpleQueue()
    Thread(target=_receive_jobs, args=(sweep, jobs), daemon=True).start()

    from rlrun.experiments.executors.trial import run_job  # torch loads while the sweep does other things.

    def send(event: object) -> None:
        with suppress(OSError):  # The sweep is gone, which `_receive_jobs` acts on.
            sweep.send(event)

    # Training catches SIGTERM and saves. At other times it raises, which lets the environments close.
    signal.signal(signal.SIGTERM, StopRequest(at_once=True).handle)
    with suppress(Stopped):
        while job := jobs.get():
            send(run_job(job, send))


def _receive_jobs(sweep: Connection, jobs: SimpleQueue[Job | None]) -> None:
    """Queues jobs and updates cutoffs. It stops the worker on None, or when the sweep's connection closes."""
    with suppress(EOFError, OSError):
        cutoffs = None
        while (message := sweep.recv()) is not None:
            if isinstance(message, Job):
                cutoffs = message.cutoffs
                jobs.put(message)
            elif cutoffs is not None:
                cutoffs.update(message)  # The running job reads the same dict.
    signal.raise_signal(signal.SIGTERM)
    jobs.put(None)
