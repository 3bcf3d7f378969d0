"""The `sweep` command as a function: check every config, run the trials that are not finished, and rank."""

from contextlib import ExitStack
from pathlib import Path

from rlrun.config.settings import ConfigLike, Overrides
from rlrun.errors import Interrupted
from rlrun.experiments.events import SweepListener, SweepResult, SweepStarted, warn_of_problems
from rlrun.experiments.executors.jobs import Executor
from rlrun.experiments.executors.local import LocalExecutor
from rlrun.experiments.executors.resources import check_options, cluster_address, fitting_here, require_free_ports
from rlrun.experiments.results import measure_of
from rlrun.experiments.settings import AxesLike
from rlrun.experiments.sweeps.folder import SweepFolder
from rlrun.experiments.sweeps.grid import Grid
from rlrun.experiments.sweeps.trials import check_points, result_of, run_trials
from rlrun.records import Notice
from rlrun.store.run_folder import RUNS, PathLike
from rlrun.system.stopping import catching_signals

SEEDS = 5


def sweep(
    config: ConfigLike,
    overrides: Overrides = None,
    *,
    grid: AxesLike = None,
    seeds: int = SEEDS,
    jobs: int | None = None,
    episodes: int | None = None,
    ray: str | None = None,
    gpu_share: float | None = None,
    out: PathLike | None = None,
    listener: SweepListener = warn_of_problems,
) -> SweepResult:
    """Train each point of `grid` with `seeds` seeds, and rank the points. A trial that fails is listed, not raised."""
    check_options({"--seeds": seeds, "--jobs": jobs, "--episodes": episodes}, ray, gpu_share)
    plan = Grid(config, overrides, grid)
    require_free_ports([point.config for point in plan.points])
    address = None if ray is None else cluster_address(ray, [point.config for point in plan.points])
    folder = SweepFolder(RUNS / plan.folder_name if out is None else Path(out))
    folder.refuse_other_settings(plan)
    # Trials run seed by seed, so that a sweep that is cut short has results for every point.
    trials = [folder.trial(point, point.config.seed + offset) for offset in range(seeds) for point in plan.points]
    pending = [trial for trial in trials if trial.value(episodes) is None]
    points = list({trial.point.folder_name: trial.point for trial in pending}.values())
    fitting = fitting_here([point.config for point in plan.points])
    slots = min(jobs or (len(pending) if address else fitting), len(pending))

    with ExitStack() as closers:
        local = closers.enter_context(LocalExecutor(prestarted=0 if address else slots))
        if points:
            listener(Notice(f"checking {len(points)} config{'s' * (len(points) > 1)}"))
        on_card = check_points(plan, points, local, fitting if address else slots, listener, on_cpu=bool(address))
        slots = slots if jobs else min([slots, *on_card])
        executor: Executor = local
        if address and pending:
            local.stop()
            from rlrun.experiments.executors.ray_cluster import joining_cluster

            configs = [point.config for point in points]
            executor = closers.enter_context(joining_cluster(address, configs, folder.path, gpu_share, listener))
        closers.enter_context(folder.opened(plan))
        stop = closers.enter_context(catching_signals())
        listener(SweepStarted(str(folder.path), len(trials), len(trials) - len(pending)))
        failed = run_trials(pending, executor, slots, stop.is_made, episodes, listener)

    if len(measures := dict.fromkeys(measure_of(point.config) for point in plan.points)) > 1:
        problem = f"the ranking mixes figures that may not compare ({'; '.join(measures)})"
        listener(Notice(f"{problem}; `rlrun report` ranks each kind apart", is_warning=True))
    result = result_of(folder, plan.points, trials, episodes, failed)
    if stop.signal_number:
        raise Interrupted(stop.signal_number, result)
    return result
