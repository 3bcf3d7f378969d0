"""Keeps a few of a game's earlier weights: as opponents in training, and for the ratings at the run's end."""

import json
from contextlib import suppress

import numpy as np

from rlrun.evaluation.games.ratings import elo_ratings, pairings
from rlrun.evaluation.judge import Judge, OutOfTimeError
from rlrun.networks.network import Network
from rlrun.policy.weights import snapshot
from rlrun.records import StateDict
from rlrun.seeds import derive_key
from rlrun.system.files import write_text
from rlrun.training.hooks.base import Hook, RunView

MOST_KEPT = 12
MOST_DEALS, MOST_DEALS_FOR_POINTS = 12, 100  # for each pair. Points vary more than wins do.


class PastWeightsHook(Hook):
    """The kept weights span the run evenly: once there are too many, every other one goes and the interval doubles.

    At each call, one of them is drawn into `opponent`, the network that the actor plays against.
    """

    every_steps = 1000

    def __init__(self, opponent: Network, judge: Judge | None) -> None:
        self._opponent, self._judge = opponent, judge
        self._kept: dict[int, StateDict] = {}  # by step
        self._interval = 2000

    def start(self, view: RunView, state: StateDict | None) -> None:
        if not state:
            self.run(view)
            return
        self._kept, self._interval = {int(step): one for step, one in state["kept"].items()}, state["interval"]
        self._opponent.load_arrays(state["opponent"])

    def run(self, view: RunView) -> None:
        if not self._kept or view.steps // self._interval > max(self._kept) // self._interval:
            self._kept[view.steps] = snapshot(view.agent.learner.network)
        if len(self._kept) > MOST_KEPT:
            self._kept, self._interval = dict(list(self._kept.items())[::2]), 2 * self._interval
        drawn = derive_key(view.agent.config.seed, "past", view.steps) % len(self._kept)
        self._opponent.load_arrays(list(self._kept.values())[drawn]["weights"])

    def finish(self, view: RunView) -> None:
        if self._judge and not view.limits.stop.is_made():
            view.clock.timed("eval", self._write_ratings)(view, self._judge)

    def state_dict(self, view: RunView) -> StateDict:
        kept = {str(step): weights for step, weights in self._kept.items()}
        return {"kept": kept, "interval": self._interval, "opponent": self._opponent.arrays()}

    def _write_ratings(self, view: RunView, judge: Judge) -> None:
        """Without a contest, or without the moves or the time for its games, there are no ratings."""
        rated = self._kept | {view.steps: snapshot(view.agent.learner.network)}
        ratings = None
        with suppress(OutOfTimeError):
            ratings = _ratings(view, judge, [None, *rated.values()]) if judge.plays_contests else None
        if ratings:
            rows = [{"step": step, "rating": rating} for step, rating in zip(rated, ratings[1:], strict=True)]
            write_text(view.folder.ratings, json.dumps(rows, indent=1) + "\n")
        else:
            view.folder.ratings.unlink(missing_ok=True)


def _ratings(view: RunView, judge: Judge, players: list[StateDict | None]) -> list[float] | None:
    """Each pair gets an equal share of the moves and of the time that are left."""
    pairs, points = pairings(len(players)), np.zeros((len(players), len(players)))
    budget = view.agent.config.eval.extra_share * view.steps / len(pairs)
    mean_length = view.steps / max(view.agent.counters.episodes, 1)
    if not (deals := judge.deals_within(budget, mean_length, MOST_DEALS_FOR_POINTS)):
        return None
    for done, (one, other) in enumerate(pairs):
        seconds = view.limits.seconds_to_close() / (len(pairs) - done)
        scores = judge.duel(players[one], players[other], deals, seconds, MOST_DEALS)
        points[one, other] = 2 * sum(scores)
        points[other, one] = 2 * len(scores) - points[one, other]
    return elo_ratings(points.clip(0))
