"""`env.workers`: the lanes are dealt out to processes, which write into one `Rollout` record in shared memory."""

import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from rlrun.config.references import search_working_directory
from rlrun.config.schema import seconds
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup
from rlrun.envs.worker import Failure, SharedArray, rollout_in, serve, worker_name
from rlrun.errors import RunError, UserCodeError
from rlrun.records import Array

START_SECONDS, CLOSE_SECONDS = 600, 3

# A fork would copy torch's threads and CUDA's context in a broken state.
_PROCESSES = multiprocessing.get_context("spawn")


class WorkerTraceback(Exception):
    """The text of a traceback from another process."""


class Worker:
    def __init__(
        self, open_here: Callable[[VectorEnvSetup], VectorEnv], shared: list[Any], lanes: range, setup: VectorEnvSetup
    ) -> None:
        self.lanes = lanes
        self._orders, their_orders = _PROCESSES.Pipe()
        self._last_words, their_words = _PROCESSES.Pipe(duplex=False)
        arguments = (open_here, shared, lanes, (setup.seed, setup.stream), their_orders, their_words)
        self._process = _PROCESSES.Process(target=serve, args=arguments, name="rlrun-worker")
        with their_orders, their_words:
            self._process.start()

    def order(self, *order: Any) -> None:
        with suppress(OSError):  # if it is gone, `answer` says so
            self._orders.send(order)

    def answer(self, timeout: float) -> Any:
        # Counted in slices, so that time in which the whole run was suspended is no time-out.
        slices = math.ceil(timeout)
        for _ in range(slices):
            if self._orders.poll(timeout / slices) or not self._process.is_alive():
                break
        else:
            if os.name == "posix" and self._process.pid:
                os.kill(self._process.pid, signal.SIGUSR1)
            raise self._ended(f"gave no answer for {timeout:g} s; if it is only slow, raise env.worker_timeout")
        with suppress(EOFError, OSError):
            if self._orders.poll():
                return self._checked(self._orders.recv())
        raise self._ended()

    def _checked(self, answer: Any) -> Any:
        if isinstance(answer, Failure):
            raise answer.error from WorkerTraceback(f"\n{answer.traceback}")
        return answer

    def close(self, deadline: float) -> None:
        """After an empty order, which asks it to close its environments."""
        self._process.join(max(deadline - time.monotonic(), 0))
        if os.name == "posix" and self._process.pid:
            with suppress(OSError):  # it has not made its group yet
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        for handle in (self._orders, self._last_words, self._process):
            handle.close()

    def _ended(self, how: str = "") -> RunError:
        """With the stack that a crash, or SIGUSR1, made the worker write before it went."""
        self._process.join(CLOSE_SECONDS)
        status = self._process.exitcode or 0
        how = how or (
            f"died of signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        )
        has_words = os.name == "posix" and self._last_words.poll()
        stack = os.read(self._last_words.fileno(), 1 << 16).decode(errors="replace") if has_words else ""
        error = (UserCodeError if stack else RunError)(f"{worker_name(self.lanes)} {how}")
        error.__cause__ = WorkerTraceback(f"\n{stack}") if stack else None
        return error


class WorkerVectorEnv(VectorEnv):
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
            worker.order(
                "restart", {lane - worker.lanes.start: episodes[lane] for lane in episodes if lane in worker.lanes}
            )
        self._wait()

    def step(self, t: int) -> None:
        for worker in self._workers:
            worker.order("step", t)
        self._wait()

    def replay_action(self, lane: int, action: Array) -> bool:
        worker = next(worker for worker in self._workers if lane in worker.lanes)
        worker.order("replay_action", lane - worker.lanes.start, action)
        return bool(worker.answer(self._timeout))

    def close(self) -> None:
        for worker in self._workers:
            worker.order()
        deadline = time.monotonic() + CLOSE_SECONDS
        while self._workers:
            self._workers.pop().close(deadline)

    def _wait(self) -> None:
        for worker in self._workers:
            worker.answer(self._timeout)


def _share(array: Array) -> SharedArray:
    shared = SharedArray(_PROCESSES.RawArray("b", array.nbytes), array.dtype, array.shape)
    shared.view()[...] = array
    return shared
