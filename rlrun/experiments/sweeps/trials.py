"""Checks, runs and ranks the trials of some grid points. `sweep` uses it, and `tune` for its finalists."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rlrun.config.resolve import to_yaml
from rlrun.errors import RunError, UserCodeError
from rlrun.experiments.events import Failure, Group, SweepListener, SweepResult, TrialEnded, TrialProgress
from rlrun.experiments.executors.jobs import Executor, Job, JobEnded, run_jobs
from rlrun.experiments.results import shared_findings, summary_of
from rlrun.experiments.statistics import Standing, ranking
from rlrun.experiments.sweeps.folder import SweepFolder, Trial
from rlrun.experiments.sweeps.grid import Grid, Point, naming_point
from rlrun.records import Notice, Progress
from rlrun.system.processes import RemoteTraceback


def check_points(
    plan: Grid, points: list[Point], local: Executor, slots: int, listener: SweepListener, on_cpu: bool
) -> list[int]:
    """Builds each point once. For each point that uses the GPU, returns how many such trials fit on it.

    `on_cpu` is for a cluster, whose GPUs this machine need not have.
    """
    configs = [replace(point.config, device="cpu") if on_cpu else point.config for point in points]
    jobs = [Job(number, to_yaml(config), None) for number, config in enumerate(configs)]
    notices = []
    on_card = []
    for number, event in run_jobs(jobs, local, slots, lambda: False):
        if isinstance(event, Notice) and event not in notices:
            notices.append(event)
            listener(event)
        elif isinstance(event, JobEnded) and event.outcome != "done":
            overrides = points[number].overrides
            cause = RemoteTraceback(f"in the worker process:\n{event.traceback}") if event.traceback else None
            with plan.source(overrides).locating_errors(), naming_point(overrides):
                raise event.error or RunError("a signal stopped the check") from cause
        elif isinstance(event, JobEnded) and event.on_card:
            on_card.append(event.on_card)
    return on_card


def run_trials(
    trials: list[Trial],
    executor: Executor,
    slots: int,
    should_stop: Callable[[], bool],
    episodes: int | None,
    listener: SweepListener,
    keeps_checkpoints: bool = True,
) -> list[Failure]:
    jobs = [
        Job(number, to_yaml(trial.config), str(trial.run), episodes, keeps_checkpoints)
        for number, trial in enumerate(trials)
    ]
    failed = []
    for number, event in run_jobs(jobs, executor, slots, should_stop):
        trial = trials[number]
        if isinstance(event, Notice | Progress):
            listener(relayed(trial.name, event))
        elif isinstance(event, JobEnded) and event.outcome == "done":
            listener(TrialEnded(trial.name, trial.value(episodes)))
        elif isinstance(event, JobEnded):
            listener(ended := cut_short(trial.name, event, should_stop()))
            if ended.error:
                failed.append(Failure(str(trial.run), ended.error))
    return failed


def relayed(name: str, event: Notice | Progress) -> Notice | TrialProgress:
    if isinstance(event, Notice):
        return Notice(f"{name}: {event.text}", event.is_warning)
    return TrialProgress(name, event.steps, event.fraction, event.steps_per_second, event.eval_return)


def cut_short(name: str, event: JobEnded, is_stopping: bool) -> TrialEnded:
    """Returns the event for a job that failed or was stopped."""
    if is_stopping and not event.traceback:  # A worker that is told to stop while it is not training just exits.
        return TrialEnded(name)
    text = str(event.error or "a signal stopped this trial alone")
    is_disk_fault = event.outcome == "disk fault"
    return TrialEnded(name, None, text, event.traceback, isinstance(event.error, UserCodeError), is_disk_fault)


def result_of(
    folder: SweepFolder, points: list[Point], trials: list[Trial], episodes: int | None, failed: list[Failure]
) -> SweepResult:
    values = {trial.run: value for trial in trials if (value := trial.value(episodes)) is not None}
    finished = [[trial for trial in trials if trial.point is point and trial.run in values] for point in points]
    standings = ranking([[values[trial.run] for trial in own] for own in finished])
    groups = [group_of(points[one.position], finished[one.position], values, one) for one in standings]
    ended = {*values, *(Path(failure.run) for failure in failed)}
    unfinished = [str(trial.run) for trial in trials if trial.run not in ended]
    return SweepResult(str(folder.path), groups, failed, unfinished, any(point.config.is_estimated for point in points))


def group_of(point: Point, trials: list[Trial], values: dict[Path, float], standing: Standing) -> Group:
    """`trials` are the point's finished ones, and `values` maps their run folders to their figures."""
    return Group(
        overrides=point.overrides,
        seeds=[trial.seed for trial in trials],
        runs=[str(trial.run) for trial in trials],
        returns=[values[trial.run] for trial in trials],
        iqm=standing.iqm,
        ci=standing.ci,
        overlaps=standing.overlaps,
        diagnosis=shared_findings({trial.seed: summary_of(trial.run) for trial in trials}),
    )
