"""Steers the bonus of `algorithm.novelty` through a run: its cells, its weight, and when the rewards begin to count."""

import numpy as np

from rlrun.config.schema import Config, Schedule, value_at
from rlrun.networks.outliers import evenly_sampled
from rlrun.records import Array, Counters
from rlrun.records.state import NoveltyState
from rlrun.replay.buffer import Replay
from rlrun.replay.cells import fit_cells
from rlrun.spaces.observations import ObservationSpec

FADING = Schedule(start=2.0, end=0.0, share=0.8)  # Values above 1 count as 1, so it falls from 40% of the run on.
AFTER_FIRST_PAY = 0.2  # times the weight
UNTRIED_VALUE = 10  # times the weight
_REMEMBERED_EPISODES = 20
_REFIT_GROWTH = 1.5  # of the steps
_EXHAUSTED_AFTER = 3  # times the steps at which the last new cell was found
_FIRST_FIND = 1000  # steps
_SAMPLE = 2000


class Novelty:
    """A run first searches: it learns from the bonus alone, so that no cost keeps it from going far.

    The search ends when an episode is paid, when it finds no more cells, or when the bonus has faded to half. The
    weight then falls with the share of the latest episodes that were paid.
    """

    def __init__(self, config: Config, replay: Replay, observation: ObservationSpec, counters: Counters) -> None:
        self._config = config
        self._replay = replay
        self._observation = observation
        self._counters = counters
        self._fading = config.train.with_length(FADING)
        self.state = NoveltyState(
            is_searching=True, paid_share=0.0, episodes=0, costs=[], next_fit=0, most_cells=0, found_at=0
        )

    @property
    def is_searching(self) -> bool:
        return self.state["is_searching"]

    def follow(self, slots: Array) -> None:
        """Takes the steps since the last call."""
        state, counters, visits = self.state, self._counters, self._replay.visits
        self._note_pay(slots)
        fading = min(value_at(self._fading, counters.steps, counters.episodes, counters.seconds), 1)
        need = AFTER_FIRST_PAY * (1 - state["paid_share"]) if state["paid_share"] else 1
        visits.weight[0] = float(self._config.algorithm.novelty) * fading * need
        if visits.weight[0] and counters.steps >= state["next_fit"]:
            self._fit_cells()
        if self.is_searching:
            state["is_searching"] = not (state["paid_share"] or fading < 0.5 or self._is_exhausted())
        visits.untried_value[0] = UNTRIED_VALUE * visits.weight[0] * self.is_searching

    def _note_pay(self, slots: Array) -> None:
        """A gain pays. Where every step that goes on has the same cost, so does ending the episode."""
        state, ring = self.state, self._replay.ring
        rewards, terminal = ring.reward[slots, 0], ring.terminal[slots, 0]
        state["costs"] = np.union1d(state["costs"], rewards[~terminal])[:2].tolist()
        is_constant = len(state["costs"]) == 1 and state["costs"][0] < 0
        paid = int(np.count_nonzero(terminal if is_constant else rewards > 0))
        if episodes := max(self._counters.episodes - state["episodes"], paid):
            kept = (1 - 1 / _REMEMBERED_EPISODES) ** episodes
            state["paid_share"] = kept * state["paid_share"] + (1 - kept) * paid / episodes
        state["episodes"] = self._counters.episodes

    def _fit_cells(self) -> None:
        replay, ring = self._replay, self._replay.ring
        if len(slots := evenly_sampled(np.flatnonzero(ring.starts), _SAMPLE)):
            rows = (ring.obs[at, 0] for at in (slots, (slots + replay.lanes) % len(ring.starts)))
            if fit_cells(replay.cells, self._observation, self._config.network.channels, *rows):
                replay.visits.forget()
                self.state["most_cells"] = 0
            self.state["next_fit"] = round(self._counters.steps * _REFIT_GROWTH)

    def _is_exhausted(self) -> bool:
        state, steps = self.state, self._counters.steps
        self._replay.count_visits()
        if (cells := int(np.count_nonzero(self._replay.visits.counts))) > state["most_cells"]:
            state["most_cells"] = cells
            state["found_at"] = steps
        return steps > _EXHAUSTED_AFTER * max(state["found_at"], _FIRST_FIND)
