"""The body of an environment worker, which steps some of the lanes on the trainer's commands."""

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import RlrunError, UserCodeError
from rlrun.processes import traceback_text
from rlrun.records import Array, Rollout


class SharedArray(NamedTuple):
    """An array in shared memory. The memory has no name, so nothing is left of it once its processes are gone."""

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
    trainer: Connection,
    open_here: Callable[[VectorEnvSetup], VectorEnv],
    shared: list[SharedArray | None],
    lanes: range,
    seed_and_stream: tuple[int, str],
    stack_dump: Connection,
) -> None:
    """Each command names a method of `VectorEnv` with its arguments. The answer is its result or a `Failure`."""
    # The trainer acts on these signals, and needs its workers to finish the step. Unlike SIG_IGN, a handler is not
    # inherited by a simulator's process.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threadpool_limits(1)
    if sys.platform == "linux":
        # Otherwise a woken worker takes the trainer's core before the other workers have their commands.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if os.name == "posix":
        faulthandler.enable(stack_dump.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack_dump.fileno(), all_threads=False, chain=True)
    setup = VectorEnvSetup(rollout_in(shared).of_lanes(lanes), *seed_and_stream, lanes.start)
    with ExitStack() as closers:
        try:
            envs = closers.enter_context(closing(open_here(setup)))
            trainer.send(envs.can_replay_actions)
            while command := trainer.recv():
                trainer.send(getattr(envs, command[0])(*command[1:]))
        except BaseException as error:
            text = traceback_text(error.__cause__ or error)
            if not isinstance(error, RlrunError):
                error = UserCodeError(f"{worker_name(lanes)} raised {error!r}")
            with suppress(OSError):
                trainer.send(Failure(error, text))


def worker_name(lanes: range) -> str:
    return f"the worker of lanes {lanes[0]} to {lanes[-1]}" if len(lanes) > 1 else f"the worker of lane {lanes[0]}"
