"""One job, in the process that does it: check a config, or bring a run to its final evaluation."""

import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from rlrun import api
from rlrun.config.resolve import resolve
from rlrun.config.source import Source
from rlrun.errors import ConfigError, RlrunError, UserCodeError, UserError
from rlrun.experiments.executors.jobs import Advanced, Ended, Job, Message, Said
from rlrun.experiments.results import config_of, is_trained, save_final
from rlrun.records import Event, Listener, Notice, Progress
from rlrun.store.run_folder import RunFolder
from rlrun.training.hardware import announcing_compilation, using_threads
from rlrun.training.run import build_parts
from rlrun.training.selection import Selection


def do(job: Job, send: Callable[[Message], None]) -> Ended:
    def listener(event: Event) -> None:
        if isinstance(event, Notice):
            send(Said(job.number, event.text, event.is_warning))
        elif isinstance(event, Progress):
            send(Advanced(job.number, event.steps, event.fraction, event.steps_per_second, event.eval_return))

    try:
        if job.run is None:
            _check(job.source, listener)
        else:
            _complete(Path(job.run), job.source, job.episodes, listener)
    except KeyboardInterrupt:
        return Ended(job.number, "stopped")
    except Exception as error:
        return _failure(job.number, error)
    return Ended(job.number, "done")


def _check(source: Source, listener: Listener) -> None:
    """Builds all that a run would. That fills the kernel cache too, so that the trials need not each compile."""
    config = resolve(source)
    config = replace(config, eval=replace(config.eval, episodes=1))  # the final evaluation is never off
    with ExitStack() as closers, using_threads(config.threads), announcing_compilation(listener):
        parts = build_parts(config, closers, listener)
        Selection(config, parts.learner, closers)
        parts.begin()


def _complete(run: Path, source: Source, episodes: int | None, listener: Listener) -> None:
    if not RunFolder(run).config.exists():
        api.train(source.values, None, run, listener=listener)
    elif not is_trained(run):
        if config_of(run).train.time_limit is not None:
            listener(Notice("train.time_limit counts anew, so this trial gets more time than others", is_warning=True))
        api.resume(run, listener=listener)
    save_final(run, api.evaluate(run, episodes=episodes, listener=listener), episodes)


def _failure(job: int, error: Exception) -> Ended:
    if isinstance(error, UserCodeError):
        return Ended(job, "failed in user code", str(error), "".join(traceback.format_exception(error.__cause__)))
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, ConfigError) and error.key:
        return Ended(job, "refused", error.problem, trace, error.key)
    if isinstance(error, RlrunError):
        return Ended(job, "refused" if isinstance(error, UserError) else "failed", str(error), trace)
    return Ended(job, "crashed", f"{type(error).__name__}: {error}", trace)
