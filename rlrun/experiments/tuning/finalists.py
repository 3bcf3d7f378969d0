"""Chooses the finalists, ranks them by their runs on fresh seeds, and writes the winner's config."""

import dataclasses
from pathlib import Path
from statistics import fmean

import numpy as np

from rlrun.config import yaml_text
from rlrun.config.settings import laid_over
from rlrun.experiments.events import Failure, Finalist
from rlrun.experiments.executors.transfer import input_overrides, inputs_of
from rlrun.experiments.results import evaluations_of
from rlrun.experiments.statistics import interquartile_mean, ranking, rounded
from rlrun.experiments.sweeps.folder import Trial
from rlrun.experiments.sweeps.grid import Grid, Point
from rlrun.experiments.sweeps.trials import group_of
from rlrun.experiments.tuning.study import START, Study, StudyFolder, regret
from rlrun.system.files import write_text

FINALISTS = 3
FRESH_SEEDS_FROM = 1_000_000  # This is added to the config's seed. The search's trials count up from that seed itself.


def finalists_of(study: Study, plan: Grid) -> list[Point]:
    """Gives the starting config, and the best complete trials that differ from it and from each other."""
    points = [dataclasses.replace(plan.points[0], name=START)]
    for trial in (trial for trial in study.ranked() if trial.state == "complete"):
        point = dataclasses.replace(plan.point(trial.overrides), name=trial.name)
        if len(points) <= FINALISTS and all(point.config != other.config for other in points):
            points.append(point)
    return points


def fresh_runs(folder: StudyFolder, points: list[Point], seeds: int) -> list[Trial]:
    """Lists the finalists' runs seed by seed, so that a comparison that is cut short has results for each."""
    first = points[0].config.seed + FRESH_SEEDS_FROM
    return [folder.final.trial(point, seed) for seed in range(first, first + seeds) for point in points]


def rank_finalists(
    points: list[Point], runs: list[Trial], failed: list[Failure], episodes: int | None
) -> list[Finalist]:
    """Ranks by the seeds that have ended for every finalist. The result is empty if all of those runs failed.

    Fewer failures win, then the interquartile mean, the mean, and learning sooner. The earlier finalist wins a tie.
    """
    values = {run.run: value for run in runs if (value := run.value(episodes)) is not None}
    ended = {*values, *(Path(failure.run) for failure in failed)}
    unfinished = {run.seed for run in runs if run.run not in ended}
    counted = [run for run in runs if run.run in values and run.seed not in unfinished]
    if not counted:
        return []

    def merit(own: list[Trial]) -> tuple[float, ...]:
        if not (returns := [values[run.run] for run in own]):
            return (0,)
        iqm = float(interquartile_mean(np.array(returns)))
        regrets = [regret(values[run.run], evaluations_of(run.run)) for run in own]
        return len(returns), rounded(iqm), rounded(fmean(returns)), -fmean(regrets)

    finished = [[run for run in counted if run.point is point] for point in points]
    finalists = []
    for standing in ranking([[values[run.run] for run in own] for own in finished], list(map(merit, finished))):
        point = points[standing.position]
        group = group_of(point, finished[standing.position], values, standing)
        finalists.append(Finalist(**vars(group), name=point.name))
    return finalists


def write_best(path: Path, plan: Grid, winner: Finalist) -> None:
    """Writes the user's config with the winner's overrides and absolute paths. Defaults stay unresolved."""
    config = plan.point(winner.overrides).config
    values = laid_over(plan.source(winner.overrides).values, input_overrides(config, inputs_of(config)))
    figure = f"{'an estimated ' * config.is_estimated}{winner.iqm:.6g}"
    heading = f"# The winner of `rlrun tune`: {winner.name}, with {figure} on fresh seeds.\n"
    write_text(path, heading + yaml_text.dump(values))
