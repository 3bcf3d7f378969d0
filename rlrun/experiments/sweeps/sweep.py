"""The `sweep` command as a function: check every config, run the trials that are not finished, and rank."""

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from rlrun.config.resolve import to_yaml
from rlrun.config.source import ConfigLike, Overrides
from rlrun.errors import ConfigError, Interrupted, RunError, UserCodeError, UserError, install_hint
from rlrun.experiments.events import (
    Failure,
    Group,
    SweepListener,
    SweepResult,
    SweepStarted,
    TrialEnded,
    TrialProgress,
    warn_of_problems,
)
from rlrun.experiments.executors.jobs import Advanced, Ended, Job, Runner, Said, carry_out
from rlrun.experiments.executors.local import Pool
from rlrun.experiments.executors.resources import cluster_address, cores_for
from rlrun.experiments.results import final_of
from rlrun.experiments.statistics import ranking
from rlrun.experiments.sweeps.folder import SweepFolder, Trial
from rlrun.experiments.sweeps.grid import Grid, GridLike, Point, at_point
from rlrun.records import Notice
from rlrun.stopping import StopRequest, catching_signals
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
    # Seed by seed, so that a sweep that is cut short has something of every point.
    trials = [folder.trial(point, point.config.seed + offset) for offset in range(seeds) for point in plan.points]
    pending = [trial for trial in trials if _value(trial, episodes) is None]
    points = list({trial.point.folder_name: trial.point for trial in pending}.values())
    fitting_here = max(1, _usable_cores() // max(cores_for(point.config) for point in plan.points))
    at_once = min(jobs or (len(pending) if address else fitting_here), len(pending))

    with ExitStack() as closers:
        runner: Runner
        if address and pending:
            with Pool() as pool:
                _check(plan, points, pool, fitting_here, listener, on_cpu=True)

            from rlrun.experiments.executors.ray_cluster import joined

            configs = [point.config for point in points]
            runner = closers.enter_context(joined(address, configs, folder.path, gpu_share, listener))
        else:
            runner = closers.enter_context(Pool(ready=at_once))
            _check(plan, points, runner, at_once, listener, on_cpu=False)
        closers.enter_context(folder.opened(plan))
        stop = closers.enter_context(catching_signals())
        listener(SweepStarted(str(folder.path), len(trials), len(trials) - len(pending)))
        failed = _run(pending, episodes, runner, at_once, stop, listener)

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


def _check(plan: Grid, points: list[Point], pool: Runner, at_once: int, listener: SweepListener, on_cpu: bool) -> None:
    """`on_cpu` is for a cluster, whose GPUs this machine need not have."""
    configs = [replace(point.config, device="cpu") if on_cpu else point.config for point in points]
    jobs = [Job(number, to_yaml(config), None) for number, config in enumerate(configs)]
    if jobs:
        listener(Notice(f"checking {len(jobs)} config{'s' * (len(jobs) > 1)}"))
    said = set()
    for message in carry_out(jobs, pool, at_once, lambda: False):
        if isinstance(message, Said) and message.text not in said:
            said.add(message.text)
            listener(Notice(message.text, message.is_warning))
        elif isinstance(message, Ended) and message.how != "done":
            overrides = points[message.job].overrides
            with plan.source(overrides).locating_errors():
                _raise_as_here(message, message.error + at_point(overrides))


def _raise_as_here(ended: Ended, text: str) -> None:
    in_worker = Exception(f"in the worker process:\n{ended.traceback}") if ended.traceback else None
    if ended.how == "refused":
        raise (ConfigError(ended.key, text) if ended.key else UserError(text)) from in_worker
    raise (UserCodeError if ended.how == "failed in user code" else RunError)(text) from in_worker


def _run(
    trials: list[Trial], episodes: int | None, runner: Runner, at_once: int, stop: StopRequest, listener: SweepListener
) -> list[Failure]:
    jobs = [Job(number, to_yaml(trial.config), str(trial.run), episodes) for number, trial in enumerate(trials)]
    failed = []
    for message in carry_out(jobs, runner, at_once, stop.is_made):
        trial = trials[message.job]
        match message:
            case Said():
                listener(Notice(f"{trial.name}: {message.text}", message.is_warning))
            case Advanced(_, steps, fraction, steps_per_second, eval_return):
                listener(TrialProgress(trial.name, steps, fraction, steps_per_second, eval_return))
            case Ended(how="done"):
                listener(TrialEnded(trial.name, _value(trial, episodes)))
            # Outside training, a worker that is told to stop just exits.
            case Ended(how="stopped" | "crashed", traceback="") if stop.is_made():
                listener(TrialEnded(trial.name))
            case Ended():
                error = ": ".join(filter(None, (message.key, message.error))) or "a signal stopped it alone"
                failed.append(Failure(str(trial.run), error))
                listener(TrialEnded(trial.name, None, error, message.traceback, message.how == "failed in user code"))
    return failed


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
        groups.append(Group(points[position].overrides, seeds, runs, returns[position], iqm, ci, overlaps))
    ended = {*values, *(Path(failure.run) for failure in failed)}
    return SweepResult(str(folder.path), groups, failed, [str(trial.run) for trial in trials if trial.run not in ended])
