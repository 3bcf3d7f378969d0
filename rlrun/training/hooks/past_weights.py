"""Keeps a few of a game's earlier weights: as opponents in training, and for the ratings at the run's end."""

import json
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rlrun.evaluation.games.ratings import elo_ratings, pairings
from rlrun.evaluation.selection.judge import Judge, OutOfTimeError
from rlrun.networks.network import Network
from rlrun.policy.weights import snapshot
from rlrun.records import StateDict
from rlrun.records.state import PastWeightsState
from rlrun.seeds import derive_key
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import write_text
from rlrun.training.hooks.base import Hook, RunContext, Timer

MOST_KEPT = 12
MOST_DEALS, MOST_DEALS_FOR_POINTS = 12, 100  # for each pair. Points vary more than wins do.


@dataclass
class PastWeightsHook(Hook):
    """Loads one of the kept weights at random into `opponent`, the network that the actor plays against.

    The kept weights span the run evenly: once there are too many, every other one goes and the interval doubles.
    """

    context: RunContext
    opponent: Network
    judge: Judge | None

    def __post_init__(self) -> None:
        self.timer = Timer(1000)
        self._kept: dict[int, StateDict] = {}  # by step
        self._interval = 2000

    def start(self, folder: RunFolder, state: PastWeightsState | None) -> None:
        self._path = folder.ratings
        if not state:
            self.run()
            return
        self._kept = {int(step): one for step, one in state["kept"].items()}
        self._interval = state["interval"]
        self.opponent.load_arrays(state["opponent"])

    def run(self) -> None:
        step = self.context.steps
        if not self._kept or step // self._interval > max(self._kept) // self._interval:
            self._kept[step] = snapshot(self.context.agent.learner.network)
        if len(self._kept) > MOST_KEPT:
            self._kept = dict(list(self._kept.items())[::2])
            self._interval *= 2
        drawn = derive_key(self.context.config.seed, "past", step) % len(self._kept)
        self.opponent.load_arrays(list(self._kept.values())[drawn]["weights"])

    def finish(self) -> None:
        """Writes the ratings. A cooperative game has none, nor has a run without the moves or the time for them."""
        context = self.context
        if not self.judge or context.limits.stop.is_made():
            return
        rated = self._kept | {context.steps: snapshot(context.agent.learner.network)}
        ratings = None
        with context.clock.timing("eval"), suppress(OutOfTimeError):
            if self.judge.plays_contests:
                ratings = self._ratings(self.judge, [None, *rated.values()])
        if ratings:
            rows = [{"step": step, "rating": rating} for step, rating in zip(rated, ratings[1:], strict=True)]
            write_text(self._path, json.dumps(rows, indent=1) + "\n")
        else:
            self._path.unlink(missing_ok=True)

    def state_dict(self) -> PastWeightsState:
        kept = {str(step): weights for step, weights in self._kept.items()}
        return {"kept": kept, "interval": self._interval, "opponent": self.opponent.arrays()}

    def _ratings(self, judge: Judge, players: list[StateDict | None]) -> list[float] | None:
        """Each pair gets an equal share of the moves and of the time that are left."""
        context = self.context
        pairs = pairings(len(players))
        episodes = context.config.eval.extra_share * max(context.agent.counters.episodes, 1)
        deals = range(min(int(episodes / len(pairs) / judge.games_a_deal), MOST_DEALS_FOR_POINTS))
        if not deals:
            return None
        points = np.zeros((len(players), len(players)))
        for done, (one, other) in enumerate(pairs):
            seconds = context.limits.seconds_to_close() / (len(pairs) - done)
            scores = judge.duel(players[one], players[other], deals, seconds, MOST_DEALS).scores
            points[one, other] = 2 * sum(scores)
            points[other, one] = 2 * len(scores) - points[one, other]
        return elo_ratings(points.clip(0))
