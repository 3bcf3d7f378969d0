"""Chooses the finalists, ranks them by their runs on fresh seeds, and writes the winner's config."""

import dataclasses
from pathlib import Path
from statistics import fmean

from rlrun.config import yaml_text
from rlrun.config.settings import laid_over
from rlrun.experiments.events import Failure, Finalist
from rlrun.experiments.executors.transfer import inputs_of, weights_named_in
from rlrun.experiments.results import evaluations_of, shared_findings, summary_of
from rlrun.experiments.statistics import rounded, standings
from rlrun.experiments.sweeps.folder import Trial
from rlrun.experiments.sweeps.grid import Grid, Point
from rlrun.experiments.tuning.study import START, Study, StudyFolder, regret
from rlrun.system.files import write_text

FINALISTS = 3
FRESH_SEEDS_FROM = 1_000_000  # Past the config's seed. Trials count up from that seed.


def finalists_of(study: Study, plan: Grid) -> list[Point]:
    """Gives the starting config, and the best complete trials that differ from it and from each other."""
    points = [dataclasses.replace(plan.points[0], name=START)]
    for trial in (trial for trial in study.ranked() if trial.state == "complete"):
        point = dataclasses.replace(plan.point(trial.overrides), name=trial.name)
        if len(points) <= FINALISTS and all(point.config != other.config for other in points):
            points.append(point)
    return points


def fresh_runs(folder: StudyFolder, points: list[Point], seeds: int) -> list[Trial]:
    """They go seed by seed, so that a comparison that is cut short has results for every finalist."""
    first = points[0].config.seed + FRESH_SEEDS_FROM
    return [folder.final.trial(point, seed) for seed in range(first, first + seeds) for point in points]


def ranked(runs: list[Trial], failed: list[Failure], episodes: int | None) -> list[Finalist]:
    """Counts only the seeds that every finalist has ended. Gives nothing if none of those runs has a figure.

    Fewer failures win, then the interquartile mean, the mean, and learning sooner. The earlier finalist wins a tie.
    """
    values = {run.run: value for run in runs if (value := run.value(episodes)) is not None}
    ended = {*values, *(Path(failure.run) for failure in failed)}
    unfinished = {run.seed for run in runs if run.run not in ended}
    by_name: dict[str, list[Trial]] = {run.point.name: [] for run in runs}
    for run in (run for run in runs if run.run in values and run.seed not in unfinished):
        by_name[run.point.name].append(run)
    if not any(by_name.values()):
        return []

    def merit(name: str) -> tuple[float, ...]:
        if not (returns := [values[run.run] for run in by_name[name]]):
            return (0,)
        regrets = [regret(values[run.run], evaluations_of(run.run)) for run in by_name[name]]
        return len(returns), rounded(standings([returns])[0].iqm or 0), rounded(fmean(returns)), -fmean(regrets)

    names, overrides = sorted(by_name, key=merit, reverse=True), {run.point.name: run.point.overrides for run in runs}
    samples = [[values[run.run] for run in by_name[name]] for name in names]
    finalists = []
    for name, returns, (_, iqm, ci, overlaps) in zip(names, samples, standings(samples), strict=True):
        seeds, folders = [run.seed for run in by_name[name]], [str(run.run) for run in by_name[name]]
        diagnosis = shared_findings({run.seed: summary_of(run.run) for run in by_name[name]})
        finalists.append(Finalist(overrides[name], seeds, folders, returns, iqm, ci, overlaps, diagnosis, name=name))
    return finalists


def write_best(path: Path, plan: Grid, winner: Finalist) -> None:
    """Keeps the config as the user wrote it, so that its defaults still follow `train.steps`. Paths become absolute."""
    config, values = plan.point(winner.overrides).config, plan.source(winner.overrides).values
    absolute = inputs_of(config)
    if config.data:
        paths = [absolute.get(written, written) for written in config.data.paths]
        values = laid_over(values, {"data.path": paths[0] if isinstance(config.data.path, str) else paths})
    values = laid_over(values, {key: absolute[run] for key, run in weights_named_in(config).items()})
    figure = f"{'an estimated ' * config.is_estimated}{winner.iqm:.6g}"
    heading = f"# The winner of `rlrun tune`: {winner.name}, with {figure} on fresh seeds.\n"
    write_text(path, heading + yaml_text.dump(values))
