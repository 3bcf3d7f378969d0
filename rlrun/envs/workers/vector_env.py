"""`env.workers` divides the lanes among processes, which write into one `Rollout` in shared memory."""

import math
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from multiprocessing.connection import wait
from multiprocessing.shared_memory import SharedMemory
from typing import Any, Protocol

import numpy as np

from rlrun.config.references import search_working_directory
from rlrun.config.schema import EnvConfig, seconds
from rlrun.envs.calls import EnvCall
from rlrun.envs.making.copies import Copies
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.workers.process import Command, SharedArray, WorkerFailure, rollout_in, serve, worker_name
from rlrun.errors import RlrunError, RunError, UserCodeError
from rlrun.records import Array, Rollout
from rlrun.system.processes import DEAD, SPAWN, Child, RemoteTraceback, close_all

START_SECONDS, CLOSE_SECONDS = 600, 3


class Worker(Child):
    """The handle on the process that steps `lanes`."""

    def __init__(self, make_host: Callable[[], Any], lanes: range, import_main: bool = True) -> None:
        self.lanes = lanes
        self.has_died = False
        self._stack_dump, their_end = SPAWN.Pipe(duplex=False)
        with their_end:
            super().__init__(serve, make_host, lanes, their_end, import_main=import_main)

    def answer(self, timeout: float) -> Any:
        # The wait is counted in slices, so that suspending the whole run does not cause a time-out. On Windows,
        # `Connection.poll` would raise for a dead worker.
        slices = math.ceil(timeout)
        for _ in range(slices):
            if wait([self.connection], timeout / slices) or not self.process.is_alive():
                break
        else:
            if os.name == "posix" and self.process.pid:
                os.kill(self.process.pid, signal.SIGUSR1)
                self.process.join(CLOSE_SECONDS)
            raise self._error(f"gave no answer for {timeout:g} s; if it is only slow, raise env.worker_timeout")
        answer = self.receive()
        if answer is DEAD:
            self.has_died = True
            raise self._error(self.describe_exit())
        if isinstance(answer, WorkerFailure):
            answer.raise_here()
        return answer

    def _error(self, what_happened: str) -> RunError:
        """Builds an error whose cause is the stack that the worker dumped on a crash or on SIGUSR1."""
        has_dump = os.name == "posix" and self._stack_dump.poll()
        stack = os.read(self._stack_dump.fileno(), 1 << 16).decode(errors="replace") if has_dump else ""
        error = (UserCodeError if stack else RunError)(f"{worker_name(self.lanes)} {what_happened}")
        error.__cause__ = RemoteTraceback(f"\n{stack}") if stack else None
        return error


class Transport(Protocol):
    """Carries commands to workers, which it knows by their lanes."""

    def exchange(self, commands: dict[range, Command], timeout: float) -> list[Any]:
        """Send each worker its command, so that all work at once, and return their answers."""

    def close(self) -> None: ...


class LocalTransport:
    """Workers on this machine."""

    def __init__(self, make_host: Callable[[], Any], shares: list[range]) -> None:
        self._workers: dict[range, Worker] = {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._workers.update((lanes, Worker(make_host, lanes)) for lanes in shares)
            on_failure.pop_all()

    def exchange(self, commands: dict[range, Command], timeout: float) -> list[Any]:
        for lanes, command in commands.items():
            self._workers[lanes].send(command)
        return [self._workers[lanes].answer(timeout) for lanes in commands]

    def close(self) -> None:
        close_all(list(self._workers.values()), CLOSE_SECONDS)


class Workers(Copies):
    """The copies of an environment, held by `env.workers` processes. The trainer's own process builds none.

    `all` has each worker's lanes, and `start` starts a worker for each of those.
    """

    def __init__(self, config: EnvConfig, start: Callable[[list[range]], Transport]) -> None:
        super().__init__()
        self.timeout = seconds(config.worker_timeout)
        self._is_waiting = False
        self._failure = RunError("a worker has failed")
        bounds = [config.num_envs * index // config.workers for index in range(config.workers + 1)]
        search_working_directory()
        self.all = [range(*lanes) for lanes in pairwise(bounds)]
        self._transport = start(self.all)

    def ask(self, commands: dict[range, Command], timeout: float | None = None) -> list[Any]:
        """Send each worker its command, and return their answers. After a failure, the workers take no more."""
        if self._is_waiting:
            raise self._failure
        self._is_waiting = True
        try:
            answers = self._transport.exchange(commands, timeout or self.timeout)
        except RunError as error:
            self._failure = error  # If this caller ignores the error, the next step raises it again.
            raise
        self._is_waiting = False
        return answers

    def inspect(self, with_state: bool) -> Task:
        task: Task = self.ask({self.all[0]: ("inspect", with_state)}, max(START_SECONDS, self.timeout))[0]
        return task

    def needs_isolating(self) -> bool:
        return any(self._ask_copies("needs_isolating"))

    def stop_isolating(self) -> None:
        self._ask_copies("stop_isolating")

    def has_drawn_unisolated(self) -> bool:
        return any(self._ask_copies("has_drawn_unisolated"))

    def close(self) -> list[str]:
        problems: list[str] = []
        try:
            with suppress(RlrunError):  # After a failure, each worker closes its copies as it ends.
                problems = [problem for own in self._ask_copies("close") for problem in own]
        finally:
            self._transport.close()
        return list(dict.fromkeys(problems))

    def _ask_copies(self, method: str) -> list[Any]:
        return self.ask(dict.fromkeys(self.all, ("copies", method)))


class WorkerVectorEnv(VectorEnv):
    """Steps the lanes in the workers that hold their copies."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        assert isinstance(task.copies, Workers)
        self._ask = task.copies.ask
        lanes = setup.rollout.action.shape[1]
        with ExitStack() as names:  # Once every worker has attached, the memory needs no name, and a kill leaves none.
            shared = shared_copy(setup.rollout, names)
            super().__init__(task, setup._replace(rollout=rollout_in(shared)))
            bare = replace(task, copies=Copies())
            episodes = (setup.seed, setup.stream, setup.lanes_share_episodes)
            shares = {one: range(one.start, min(one.stop, lanes)) for one in task.copies.all}
            commands = {
                worker: ("open", bare, shared, own, own.start, *episodes) for worker, own in shares.items() if own
            }
            answers = self._ask(commands, max(START_SECONDS, task.copies.timeout))
        self._numbers = {worker: number for worker, (number, _) in zip(commands, answers, strict=True)}
        self._steps = [
            {one: ("step", number, t) for one, number in self._numbers.items()} for t in range(len(self.rollout.action))
        ]
        self.can_replay_actions = answers[0][1]

    def restart(self, episodes: dict[int, int]) -> None:
        def own(worker: range) -> dict[int, int]:
            return {lane - worker.start: episodes[lane] for lane in episodes if lane in worker}

        self._ask({worker: ("restart", number, own(worker), self.stage) for worker, number in self._numbers.items()})

    def call(self, calls: Sequence[EnvCall], lanes: Sequence[int]) -> list[Any]:
        commands = {
            worker: ("call", number, calls, own)
            for worker, number in self._numbers.items()
            if (own := [lane - worker.start for lane in lanes if lane in worker])
        }
        return [result for results in self._ask(commands) for result in results]

    def step(self, t: int) -> None:
        self._ask(self._steps[t])

    def replay_action(self, lane: int, action: Array) -> bool:
        worker = next(worker for worker in self._numbers if lane in worker)
        return bool(self._ask({worker: ("replay_action", self._numbers[worker], lane - worker.start, action)})[0])


def shared_copy(rollout: Rollout, names: ExitStack) -> list[SharedArray | None]:
    """Copies a rollout into shared memory. Workers can attach to it until `names` closes."""
    return [None if array is None else _share(array, names) for array in rollout]


def _share(array: Array, names: ExitStack) -> SharedArray:
    shared = SharedArray(SharedMemory(create=True, size=array.nbytes), array.dtype, array.shape)
    names.callback(shared.memory.unlink)
    np.asarray(shared)[...] = array
    return shared
