"""Fits a network's input scaling and the scale of rewards to the steps that a live run stores."""

import math

import numpy as np

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.networks.standardizer import LARGEST_FLOAT32
from rlrun.records import Array, Counters, StateDict
from rlrun.replay.buffer import Replay
from rlrun.training.reward_sizes import LARGEST_SCALED_REWARD, RewardSizes

STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS = 1000, 50
REFIT_FACTOR = 4  # Rewards must outgrow their scale this many times over before it changes.
CLOSE_GAP = 10  # in typical rewards
_OTHER_UNITS = 10  # the factor by which rewards must differ from those of inherited weights to get a new unit
_MOST_REWARDS_IN_UNIT = 300
_FEWEST_STEPS = 100  # that tell whether the inputs of inherited weights have changed
_LONGEST_HORIZON = 1000


class Scaling:
    """Fits are due at step counts, so neither a resume nor the length of rollouts changes them.

    Weights from `train.init_from` keep their scaling through the warm-up, whose steps then show what has changed.
    """

    def __init__(self, config: Config, learner: Learner, replay: Replay, counters: Counters) -> None:
        self._config, self._learner, self._replay, self._counters = config, learner, replay, counters
        self._networks = (learner.network, learner.target_network)
        self._follows_inputs = config.network.standardize == "auto"
        self._follows_rewards = config.algorithm.reward_scale == "auto"
        self._inherits_inputs = bool(config.train.init_from and config.network.standardize)
        self._inherits_unit = bool(config.train.init_from)
        has_work = self._follows_inputs or self._follows_rewards or self._inherits_inputs
        self.next_step = config.algorithm.train_freq if has_work else math.inf
        self._starts_fitted = self._has_unit = bool(config.train.init_from or config.data)
        self._written = np.zeros_like(replay.ring.written)

    def begin(self) -> None:
        if (factor := self._config.algorithm.reward_scale) != "auto":
            self._set_unit(1 / factor)
        self._share()

    def fit_before_first_update(self) -> None:
        """Logged episodes have given a scaling already."""
        config, stored = self._config, self._replay.stored_steps()
        if config.network.standardize is True and not self._starts_fitted:
            self._learner.network.fit_scaling(stored)
        self._adapt_inherited_inputs()
        if self._follows_rewards:
            self._fit_rewards(stored.slots)
            if config.network.initial_q and not self._has_unit:
                self._set_unit(abs(config.network.initial_q))
        self._share()

    def fit_new_steps(self) -> None:
        """Takes in the steps since the last call. The calls come at doubling step counts at first, and then evenly."""
        slots = self._replay.slots_since(self._written)
        self._written[:] = self._replay.ring.written
        self._fit_inputs(slots)
        if self._follows_rewards and self._learner.updates:
            self._fit_rewards(slots)
        self._share()
        steps, every = self._counters.steps, self._config.algorithm.train_freq
        gap = min(steps, max(STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS * self._replay.lanes))
        self.next_step = -(-(steps + gap) // every) * every  # Every rollout ends at such a step.

    def state_dict(self) -> StateDict:
        return {
            "next_step": None if math.isinf(self.next_step) else self.next_step,
            "written": self._written,
            "has_unit": self._has_unit,
            "inherits_inputs": self._inherits_inputs,
            "inherits_unit": self._inherits_unit,
        }

    def load_state_dict(self, state: StateDict | None) -> None:
        """Follows the loading of the learner and of the replay, which is empty if the checkpoint held none."""
        if state:
            self.next_step = math.inf if state["next_step"] is None else state["next_step"]
            self._written[:] = np.minimum(state["written"], self._replay.ring.written)
        self._has_unit = state["has_unit"] if state else True
        self._inherits_inputs = bool(state and state["inherits_inputs"])
        self._inherits_unit = bool(state and state["inherits_unit"])
        self._share()

    def _fit_inputs(self, slots: Array) -> None:
        if self._inherits_inputs:
            self._adapt_inherited_inputs()
        elif self._follows_inputs:
            self._learner.network.fit_scaling(self._replay.stored_steps(slots), self._replay.stored_steps())

    def _adapt_inherited_inputs(self) -> None:
        if self._inherits_inputs and self._counters.steps >= max(self._config.algorithm.learning_starts, _FEWEST_STEPS):
            self._learner.network.adapt_scaling(self._replay.stored_steps())
            self._inherits_inputs = False

    def _fit_rewards(self, slots: Array) -> None:
        network = self._learner.network
        if not (sizes := RewardSizes.of(self._replay.ring.reward[slots])).largest:
            return
        if self._inherits_unit and self._are_in_other_units(sizes):
            for each in self._networks:
                each.replace_value_unit(self._unit_for(sizes, largest_before=0))
        self._inherits_unit = False
        typical, largest = network.reward_sizes.tolist()
        if (unit := self._unit_for(sizes, largest)) > REFIT_FACTOR * float(network.value_unit) * self._has_unit:
            self._set_unit(unit)
        # A policy that has learned to rest earns tiny rewards, which say nothing of the task.
        sizes = sizes._replace(typical=max(typical, sizes.typical))
        network.reward_sizes[0] = sizes.typical
        network.reward_sizes[1] = max(largest, sizes.largest)
        if sizes.are_swamped():
            network.close_gap.fill_(CLOSE_GAP * sizes.typical)

    def _are_in_other_units(self, sizes: RewardSizes) -> bool:
        """Of weights that know no sizes, the unit bounds them. Larger rewards then get a unit as late ones do."""
        typical, largest = self._learner.network.reward_sizes.tolist()
        if not largest:
            return sizes.largest < float(self._learner.network.value_unit) / _MOST_REWARDS_IN_UNIT
        are_smaller = _OTHER_UNITS * sizes.typical < typical and _OTHER_UNITS * sizes.largest < largest
        return bool(are_smaller or (sizes.typical > _OTHER_UNITS * typical and sizes.largest > _OTHER_UNITS * largest))

    def _unit_for(self, sizes: RewardSizes, largest_before: float) -> float:
        config, counters = self._config, self._counters
        # Episodes grow longer as a policy learns to survive.
        longest = min(4 * counters.steps / max(counters.episodes, 1), _LONGEST_HORIZON)
        typical = sizes.typical_return(horizon=1 / max(1 - config.algorithm.gamma, 1 / longest))
        return max(typical, sizes.least_unit(largest_before), abs(config.network.initial_q) / LARGEST_SCALED_REWARD)

    def _set_unit(self, unit: float) -> None:
        """Values that were learned under an earlier unit keep their meaning."""
        for network in self._networks:
            network.set_value_unit(unit, keeps_values=self._has_unit)
        self._has_unit = True

    def _share(self) -> None:
        """Rewards count as 0 until they have a unit, so that the first one is never learned at its raw size.

        Where penalties swamp the other rewards, targets take one step: a longer one would hold the penalties of later
        random actions.
        """
        network, sampling = self._learner.network, self._replay.sampling
        sampling.reward_factor[()] = self._has_unit / float(network.value_unit)
        is_swamped = self._follows_rewards and float(network.close_gap) < LARGEST_FLOAT32
        sampling.n_step[()] = 1 if is_swamped else self._config.algorithm.resolved_n_step
        self._learner.target_network.copy_scaling(network)
