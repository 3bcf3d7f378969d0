"""Steers the bonus of `algorithm.novelty` through a run: its cells, its weight, and when costs begin to count."""

import os

import numpy as np

from rlrun.config.schema import Config, Schedule, value_at
from rlrun.networks.outliers import evenly_sampled
from rlrun.records import Array, Counters
from rlrun.records.state import NoveltyState
from rlrun.replay.buffer import Replay
from rlrun.replay.cells import fit_cells
from rlrun.spaces.observations import ObservationSpec

FADING = Schedule(start=2.0, end=0.0, share=float(os.environ.get("FADE", 0.8)))  # Above 1 it counts as 1.
_REMEMBERED_EPISODES = 20
_REFIT_GROWTH = 1.5  # of the steps
_EXHAUSTED_AFTER = 3  # times the steps at which the last new cell was found
_SAMPLE = 2000


class Novelty:
    """The weight is lowered by the share of the latest episodes that were paid, and fades out before the run ends."""

    def __init__(self, config: Config, replay: Replay, observation: ObservationSpec, counters: Counters) -> None:
        self._config = config
        self._replay = replay
        self._observation = observation
        self._counters = counters
        self._fading = config.train.with_length(FADING)
        self.state = NoveltyState(paid_share=0.0, next_fit=0, most_cells=0, found_at=0, costs=[], hides_costs=True)

    def follow(self, slots: Array) -> None:
        """Takes the steps since the last call."""
        state, counters, replay = self.state, self._counters, self._replay
        ring = replay.ring
        rewards, terminal = ring.reward[slots, 0], ring.terminal[slots, 0]
        state["costs"] = np.union1d(state["costs"], rewards)[:2].tolist()
        # Where every step has one cost, ending the episode is what pays.
        is_constant = len(state["costs"]) == 1 and state["costs"][0] < 0
        paid = np.count_nonzero(terminal if is_constant else rewards > 0)
        next_slots = (slots + replay.lanes) % len(ring.starts)
        is_at_cursor = (
            next_slots
            == ((ring.written * replay.lanes + np.arange(replay.lanes)) % len(ring.starts))[slots % replay.lanes]
        )
        ends = np.count_nonzero(~ring.starts[next_slots] & ~is_at_cursor)
        if episodes := max(ends, paid):
            kept = (1 - 1 / _REMEMBERED_EPISODES) ** episodes
            state["paid_share"] = kept * state["paid_share"] + (1 - kept) * paid / episodes
        fading = min(value_at(self._fading, counters.steps, counters.episodes, counters.seconds), 1)
        replay.visits.weight[0] = float(self._config.algorithm.novelty) * fading * (1 - state["paid_share"])
        K = lambda k, d: float(os.environ.get(k, d))
        replay.visits.weight[0] *= K("AFTER", 0.2) if state["paid_share"] else 1
        if fading:
            self._count()
        is_exhausted = counters.steps > _EXHAUSTED_AFTER * max(state["found_at"], 1000)
        state["hides_costs"] &= not (paid or is_exhausted or fading < 0.5)
        replay.visits.untried_value[0] = float(os.environ.get("UN", 10)) * replay.visits.weight[0] * state["hides_costs"]

    def _count(self) -> None:
        state, replay, steps = self.state, self._replay, self._counters.steps
        ring = replay.ring
        if steps >= state["next_fit"] and len(slots := evenly_sampled(np.flatnonzero(ring.starts), _SAMPLE)):
            rows = (ring.obs[at, 0] for at in (slots, (slots + replay.lanes) % len(ring.starts)))
            if fit_cells(replay.cells, self._observation, self._config.network.channels, *rows):
                replay.visits.forget()
                state["most_cells"] = 0
            state["next_fit"] = round(steps * _REFIT_GROWTH)
        replay.count_visits()
        if state["hides_costs"] and (cells := int(np.count_nonzero(replay.visits.counts))) > state["most_cells"]:
            state["most_cells"] = cells
            state["found_at"] = steps
