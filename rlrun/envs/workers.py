"""`env.workers` divides the lanes among processes, which write into one `Rollout` in shared memory."""

import math
import os
import signal
from collections.abc import Callable
from itertools import pairwise
from multiprocessing.connection import wait
from typing import Any

from rlrun.config.references import search_working_directory
from rlrun.config.schema import seconds
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.worker import Failure, SharedArray, rollout_in, serve, worker_name
from rlrun.errors import RunError, UserCodeError
from rlrun.processes import DEAD, SPAWN, Child, RemoteTraceback, close_all
from rlrun.records import Array

START_SECONDS, CLOSE_SECONDS = 600, 3


class Worker(Child):
    """The trainer's handle on the process that steps `lanes`."""

    def __init__(
        self, open_here: Callable[[VectorEnvSetup], VectorEnv], shared: list[Any], lanes: range, setup: VectorEnvSetup
    ) -> None:
        self.lanes = lanes
        self._stack_dump, their_end = SPAWN.Pipe(duplex=False)
        with their_end:
            super().__init__(serve, open_here, shared, lanes, (setup.seed, setup.stream), their_end, import_main=True)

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
            raise self._error(self.describe_exit())
        if isinstance(answer, Failure):
            raise answer.error from RemoteTraceback(f"\n{answer.traceback}")
        return answer

    def _error(self, what_happened: str) -> RunError:
        """The error's cause is the stack that the worker dumped on a crash or on SIGUSR1."""
        has_dump = os.name == "posix" and self._stack_dump.poll()
        stack = os.read(self._stack_dump.fileno(), 1 << 16).decode(errors="replace") if has_dump else ""
        error = (UserCodeError if stack else RunError)(f"{worker_name(self.lanes)} {what_happened}")
        error.__cause__ = RemoteTraceback(f"\n{stack}") if stack else None
        return error


class WorkerVectorEnv(VectorEnv):
    """Steps the lanes in `env.workers` processes. Each builds its share of them by calling `open_here`."""

    def __init__(self, task: Task, setup: VectorEnvSetup, open_here: Callable[[VectorEnvSetup], VectorEnv]) -> None:
        shared = [None if array is None else _share(array) for array in setup.rollout]
        super().__init__(task, setup._replace(rollout=rollout_in(shared)))
        self._timeout = seconds(task.config.worker_timeout)
        bounds = [self.count * index // task.config.workers for index in range(task.config.workers + 1)]
        search_working_directory()
        self._workers: list[Worker] = []
        try:
            for lanes in pairwise(bounds):
                self._workers.append(Worker(open_here, shared, range(*lanes), setup))
            for worker in self._workers:
                self.can_replay_actions = worker.answer(max(START_SECONDS, self._timeout))
        except BaseException:
            self.close()
            raise

    def restart(self, episodes: dict[int, int]) -> None:
        for worker in self._workers:
            own = {lane - worker.lanes.start: episodes[lane] for lane in episodes if lane in worker.lanes}
            worker.send(("restart", own))
        self._wait()

    def step(self, t: int) -> None:
        for worker in self._workers:
            worker.send(("step", t))
        self._wait()

    def replay_action(self, lane: int, action: Array) -> bool:
        worker = next(worker for worker in self._workers if lane in worker.lanes)
        worker.send(("replay_action", lane - worker.lanes.start, action))
        return bool(worker.answer(self._timeout))

    def close(self) -> None:
        workers, self._workers = self._workers, []
        close_all(workers, CLOSE_SECONDS)

    def _wait(self) -> None:
        for worker in self._workers:
            worker.answer(self._timeout)


def _share(array: Array) -> SharedArray:
    shared = SharedArray(SPAWN.RawArray("b", array.nbytes), array.dtype, array.shape)
    shared.view()[...] = array
    return shared
