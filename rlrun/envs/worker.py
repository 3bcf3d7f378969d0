"""What runs in a worker process: some of the lanes, on the trainer's orders."""

import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import RlrunError, UserCodeError
from rlrun.records import Array, Rollout


class SharedArray(NamedTuple):
    """Its memory has no name, so nothing is left of it once its processes are gone."""

    memory: Any
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def view(self) -> Array:
        return np.frombuffer(self.memory, self.dtype).reshape(self.shape)


class Failure(NamedTuple):
    error: RlrunError
    traceback: str


def rollout_in(shared: list[SharedArray | None]) -> Rollout:
    return Rollout._make(None if array is None else array.view() for array in shared)


def serve(
    open_here: Callable[[VectorEnvSetup], VectorEnv],
    shared: list[SharedArray | None],
    mine: range,
    episodes: tuple[int, str],
    orders: Connection,
    last_words: Connection,
) -> None:
    """Each order is a method of `VectorEnv` with its arguments, and is answered by its result or a `Failure`."""
    _live_as_long_as_the_trainer()
    threadpool_limits(1)
    if sys.platform == "linux":
        # Else a woken worker takes the trainer's core before the others have their orders.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if os.name == "posix":
        faulthandler.enable(last_words.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, last_words.fileno(), all_threads=False, chain=True)
    setup = VectorEnvSetup(rollout_in(shared).of_lanes(mine), *episodes, mine.start)
    with ExitStack() as closers:
        try:
            lanes = closers.enter_context(closing(open_here(setup)))
            orders.send(lanes.can_replay_actions)
            while order := orders.recv():
                orders.send(getattr(lanes, order[0])(*order[1:]))
        except BaseException as error:
            text = "".join(traceback.format_exception(error.__cause__ or error))
            problem = error if isinstance(error, RlrunError) else UserCodeError(f"{worker_name(mine)} raised {error!r}")
            with suppress(OSError):
                orders.send(Failure(problem, text))


def worker_name(lanes: range) -> str:
    return f"the worker of lanes {lanes[0]} to {lanes[-1]}" if len(lanes) > 1 else f"the worker of lane {lanes[0]}"


def _live_as_long_as_the_trainer() -> None:
    """A signal to every process of the run is the trainer's to act on: it needs its workers to end the cycle."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a simulator's process does not inherit this
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    if os.name == "posix":
        # A watcher outside Python works while the environment holds the GIL, and ends its simulators too.
        os.setsid()
        watcher = ["/bin/sh", "-c", "trap '' INT TERM; read _; kill -s KILL 0"]
        subprocess.Popen(watcher, stdin=trainer.sentinel)
        return

    def follow() -> None:
        trainer.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
