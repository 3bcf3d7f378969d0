"""What runs on a cluster: the task that does one trial, and the mailbox between the tasks and the sweep."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from rlrun.config.resolve import resolve, to_yaml
from rlrun.experiments.executors.jobs import Ended, Job, Message, Said, carry_out
from rlrun.experiments.executors.local import Pool
from rlrun.experiments.executors.transfer import Parcel, pack_run, rewrite_paths, unpack, with_inputs_under
from rlrun.experiments.results import config_of
from rlrun.store.run_folder import RunFolder


class Mailbox:
    def __init__(self) -> None:
        self._news: list[Message] = []
        self._begun: set[int] = set()
        self._is_stopping = False

    def begin(self, job: int) -> None:
        if job in self._begun:
            self._news.append(Said(job, "its node or its Ray worker died, so it runs again", is_warning=True))
        self._begun.add(job)

    def post(self, news: list[Message]) -> bool:
        """Answers whether to stop."""
        self._news += news
        return self._is_stopping

    def collect(self) -> list[Message]:
        news, self._news = self._news, []
        return news

    def stop(self) -> set[int]:
        """Answers which jobs have something to save."""
        self._is_stopping = True
        return self._begun


def run_trial(
    job: Job, home_version: str, inputs: dict[str, str], mailbox: Any, so_far: Parcel, *input_parcels: Parcel
) -> tuple[Ended, Parcel]:
    """Returns how the job ended, and its run folder as it should be at home."""
    if version("rlrun") != home_version:
        return Ended(job.number, "failed", f"its node has rlrun {version('rlrun')}; install {home_version} there"), {}
    _answer(mailbox.begin.remote(job.number))
    at_home = resolve(job.source)
    with TemporaryDirectory(prefix="rlrun-") as scratch:
        run, input_root = Path(scratch, "run"), Path(scratch, "inputs")
        unpack(so_far, run)
        for parcel in input_parcels:
            unpack(parcel, input_root)
        here = with_inputs_under(input_root, at_home, inputs)
        if RunFolder(run).config.exists():
            rewrite_paths(run, config_of(run), here, str(run))
        ended = _relay(replace(job, config=to_yaml(here), run=str(run)), mailbox)
        if RunFolder(run).config.exists():
            rewrite_paths(run, config_of(run), at_home, str(job.run))
        return ended, pack_run(run)


def _relay(job: Job, mailbox: Any) -> Ended:
    unsent: list[Message] = []

    def post_and_ask() -> bool:
        news, unsent[:] = list(unsent), []
        return bool(_answer(mailbox.post.remote(news)))

    ended = Ended(job.number, "stopped")
    for message in carry_out([job], _pool(), 1, post_and_ask):
        if isinstance(message, Ended):
            ended = message
        else:
            unsent.append(message)
    return ended


def _answer(call: Any) -> Any:
    """Not by `ray.get`, during which Ray would give this task's CPUs to another trial."""
    return call.future().result()


@cache
def _pool() -> Pool:
    """A process apart from Ray's, so that a crash is the trial's failure and not a reason to run it again.

    It keeps torch loaded for this Ray worker's next task, and ends with that worker.
    """
    return Pool()
