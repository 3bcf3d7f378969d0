"""The executor that runs jobs in worker processes on this machine."""

from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Self

from rlrun.errors import RunError
from rlrun.experiments.executors.jobs import POLL_SECONDS, Job, JobEnded, Message
from rlrun.experiments.executors.worker import serve
from rlrun.experiments.pruning import Cutoffs
from rlrun.system.processes import DEAD, Child, close_all

GRACE_SECONDS = 10  # A trial has this long to save once the sweep has ended.


class LocalExecutor:
    """Each worker does one job after another, and a worker that dies costs only its current job."""

    def __init__(self, prestarted: int = 0) -> None:
        """`prestarted` workers start at once, and others start when they are needed."""
        self._workers: list[Child] = []
        self._busy: dict[Child, Job] = {}
        self._is_stopping = False
        self._idle = [self._start_worker() for _ in range(prestarted)]

    def submit(self, job: Job) -> None:
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        worker = self._idle.pop() if self._idle else self._start_worker()
        self._busy[worker] = job
        self._is_stopping = False
        worker.send(job)

    def poll(self) -> Iterator[Message]:
        ready = wait([worker.connection for worker in self._busy], POLL_SECONDS)
        # A dead worker's connection stays open if a process that it forked still holds it.
        for worker in [worker for worker in self._busy if worker.connection in ready or not worker.process.is_alive()]:
            number = self._busy[worker].number
            event = worker.receive()
            if event is DEAD:
                event = JobEnded("crashed", RunError(f"its process {worker.describe_exit()}"))
            if isinstance(event, JobEnded) and event.outcome == "needs a new process":
                worker.send(None)
                if not self._is_stopping:  # The job goes on from its run folder.
                    self._idle.append(self._start_worker())
                    self.submit(self._busy.pop(worker))
                    continue
                event = JobEnded("stopped")
            if isinstance(event, JobEnded):
                del self._busy[worker]
                if event.outcome in ("done", "failed") and not self._is_stopping:
                    self._idle.append(worker)
                else:  # A crash, such as a CUDA error, may have spoiled the process.
                    worker.send(None)
            yield number, event

    def set_cutoffs(self, cutoffs: Cutoffs) -> None:
        for worker in self._busy:
            worker.send(cutoffs)

    def stop(self) -> None:
        self._is_stopping = True
        self._idle = []
        for worker in self._workers:
            worker.send(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        close_all(self._workers, 0 if failure is KeyboardInterrupt else GRACE_SECONDS)

    def _start_worker(self) -> Child:
        self._workers.append(Child(serve, import_main=False, grace_seconds=GRACE_SECONDS))
        return self._workers[-1]
