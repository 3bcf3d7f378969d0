"""The code that runs on a Ray cluster: the task of one trial, and the actor that relays its messages."""

import atexit
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.settings import Settings
from rlrun.experiments.executors.jobs import Job, JobEnded, Message, run_jobs
from rlrun.experiments.executors.local import LocalExecutor
from rlrun.experiments.executors.transfer import Files, input_overrides, pack_run, paths_under, rewrite_paths, unpack
from rlrun.experiments.pruning import Cutoffs
from rlrun.records import Notice
from rlrun.system.cluster import version_mismatch


class Mailbox:
    """A Ray actor that holds the trials' messages until the sweep collects them."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._begun: set[str] = set()
        self._stopping: set[str] = set()
        self._cutoffs: Cutoffs = {}

    def begin(self, number: int, run: str) -> None:
        if run in self._begun:
            self._messages.append(
                (number, Notice("its node or its Ray worker died, so it runs again", is_warning=True))
            )
        self._begun.add(run)

    def post(self, run: str, messages: list[Message]) -> tuple[bool, Cutoffs]:
        """Returns whether the trial should stop, and the newest cutoffs."""
        self._messages += messages
        return run in self._stopping, self._cutoffs

    def set_cutoffs(self, cutoffs: Cutoffs) -> None:
        self._cutoffs = cutoffs

    def collect(self) -> list[Message]:
        messages = self._messages
        self._messages = []
        return messages

    def stop(self, runs: set[str]) -> set[str]:
        """Returns the runs that have begun, and so have something to save."""
        self._stopping |= runs
        return self._begun


def run_trial(
    job: Job, rlrun_version: str, inputs: dict[str, str], mailbox: Any, run_files: Files, *input_files: Files
) -> tuple[JobEnded, Files]:
    """Returns how the job ended, and its run folder with the paths of the sweep's own machine."""
    if mismatch := version_mismatch(rlrun_version):
        return JobEnded("failed", mismatch), {}
    _result_of(mailbox.begin.remote(job.number, job.run))
    config = resolve(job.source)
    with TemporaryDirectory(prefix="rlrun-") as scratch:
        run = Path(scratch, "run")
        input_root = Path(scratch, "inputs")
        unpack(run_files, run)
        for files in input_files:
            unpack(files, input_root)
        on_node = input_overrides(config, paths_under(input_root, inputs))
        rewrite_paths(run, on_node, str(run))
        moved = to_yaml(resolve(Settings(job.source.values, on_node)))
        ended = _run_and_relay(job._replace(config=moved, run=str(run)), job.run, mailbox)
        rewrite_paths(run, input_overrides(config, {}), str(job.run))
        return ended, pack_run(run)


def _run_and_relay(job: Job, run_on_driver: str | None, mailbox: Any) -> JobEnded:
    unsent: list[Message] = []

    def post_and_ask_for_stop() -> bool:
        should_stop, cutoffs = _result_of(mailbox.post.remote(run_on_driver, unsent))
        unsent.clear()
        _executor().set_cutoffs(cutoffs)
        return bool(should_stop)

    for number, event in run_jobs([job], _executor(), 1, post_and_ask_for_stop):
        if isinstance(event, JobEnded):
            return event
        unsent.append((number, event))
    return JobEnded("stopped")


def _result_of(call: Any) -> Any:
    """Avoids `ray.get`, during which Ray would give this task's CPUs to another trial."""
    return call.future().result()


@cache
def _executor() -> LocalExecutor:
    """Trials run in a process apart from Ray's, so that Ray does not take a trial's crash for a reason to retry it.

    That process keeps torch loaded for this Ray worker's next task, and ends with the Ray worker.
    """
    executor = LocalExecutor()
    atexit.register(executor.stop)  # multiprocessing waits for its children at exit.
    return executor
