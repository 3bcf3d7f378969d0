"""Does one job in a worker process: checks a config, or trains a run and gives it its final evaluation."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rlrun import api
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.errors import CannotBuildError, ConfigError, RlrunError, RunError, UserCodeError
from rlrun.experiments.executors.jobs import Job, JobEnded, JobEvent
from rlrun.experiments.executors.pruning_hook import PruningHook
from rlrun.experiments.executors.resources import TRIALS_ON_A_CARD, require_a_figure
from rlrun.experiments.results import config_of, final_evaluation, is_trained, save_final, was_pruned
from rlrun.kernels.compiled import announcing_compilation
from rlrun.learners.build import runs_on_card
from rlrun.learners.devices import CHOICE_PREFIX, using_threads
from rlrun.records import Event, Listener, Notice, Progress
from rlrun.store.checkpoints import drop_checkpoints
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import is_disk_fault
from rlrun.system.processes import traceback_text
from rlrun.training.builder import build_agent
from rlrun.training.trainer import MakeHooks, Trainer

DISK_RETRY_SECONDS = (1, 4)


def run_job(job: Job, send: Callable[[JobEvent], None]) -> JobEnded:
    """A job that meets a full disk goes on from its run folder after a pause, as other programs may make room."""
    ended = _attempt(job, send)
    for seconds in DISK_RETRY_SECONDS:
        if ended.outcome != "disk fault":
            break
        send(Notice(f"{ended.error}; trying again in {seconds} s", is_warning=True))
        try:
            time.sleep(seconds)
        except KeyboardInterrupt:
            return JobEnded("stopped")
        ended = _attempt(job, send)
    return ended


def _attempt(job: Job, send: Callable[[JobEvent], None]) -> JobEnded:
    def listener(event: Event) -> None:
        if job.run and isinstance(event, Notice) and event.text.startswith(CHOICE_PREFIX) and not event.is_warning:
            return  # The check has said that once for all trials.
        if isinstance(event, Notice | Progress):
            send(dataclasses.replace(event, returns=[]) if isinstance(event, Progress) else event)

    try:
        if job.run is None:
            return JobEnded("done", on_card=_check(job.source, listener))
        hooks = {} if job.cutoffs is None else {"pruning": partial(PruningHook, job.cutoffs, send)}
        _train_and_evaluate(Path(job.run), job.source, job.episodes, hooks, listener)
        if not job.keeps_checkpoints:
            drop_checkpoints(RunFolder(Path(job.run)).checkpoints)
    except KeyboardInterrupt:
        return JobEnded("stopped")
    except RlrunError as error:
        if isinstance(error, CannotBuildError) and error.after_others:
            return JobEnded("needs a new process")
        if isinstance(error, ConfigError) and error.key:
            error.place = ""  # Only the sweep knows where the setting was written.
        cause = error.__cause__ if isinstance(error, UserCodeError) else None
        return JobEnded("disk fault" if is_disk_fault(error) else "failed", error, traceback_text(cause or error))
    except Exception as error:
        failure = RunError(f"{type(error).__name__}: {error}")
        return JobEnded("disk fault" if is_disk_fault(error) else "crashed", failure, traceback_text(error))
    return JobEnded("done")


def _check(settings: Settings, listener: Listener) -> int | None:
    """Builds everything that a run would build. That fills the kernel cache, so that no trial has to compile.

    It builds on the CPU, so that checks take nothing of a GPU, and gives `JobEnded.on_card`.
    """
    config = resolve(settings)
    backend = "torch" if config.device.startswith("cuda") else config.backend
    # A sweep always evaluates.
    on_cpu = Settings(settings.values, {"device": "cpu", "backend": backend, "eval.episodes": 1})
    with ExitStack() as closers, using_threads(config.threads), announcing_compilation(listener):
        agent = build_agent(on_cpu, closers, listener)
        require_a_figure(agent.config)  # Only reading the logs shows that they are a table's.
        Trainer(agent, closers, listener)
        agent.begin()
        config = replace(agent.config, device=config.device, backend=config.backend)
        return runs_on_card(config, agent.learner.network, agent.source.replay, listener, TRIALS_ON_A_CARD)


def _train_and_evaluate(
    run: Path, settings: Settings, episodes: int | None, hooks: MakeHooks, listener: Listener
) -> None:
    if not RunFolder(run).config.exists():
        api.train(settings.values, None, run, hooks=hooks, listener=listener)
    elif not is_trained(run):
        if config_of(run).train.time_limit is not None:
            listener(Notice("train.time_limit counts anew, so this trial gets more time than others", is_warning=True))
        api.resume(run, hooks=hooks, listener=listener)
    if not was_pruned(run):
        save_final(run, final_evaluation(run, None, episodes, listener), episodes)
