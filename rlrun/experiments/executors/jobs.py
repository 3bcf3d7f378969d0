"""The jobs that a sweep hands to an executor, the messages that come back, and the loop between them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from rlrun.config import yaml_text
from rlrun.config.source import Source
from rlrun.errors import RlrunError
from rlrun.records import Notice, Progress

POLL_SECONDS = 0.25


class Job(NamedTuple):
    """One trial to train and evaluate in the folder `run`. Without a folder, its YAML `config` is only checked."""

    number: int
    config: str
    run: str | None
    episodes: int | None = None

    @property
    def source(self) -> Source:
        return Source(yaml_text.parse(self.config, "")[0])


class JobEnded(NamedTuple):
    """The last message of a job. A job "failed" with an error that rlrun knows, and "crashed" in any other way.

    The last outcome is for a game that can be built only once in a process. The local executor acts on it.
    """

    outcome: Literal["done", "stopped", "failed", "crashed", "needs a new process"]
    error: RlrunError | None = None
    traceback: str = ""


JobEvent = Notice | Progress | JobEnded
Message = tuple[int, JobEvent]  # The number is the job's.


class Executor(Protocol):
    """Runs jobs in other processes, several at a time."""

    def submit(self, job: Job) -> None: ...

    def poll(self) -> Iterator[Message]:
        """Yields the messages that have arrived, after waiting up to `POLL_SECONDS` for one."""

    def stop(self) -> None:
        """Asks every running job to save and end."""


def run_jobs(jobs: Sequence[Job], executor: Executor, slots: int, should_stop: Callable[[], bool]) -> Iterator[Message]:
    """Keeps up to `slots` jobs running, and yields their messages."""
    waiting, running, is_stopping = deque(jobs), 0, False
    while waiting or running:
        if not is_stopping and (is_stopping := should_stop()):
            waiting.clear()
            executor.stop()
        while waiting and running < slots:
            executor.submit(waiting.popleft())
            running += 1
        for number, event in executor.poll():
            running -= isinstance(event, JobEnded)
            yield number, event
