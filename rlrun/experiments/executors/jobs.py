"""The jobs that a sweep hands to an executor, the messages that come back, and the loop between them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

from rlrun.config import yaml_text
from rlrun.config.settings import Settings
from rlrun.errors import RlrunError
from rlrun.experiments.pruning import Curve, Cutoffs
from rlrun.records import Notice, Progress

POLL_SECONDS = 0.25


class Job(NamedTuple):
    """One trial to train and evaluate in the folder `run`. Without a folder, its YAML `config` is only checked."""

    number: int
    config: str
    run: str | None
    episodes: int | None = None
    keeps_checkpoints: bool = True  # If not, they are deleted once the job is done.
    cutoffs: Cutoffs | None = None  # If given, the job reports its evaluations, and can be pruned.

    @property
    def source(self) -> Settings:
        return Settings(yaml_text.parse(self.config, "")[0])


class JobEnded(NamedTuple):
    """The last message of a job.

    A job "failed" with an `RlrunError`, and "crashed" in any other way. After a "disk fault" it can be run again.
    "needs a new process" is for an environment that can be built only once in a process; the local executor retries.
    """

    outcome: Literal["done", "stopped", "failed", "crashed", "disk fault", "needs a new process"]
    error: RlrunError | None = None
    traceback: str = ""
    on_card: int | None = None  # After a check: how many such trials fit on the GPU, if they use one.


class Evaluated(NamedTuple):
    curve: Curve  # All of the job's evaluations so far.


JobEvent = Notice | Progress | Evaluated | JobEnded
Message = tuple[int, JobEvent]  # The number is the job's.


class Executor(Protocol):
    """Runs jobs in other processes, several at a time."""

    def submit(self, job: Job) -> None: ...

    def poll(self) -> Iterator[Message]:
        """Yields the messages that have arrived, after waiting up to `POLL_SECONDS` for one."""

    def set_cutoffs(self, cutoffs: Cutoffs) -> None:
        """Updates the cutoffs of the running jobs."""

    def stop(self) -> None:
        """Asks every running job to save and end. Jobs that are submitted after those have ended run as usual."""


def run_jobs(jobs: Iterable[Job], executor: Executor, slots: int, should_stop: Callable[[], bool]) -> Iterator[Message]:
    """Keeps up to `slots` jobs running, and yields their messages. A job is taken from `jobs` once a slot is free."""
    waiting = iter(jobs)
    running = 0
    is_stopping = False
    while True:
        if not is_stopping and (is_stopping := should_stop()):
            executor.stop()
        while not is_stopping and running < slots and (job := next(waiting, None)):
            executor.submit(job)
            running += 1
        if not running:
            return
        for number, event in executor.poll():
            running -= isinstance(event, JobEnded)
            yield number, event
