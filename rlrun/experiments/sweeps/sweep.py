"""The `sweep` command as a function: check every config, run the trials that are not finished, and rank."""

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from rlrun.config.resolve import to_yaml
from rlrun.config.source import ConfigLike, Overrides
from rlrun.errors import Interrupted, RunError, UserCodeError, UserError, install_hint
from rlrun.experiments.events import (
    Failure,
    Group,
    SweepEvent,
    SweepListener,
    SweepResult,
    SweepStarted,
    TrialEnded,
    TrialProgress,
    warn_of_problems,
)
from rlrun.experiments.executors.jobs import Executor, Job, JobEnded, JobEvent, run_jobs
from rlrun.experiments.executors.local import LocalExecutor
from rlrun.experiments.executors.resources import cluster_address, cores_for
from rlrun.experiments.results import final_of, measure_of, shared_findings, summary_of
from rlrun.experiments.statistics import ranking
from rlrun.experiments.sweeps.folder import SweepFolder, Trial
from rlrun.experiments.sweeps.grid import Grid, GridLike, Point, naming_point
from rlrun.processes import RemoteTraceback
from rlrun.records import Notice, Progress
from rlrun.stopping import catching_signals
from rlrun.store.run_folder import RUNS, PathLike

SEEDS = 5


def sweep(
    config: ConfigLike,
    overrides: Overrides = None,
    *,
    grid: GridLike = None,
    seeds: int = SEEDS,
    jobs: int | None = None,
    episodes: int | None = None,
    ray: str | None = None,
    gpu_share: float | None = None,
    out: PathLike | None = None,
    listener: SweepListener = warn_of_problems,
) -> SweepResult:
    """Train each point of `grid` with `seeds` seeds, and rank the points. A trial that fails is listed, not raised."""
    _check_options(seeds, jobs, episodes, ray, gpu_share)
    plan = Grid(config, overrides, grid)
    address = None if ray is None else cluster_address(ray, [point.config for point in plan.points])
    folder = SweepFolder(RUNS / plan.folder_name if out is None else Path(out))
    folder.refuse_other_settings(plan)
    # Trials run seed by seed, so that a sweep that is cut short has results for every point.
    trials = [folder.trial(point, point.config.seed + offset) for offset in range(seeds) for point in plan.points]
    pending = [trial for trial in trials if _value(trial, episodes) is None]
    points = list({trial.point.folder_name: trial.point for trial in pending}.values())
    fitting_here = max(1, _usable_cores() // max(cores_for(point.config) for point in plan.points))
    slots = min(jobs or (len(pending) if address else fitting_here), len(pending))

    with ExitStack() as closers:
        local = closers.enter_context(LocalExecutor(prestarted=0 if address else slots))
        _check(plan, points, local, fitting_here if address else slots, listener, on_cpu=bool(address))
        executor: Executor = local
        if address and pending:
            local.stop()
            from rlrun.experiments.executors.ray_cluster import joining_cluster

            configs = [point.config for point in points]
            executor = closers.enter_context(joining_cluster(address, configs, folder.path, gpu_share, listener))
        closers.enter_context(folder.opened(plan))
        stop = closers.enter_context(catching_signals())
        listener(SweepStarted(str(folder.path), len(trials), len(trials) - len(pending)))
        work = [Job(number, to_yaml(trial.config), str(trial.run), episodes) for number, trial in enumerate(pending)]
        failed = []
        for number, event in run_jobs(work, executor, slots, stop.is_made):
            listener(told := _sweep_event(pending[number], event, episodes, stop.is_made()))
            if isinstance(told, TrialEnded) and told.error:
                failed.append(Failure(str(pending[number].run), told.error))

    if len(measures := dict.fromkeys(measure_of(point.config) for point in plan.points)) > 1:
        problem = f"the ranking mixes figures that may not compare ({'; '.join(measures)})"
        listener(Notice(f"{problem}; `rlrun report` ranks each kind apart", is_warning=True))
    result = _result(folder, plan.points, trials, episodes, failed)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    return result


def _check_options(seeds: int, jobs: int | None, episodes: int | None, ray: str | None, share: float | None) -> None:
    for flag, count in (("--seeds", seeds), ("--jobs", jobs), ("--episodes", episodes)):
        if count is not None and count < 1:
            raise UserError(f"{flag} must be at least 1, got {count}")
    if share is not None and (ray is None or not 0.001 <= share <= 1):
        raise UserError("--gpu-share must be from 0.001 to 1, and needs --ray")
    if ray is not None and not find_spec("ray"):
        raise UserError(f"--ray: {install_hint('ray')}")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check(plan: Grid, points: list[Point], local: Executor, slots: int, listener: SweepListener, on_cpu: bool) -> None:
    """Builds each point once. `on_cpu` is for a cluster, whose GPUs this machine need not have."""
    configs = [replace(point.config, device="cpu") if on_cpu else point.config for point in points]
    jobs = [Job(number, to_yaml(config), None) for number, config in enumerate(configs)]
    if jobs:
        listener(Notice(f"checking {len(jobs)} config{'s' * (len(jobs) > 1)}"))
    notices = []
    for number, event in run_jobs(jobs, local, slots, lambda: False):
        if isinstance(event, Notice) and event not in notices:
            notices.append(event)
            listener(event)
        elif isinstance(event, JobEnded) and event.outcome != "done":
            overrides = points[number].overrides
            cause = RemoteTraceback(f"in the worker process:\n{event.traceback}") if event.traceback else None
            with plan.source(overrides).locating_errors(), naming_point(overrides):
                raise event.error or RunError("a signal stopped the check") from cause


def _sweep_event(trial: Trial, event: JobEvent, episodes: int | None, is_stopping: bool) -> SweepEvent:
    if isinstance(event, Notice):
        return Notice(f"{trial.name}: {event.text}", event.is_warning)
    if isinstance(event, Progress):
        return TrialProgress(trial.name, event.steps, event.fraction, event.steps_per_second, event.eval_return)
    if event.outcome == "done":
        return TrialEnded(trial.name, _value(trial, episodes))
    if is_stopping and not event.traceback:  # A worker that is told to stop while it is not training just exits.
        return TrialEnded(trial.name)
    text = str(event.error or "a signal stopped this trial alone")
    return TrialEnded(trial.name, None, text, event.traceback, isinstance(event.error, UserCodeError))


def _value(trial: Trial, episodes: int | None) -> float | None:
    final = final_of(trial.run)
    return final.value if final and final.episodes_asked == episodes else None


def _result(
    folder: SweepFolder, points: list[Point], trials: list[Trial], episodes: int | None, failed: list[Failure]
) -> SweepResult:
    values = {trial.run: value for trial in trials if (value := _value(trial, episodes)) is not None}
    finished = [[trial for trial in trials if trial.point is point and trial.run in values] for point in points]
    returns = [[values[trial.run] for trial in own] for own in finished]
    groups = []
    for position, iqm, ci, overlaps in ranking(returns):
        seeds, runs = [trial.seed for trial in finished[position]], [str(trial.run) for trial in finished[position]]
        diagnosis = shared_findings({trial.seed: summary_of(trial.run) for trial in finished[position]})
        groups.append(Group(points[position].overrides, seeds, runs, returns[position], iqm, ci, overlaps, diagnosis))
    ended = {*values, *(Path(failure.run) for failure in failed)}
    return SweepResult(str(folder.path), groups, failed, [str(trial.run) for trial in trials if trial.run not in ended])
