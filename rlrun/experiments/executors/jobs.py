"""The work that a sweep hands out, the news that comes back, and the loop between them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from rlrun.config import yaml_text
from rlrun.config.source import Source

POLL_SECONDS = 0.25


class Job(Struct, frozen=True):
    number: int
    config: str  # as YAML, since JSON would lose infinities and keys that are numbers
    run: str | None  # without one, the config is only checked
    episodes: int | None = None

    @property
    def source(self) -> Source:
        return Source(yaml_text.parse(self.config, "")[0])


class News(Struct, frozen=True, tag=True):
    job: int


class Said(News, frozen=True):
    text: str
    is_warning: bool


class Advanced(News, frozen=True):
    steps: int
    fraction: float | None
    steps_per_second: float
    eval_return: float | None


class Ended(News, frozen=True):
    """The last news of a job."""

    how: Literal["done", "stopped", "refused", "failed in user code", "failed", "crashed"]
    error: str = ""
    traceback: str = ""
    key: str = ""  # the setting at fault, which `error` then leaves out


Message = Said | Advanced | Ended


class Runner(Protocol):
    def start(self, job: Job) -> None: ...

    def news(self) -> Iterator[Message]:
        """Waits for some, but no longer than `POLL_SECONDS`."""

    def stop(self) -> None:
        """Every job under way saves and ends."""


def carry_out(jobs: Sequence[Job], runner: Runner, at_once: int, should_stop: Callable[[], bool]) -> Iterator[Message]:
    waiting, running, is_stopping = deque(jobs), 0, False
    while waiting or running:
        if not is_stopping and (is_stopping := should_stop()):
            waiting.clear()
            runner.stop()
        while waiting and running < at_once:
            runner.start(waiting.popleft())
            running += 1
        for message in runner.news():
            running -= isinstance(message, Ended)
            yield message
