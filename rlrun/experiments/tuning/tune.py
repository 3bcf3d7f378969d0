"""The `tune` command as a function: check the search, run it, and compare its best few on fresh seeds."""

import math
import random
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from rlrun.config.convert import convert
from rlrun.config.resolve import to_values
from rlrun.config.schema import Config, Duration, seconds
from rlrun.config.settings import ConfigLike, Overrides
from rlrun.errors import ConfigError, Interrupted, RlrunError, RunError, UserError, install_hint
from rlrun.experiments.events import Failure, Finalist, SearchStarted, SweepListener, TuneResult, warn_of_problems
from rlrun.experiments.executors.jobs import Executor
from rlrun.experiments.executors.local import LocalExecutor
from rlrun.experiments.executors.resources import check_options, cluster_address, fitting_here, require_free_ports
from rlrun.experiments.settings import AxesLike, label_of
from rlrun.experiments.sweeps.grid import Grid
from rlrun.experiments.sweeps.sweep import SEEDS
from rlrun.experiments.sweeps.trials import check_points
from rlrun.experiments.tuning.finalists import finalists_of, fresh_runs, rank_finalists, write_best
from rlrun.experiments.tuning.importance import importance
from rlrun.experiments.tuning.search import Search, overlap, read_search
from rlrun.experiments.tuning.space import default_search
from rlrun.experiments.tuning.study import START, Study, StudyFolder
from rlrun.records import Notice
from rlrun.store.run_folder import RUNS, PathLike
from rlrun.system.stopping import catching_signals
from rlrun.training.hooks.intervals import eval_interval

TRIALS = 30
_COMBINATIONS_TRIED = 64


def tune(
    config: ConfigLike,
    overrides: Overrides = None,
    *,
    search: AxesLike = None,
    keep: str | Sequence[str] | None = None,
    trials: int | None = None,
    time_limit: float | str | None = None,
    seeds: int = SEEDS,
    prune: bool = True,
    jobs: int | None = None,
    episodes: int | None = None,
    ray: str | None = None,
    gpu_share: float | None = None,
    out: PathLike | None = None,
    listener: SweepListener = warn_of_problems,
) -> TuneResult:
    """Search for better settings than the config's, and write the winner as best.yaml. The same call again resumes."""
    check_options({"--trials": trials, "--seeds": seeds, "--jobs": jobs, "--episodes": episodes}, ray, gpu_share)
    limit = math.inf if time_limit is None else seconds(convert(time_limit, cast(Any, Duration), "--time-limit"))
    if not limit:
        raise UserError("--time-limit must be above 0")
    trials = TRIALS if trials is None and time_limit is None else trials
    written = Grid(config, overrides, None, "tune")
    axes = _search_for(written, search, [keep] if isinstance(keep, str) else keep or [], listener)
    plan = Grid(written.source({}).values, None, None)  # An edit of the file must not reach later trials.
    start = plan.points[0].config
    require_free_ports([start])
    address = None if ray is None else cluster_address(ray, [start])
    folder = StudyFolder(RUNS / written.folder_name if out is None else Path(out))
    new = Study(to_values(start, leaves_open=True), axes, episodes)
    folder.continued(new)
    if not find_spec("optuna"):
        raise UserError(f"tuning needs Optuna; {install_hint('tune')}")
    every = eval_interval(start)
    if prune and not (start.eval.episodes and every and (every == "auto" or every < (start.train.steps or math.inf))):
        listener(Notice("no trial can be pruned, as none is evaluated before its end; see eval.every"))

    with ExitStack() as closers:
        executor: Executor = closers.enter_context(LocalExecutor(prestarted=1))
        from rlrun.experiments.tuning.tuner import Tuner  # Optuna loads while the worker does.

        on_card = _check(written, axes, executor, listener, on_cpu=bool(address))
        slots = jobs or min([fitting_here([start]), *on_card])
        if address:
            executor.stop()
            from rlrun.experiments.executors.ray_cluster import joining_cluster

            executor = closers.enter_context(joining_cluster(address, [start], folder.path, gpu_share, listener))
            slots = jobs or executor.fitting(start)
        study = closers.enter_context(folder.opened(new))
        stop = closers.enter_context(catching_signals())
        ended = study.ranked()
        described = {key: str(axis) for key, axis in study.search.items()}
        listener(SearchStarted(str(folder.path), trials, len(ended), described, ended[0].value if ended else None))
        tuner = Tuner(study, folder, plan, executor, slots, seeds, prune, limit, stop, listener)
        # TPE learns from the trials that have ended, so by default at most a quarter of them run at once.
        tuner.search(trials, jobs or min(slots, max(2, trials // 4) if trials else slots))
        if stop.signal_number:
            raise Interrupted(stop.signal_number, _result(start, study, folder, [], []))
        _refuse_unless_one_completed(study)

        points = finalists_of(study, plan)
        failed = tuner.compare(points)
        if stop.signal_number:
            raise Interrupted(stop.signal_number, _result(start, study, folder, [], failed))
        if not (finalists := rank_finalists(points, fresh_runs(folder, points, seeds), failed, episodes)):
            raise RunError(f"every run on a fresh seed failed, such as {failed[0].run}: {failed[0].error}")
        write_best(folder.best, plan, finalists[0])
        study.finalists = {
            one.name: [Path(run).relative_to(folder.path).as_posix() for run in one.runs] for one in finalists
        }
        folder.save(study)
    if (count := len(finalists[0].seeds)) < seeds and not failed:
        listener(Notice(f"--time-limit left room for {count} of the {seeds} fresh seeds", is_warning=True))
    return _result(start, study, folder, finalists, failed)


def _search_for(written: Grid, search: AxesLike, keep: Sequence[str], listener: SweepListener) -> Search:
    source = written.source({})
    if search:
        if keep:
            raise UserError("--keep applies to the default search; with --search, all other settings are kept")
        axes = read_search(search, source.values)
        if "algorithm.gamma" in axes and written.points[0].config.is_estimated:
            problem = "cannot be searched by estimates, which are discounted by it; set eval.env or eval.scorer"
            raise ConfigError("algorithm.gamma", problem, "--search")
        return axes
    axes = default_search(source.values, keep)
    for key in (key for key in source.overridden if any(overlap(key, searched) for searched in axes)):
        listener(Notice(f"{key} is searched too, and its override sets the starting config; `--keep {key}` fixes it"))
    return axes


def _check(written: Grid, search: Search, local: Executor, listener: SweepListener, on_cpu: bool) -> list[int]:
    """Builds the starting config and one combination of the search. A search in which none builds is an error.

    Returns the result of `check_points` for both.
    """
    listener(Notice("checking the config and the search"))
    on_card = check_points(written, written.points, local, 1, listener, on_cpu)
    generator = random.Random(0)
    errors = []
    draws = [{key: axis.at(generator.random()) for key, axis in search.items()} for _ in range(_COMBINATIONS_TRIED)]
    for overrides in {label_of(draw): draw for draw in draws}.values():
        try:
            return on_card + check_points(written, [written.point(overrides)], local, 1, lambda _: None, on_cpu)
        except RlrunError as error:
            errors.append(error)
    raise errors[0]


def _refuse_unless_one_completed(study: Study) -> None:
    if any(trial.state == "complete" for trial in study.trials):
        return
    if study.has_only_failed:
        raise RunError(
            f"every trial failed, and the same command starts anew. {study.trials[0].name}: {study.trials[0].error}"
        )
    raise RunError("no trial finished within --time-limit; the same command goes on, or lower train.steps")


def _result(
    start: Config, study: Study, folder: StudyFolder, finalists: list[Finalist], failed: list[Failure]
) -> TuneResult:
    winner = finalists[0] if finalists else None
    return TuneResult(
        best=winner.overrides if winner else None,
        config=str(folder.best) if winner else None,
        score=winner.iqm if winner else None,
        baseline=next((finalist.iqm for finalist in finalists if finalist.name == START), None),
        trials=len(study.ranked()),
        pruned=sum(trial.state == "pruned" for trial in study.trials),
        steps=sum(trial.steps for trial in study.trials),
        failed=[Failure(str(folder.run_of(trial)), trial.error) for trial in study.trials if trial.error] + failed,
        finalists=finalists,
        importance=importance(study),
        study=str(folder.path),
        estimated=start.is_estimated,
    )
