"""The body of an environment worker, which steps some of the lanes on the trainer's commands."""

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from typing import Any, NamedTuple, NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from rlrun.envs.calls import EnvCall
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.errors import RlrunError, UserCodeError
from rlrun.records import Array, Rollout
from rlrun.system.processes import RemoteTraceback, traceback_text
from rlrun.system.stopping import STOP_SIGNALS

Command = tuple[Any, ...]
"""The name of a method of `Server`, and its arguments."""


@dataclass(frozen=True)
class SharedArray:
    """An array in shared memory, which can be sent to a running worker. The memory lasts as long as a view of it."""

    memory: SharedMemory
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def __array_interface__(self) -> dict[str, Any]:
        address = np.asarray(self.memory.buf).ctypes.data
        return {"version": 3, "data": (address, False), "typestr": self.dtype.str, "shape": self.shape}


class WorkerFailure(NamedTuple):
    """An error on its way to the trainer's process. `has_died` says that the worker is gone, and did not raise it."""

    error: RlrunError
    traceback: str
    has_died: bool = False

    @classmethod
    def of(cls, error: RlrunError) -> "WorkerFailure":
        """Keeps the error's cause as text, since pickling drops it."""
        if isinstance(cause := error.__cause__, RemoteTraceback):
            return cls(error, str(cause).removeprefix("\n"))
        return cls(error, traceback_text(cause) if cause else "")

    def raise_here(self) -> NoReturn:
        raise self.error from (RemoteTraceback(f"\n{self.traceback}") if self.traceback else None)


def rollout_in(shared: list[SharedArray | None]) -> Rollout:
    return Rollout._make(None if array is None else np.asarray(array) for array in shared)


class Server:
    """The commands that a worker takes. `host` is a `registry.Host`."""

    def __init__(self, host: Any) -> None:
        self.host = host
        self.opened: list[VectorEnv] = []

    def inspect(self, with_state: bool) -> Any:
        return self.host.inspect(with_state)

    def open(
        self,
        task: Task,
        shared: list[SharedArray | None],
        lanes: range,
        first_lane: int,
        seed: int,
        stream: str,
        share_episodes: bool,
    ) -> tuple[int, bool]:
        """Returns the number by which commands name the new vector environment, and its `can_replay_actions`."""
        setup = VectorEnvSetup(rollout_in(shared).of_lanes(lanes), seed, stream, first_lane, None, share_episodes)
        self.opened.append(self.host.open(task, setup))
        return len(self.opened) - 1, self.opened[-1].can_replay_actions

    def restart(self, number: int, episodes: dict[int, int], stage: int | None) -> None:
        self.opened[number].stage = stage
        self.opened[number].restart(episodes)

    def step(self, number: int, t: int) -> None:
        self.opened[number].step(t)

    def replay_action(self, number: int, lane: int, action: Array) -> bool:
        return self.opened[number].replay_action(lane, action)

    def call(self, number: int, calls: list[EnvCall], lanes: list[int]) -> list[Any]:
        return self.opened[number].call(calls, lanes)

    def copies(self, method: str) -> Any:
        return getattr(self.host.copies, method)()


def serve(trainer: Connection, make_host: Callable[[], Any], lanes: range, stack_dump: Connection) -> None:
    """Answers each `Command` with its result or a `WorkerFailure`."""
    # The trainer acts on these signals, and needs its workers to finish the step. Unlike SIG_IGN, a handler is not
    # inherited by a simulator's process.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    threadpool_limits(1)
    if sys.platform == "linux":
        # Otherwise a woken worker takes the trainer's core before the other workers have their commands.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if os.name == "posix":
        faulthandler.enable(stack_dump.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, stack_dump.fileno(), all_threads=False, chain=True)
    server = Server(make_host())
    with closing(server.host.copies):
        try:
            while command := trainer.recv():
                trainer.send(getattr(server, command[0])(*command[1:]))
        except BaseException as error:
            text = traceback_text(error.__cause__ or error)
            if not isinstance(error, RlrunError):
                error = UserCodeError(f"{worker_name(lanes)} raised {error!r}")
            with suppress(OSError):
                trainer.send(WorkerFailure(error, text))


def worker_name(lanes: range) -> str:
    return f"the worker of lanes {lanes[0]} to {lanes[-1]}" if len(lanes) > 1 else f"the worker of lane {lanes[0]}"
