"""Chooses the best weights of several sides: each side's own, against opponents that never change."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from rlrun.config.schema import Config
from rlrun.evaluation.selection.best import BestAndLast
from rlrun.evaluation.selection.judge import Judge, OutOfTimeError
from rlrun.evaluation.selection.shortlist import NO_SHORTLIST, Shortlist
from rlrun.evaluation.sides.results import joined_result, joined_side_returns, mean_of
from rlrun.networks.network import Network
from rlrun.policy.side_weights import of_side, with_sides
from rlrun.policy.weights import snapshot
from rlrun.records import EvalResult
from rlrun.records.state import ShortlistState


class SideShortlists(Shortlist):
    """Keeps a shortlist for each side's judge. `best` gets each side's best weights, and the sums of their returns.

    The sides divide `eval.extra_share`. `train.stop_at_return` goes by the sum of one evaluation.
    """

    def __init__(self, config: Config, network: Network, judges: list[Judge], best: BestAndLast) -> None:
        self.config = config
        self.judge = judges[0]
        self.best = best
        self.takes_last = False
        self._network = network
        # The sides as they are evaluated, which may be in other sizes than they learn in.
        self._played = [judge.task.of_side(judge.network.task.side).spec for judge in judges if judge.task]
        settings = replace(config.eval, extra_share=config.eval.extra_share / len(judges))
        own = replace(config, eval=settings, train=replace(config.train, stop_at_return=None))
        self._sides = [Shortlist(own, judge, BestAndLast(), takes_last=False) for judge in judges]
        for judge in judges:
            judge.reported = self.judge.reported

    def state_dict(self) -> ShortlistState:
        sides = {str(index): {**side.state_dict(), "best": vars(side.best)} for index, side in enumerate(self._sides)}
        return {**NO_SHORTLIST, "sides": sides}

    def load_state_dict(self, state: ShortlistState) -> None:
        """A command without evaluations has kept only the best weights, which are then judged again."""
        best = self.best
        for index, (side, task) in enumerate(zip(self._sides, self._network.task.sides, strict=True)):
            own: Any = state["sides"][str(index)] if "sides" in state else NO_SHORTLIST
            if "best" in own:
                vars(side.best).update(own["best"])
            elif best.weights and best.side_returns:
                earned = best.side_returns[task.side]
                side.best = BestAndLast(of_side(best.weights, task.side), earned, best.best_step, best_metric=earned)
                side.best.side_returns = best.side_returns
            side.load_state_dict(own)
        self._join_best()

    @property
    def evaluated_steps(self) -> float:  # type: ignore[override]
        return sum(side.evaluated_steps for side in self._sides)

    @property
    def is_current(self) -> bool:
        return all(side.is_current for side in self._sides)

    @property
    def expects_race(self) -> bool:
        return any(side.expects_race for side in self._sides)

    def evaluation_steps(self, mean_length: float) -> float:
        return sum(side.evaluation_steps(mean_length) for side in self._sides)

    def sure_return(self) -> float | None:
        return _sum(side.sure_return() for side in self._sides)

    def evaluate(self, step: int) -> EvalResult:
        result = joined_result(self._played, [side.evaluate(step) for side in self._sides])
        self._join_best()
        return result

    def close(
        self,
        step: int,
        on_evaluation: Callable[[EvalResult], None],
        on_race: Callable[[float], None],
        seconds_left: Callable[[], float],
        mean_length: float,
    ) -> None:
        results: list[EvalResult] = []
        for done, side in enumerate(self._sides):
            own_seconds = partial(_share_of, seconds_left, len(self._sides) - done)
            with suppress(OutOfTimeError):
                side.close(step, results.append, on_race, own_seconds, mean_length)
        self._join_best()
        if len(results) == len(self._sides):
            on_evaluation(joined_result(self._played, results))

    def _join_best(self) -> None:
        """`best_step` is the latest of the sides' steps."""
        best, each = self.best, [side.best for side in self._sides]
        if any(own.weights is None for own in each):
            return
        best.weights = with_sides(snapshot(self._network), [own.weights or {} for own in each])
        best.best_step = max(own.best_step or 0 for own in each)
        best.best_return = _sum(own.best_return for own in each)
        best.best_metric = (_sum if self.config.eval.metric == "return" else mean_of)(own.best_metric for own in each)
        best.best_error = _error_of_sum([own.best_error for own in each])
        best.best_episodes = min(own.best_episodes or 0 for own in each) or None
        best.side_returns = joined_side_returns(self._network.task.sides, [own.side_returns or {} for own in each])
        are_of_one_step = len({own.last_step for own in each}) == 1
        best.last_step = each[0].last_step if are_of_one_step else None
        best.last_return = _sum(own.last_return for own in each) if are_of_one_step else None
        best.last_error = _error_of_sum([own.last_error for own in each])
        best.last_episodes = min(own.last_episodes or 0 for own in each) or None


def _sum(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if None in listed else sum(value or 0.0 for value in listed)


def _error_of_sum(errors: list[float | None]) -> float | None:
    """The sides play episodes of their own, so their errors count as independent."""
    return None if None in errors else math.hypot(*(error or 0.0 for error in errors))


def _share_of(seconds_left: Callable[[], float], sides: int) -> float:
    return seconds_left() / sides
