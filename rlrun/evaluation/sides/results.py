"""Joins the evaluations of several sides, each of which played against fixed opponents."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from rlrun.records import EvalResult
from rlrun.spaces.task import TaskSpec


def joined_result(sides: Sequence[TaskSpec], results: list[EvalResult]) -> EvalResult:
    """The return is the sum of the sides' own, so it rises with each one's merit and with no one's weakness."""
    returns = [sum(each) for each in zip(*(result.returns for result in results), strict=False)]
    pairs = list(zip(sides, results, strict=True))
    agent_returns = {
        member.name: result.agent_returns[member.name]
        for side, result in pairs
        if result.agent_returns
        for member in side.team
    }
    infos = [result.info for result in results if result.info is not None]
    return EvalResult(
        run="",
        weights="",
        episodes=len(returns),
        mean_return=sum(result.mean_return for result in results),
        std_return=float(np.std(returns)),
        mean_length=mean_of(result.mean_length for result in results),
        capped=max(result.capped for result in results),
        returns=returns,
        success_rate=mean_of(result.success_rate for result in results),
        info=_means_by_key(infos) if infos else None,
        side_returns=joined_side_returns(sides, [result.side_returns or {} for result in results]),
        agent_returns=agent_returns or None,
    )


def joined_side_returns(sides: Sequence[TaskSpec], each: list[dict[str, float]]) -> dict[str, float]:
    """A side that was judged has the return of its own evaluation, and a played one its mean over them all."""
    return _means_by_key(each) | {side.side: own[side.side] for side, own in zip(sides, each, strict=True)}


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _means_by_key(infos: list[dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for info in infos for key in info)
    return {key: fmean(info[key] for info in infos if key in info) for key in keys}
