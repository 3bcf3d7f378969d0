"""Fits a network's input scaling and the scale of rewards to the steps that a live run stores."""

import math

import numpy as np

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.records import Array, Counters, StateDict
from rlrun.replay.buffer import Replay

STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS = 1000, 50
LARGEST_SCALED_REWARD = 10
REFIT_FACTOR = 4  # Rewards must outgrow their scale this many times over before it changes.
_LONGEST_HORIZON = 1000


def typical_return(rewards: Array, horizon: float) -> float:
    """Gives the size of a typical return, as if the rewards within `horizon` steps had random signs; 0 if none is paid.

    The median keeps a rare large reward from making all others vanish, and the bound keeps that one learnable.
    """
    if not len(sizes := np.abs(rewards[rewards != 0], dtype=np.float64)):
        return 0.0
    count = max(horizon * len(sizes) / rewards.size, 1)
    return max(float(np.median(sizes)) * math.sqrt(count), float(sizes.max()) / LARGEST_SCALED_REWARD)


class Scaling:
    """Fits are due at step counts, so neither a resume nor the length of rollouts changes them."""

    def __init__(self, config: Config, learner: Learner, replay: Replay, counters: Counters) -> None:
        self._config, self._learner, self._replay, self._counters = config, learner, replay, counters
        self._follows_inputs = config.network.standardize == "auto"
        self._follows_rewards = config.algorithm.reward_scale == "auto"
        self.next_step = config.algorithm.train_freq if self._follows_inputs or self._follows_rewards else math.inf
        self._starts_fitted = self._has_unit = bool(config.train.init_from or config.data)
        self._written = np.zeros_like(replay.ring.written)

    def begin(self) -> None:
        if (factor := self._config.algorithm.reward_scale) != "auto":
            self._set_unit(1 / factor)
        self._share()

    def fit_before_first_update(self) -> None:
        """Weights from `train.init_from` come with their own scaling, and logged episodes have given one already."""
        config = self._config
        if config.network.standardize is True and not self._starts_fitted:
            self._learner.network.fit_scaling(self._replay.stored_steps())
        fits_unit = self._follows_rewards and not self._starts_fitted
        if fits_unit and (unit := self._unit_for(self._replay.stored_steps().slots) or abs(config.network.initial_q)):
            self._set_unit(unit)
        self._share()

    def fit_new_steps(self) -> None:
        """Takes in the steps since the last call. The calls come at doubling step counts at first, and then evenly."""
        slots, network = self._replay.slots_since(self._written), self._learner.network
        self._written[:] = self._replay.ring.written
        self._fit_inputs(slots)
        unit = self._unit_for(slots) if self._follows_rewards and self._learner.updates else 0
        if unit > REFIT_FACTOR * float(network.value_unit) * self._has_unit:
            self._set_unit(unit)
        self._share()
        steps, every = self._counters.steps, self._config.algorithm.train_freq
        gap = min(steps, max(STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS * self._replay.lanes))
        self.next_step = -(-(steps + gap) // every) * every  # Every rollout ends at such a step.

    def state_dict(self) -> StateDict:
        due = None if math.isinf(self.next_step) else self.next_step
        return {"next_step": due, "written": self._written, "has_unit": self._has_unit}

    def load_state_dict(self, state: StateDict | None) -> None:
        """Follows the loading of the learner and of the replay, which is empty if the checkpoint held none."""
        if state:
            self.next_step = math.inf if state["next_step"] is None else state["next_step"]
            self._written[:] = np.minimum(state["written"], self._replay.ring.written)
        self._has_unit = state["has_unit"] if state else True
        self._share()

    def _fit_inputs(self, slots: Array) -> None:
        if self._follows_inputs:
            self._learner.network.fit_scaling(self._replay.stored_steps(slots))

    def _unit_for(self, slots: Array) -> float:
        config, counters = self._config, self._counters
        # Episodes grow longer as a policy learns to survive.
        longest = min(4 * counters.steps / max(counters.episodes, 1), _LONGEST_HORIZON)
        unit = typical_return(self._replay.ring.reward[slots], 1 / max(1 - config.algorithm.gamma, 1 / longest))
        return unit and max(unit, abs(config.network.initial_q) / LARGEST_SCALED_REWARD)

    def _set_unit(self, unit: float) -> None:
        """Values that were learned under an earlier unit keep their meaning."""
        for network in (self._learner.network, self._learner.target_network):
            network.set_value_unit(unit, keeps_values=self._has_unit)
        self._has_unit = True

    def _share(self) -> None:
        """Rewards count as 0 until they have a unit, so that the first one is never learned at its raw size."""
        network = self._learner.network
        self._replay.sampling.reward_factor[()] = self._has_unit / float(network.value_unit)
        self._learner.target_network.copy_scaling(network)
