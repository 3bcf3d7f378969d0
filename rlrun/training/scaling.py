"""Fits a network's input scaling and its unit of value to the experience: logged episodes, stored steps, or both."""

import math

import numpy as np

from rlrun.config.schema import Config
from rlrun.learners.learner import Learner
from rlrun.networks.standardizer import LARGEST_FLOAT32
from rlrun.records import Array, Counters
from rlrun.records.state import ScalingState
from rlrun.replay.buffer import STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS
from rlrun.training.novelty import Novelty
from rlrun.training.reward_sizes import LARGEST_SCALED_REWARD, RewardSizes
from rlrun.training.sources.dataset import DatasetSource
from rlrun.training.sources.source import Source

REFIT_FACTOR = 4  # The unit changes only once the rewards call for one this many times as large.
CLOSE_GAP = 10  # in typical rewards
# Inherited weights get a new unit if the live rewards, or the logged returns, differ from theirs by this factor.
_OTHER_REWARDS, _OTHER_RETURNS = 10, 50
_MOST_REWARDS_IN_UNIT = 300
_FEWEST_STEPS = 100  # needed to tell whether the inputs of inherited weights have changed
_LONGEST_HORIZON = 1000
_LISTS_AT_ONCE = 64  # A list may hold 100,000 ids.


class Scaling:
    """The first fit is to `logs`, if there are any. A run that plays then keeps fitting to the steps that it stores.

    Those fits are due at step counts, so neither a resume nor the length of rollouts changes them. Weights from
    `train.init_from` keep their scaling until the first update, when the experience shows what has changed.
    """

    def __init__(
        self, config: Config, learner: Learner, source: Source, logs: DatasetSource | None, counters: Counters
    ) -> None:
        self._config = config
        self._learner = learner
        self._networks = (learner.network, learner.target_network)
        self._source = source
        self._replay = source.replay
        self._logs = logs
        self._counters = counters
        self._plays = source is not logs
        self._follows_inputs = config.network.standardize == "auto"
        self._follows_rewards = self._plays and config.algorithm.reward_scale == "auto"
        self._inherits_inputs = bool(config.train.init_from and config.network.standardize)
        self._inherits_unit = bool(config.train.init_from)
        self._has_unit = bool(config.train.init_from or config.algorithm.imitation)
        self._written = np.zeros_like(self._replay.ring.written)
        has_work = self._follows_inputs or self._follows_rewards or self._inherits_inputs or source.spec.finds_id_bits
        has_work |= learner.network.kind.has_range or bool(config.algorithm.novelty)
        observation = source.spec.observation
        self._novelty = Novelty(config, self._replay, observation, counters) if config.algorithm.novelty else None
        self.next_step = config.steps_a_round if self._plays and has_work else math.inf

    def begin(self) -> None:
        """Fits a new run's network. Imitation learns no values, so its outputs get no unit."""
        config, logs = self._config, self._logs
        if logs and config.network.standardize and not config.train.init_from:
            self._learner.network.fit_scaling(logs.training_steps())
        if logs and self._source.spec.finds_id_bits:
            self._take_in_bits(logs.dataset.ids.view(np.int64))
        if config.algorithm.reward_scale != "auto" and not config.algorithm.imitation:
            self._set_unit(1 / config.algorithm.reward_scale)
        elif logs and not self._has_unit:
            self._set_unit(logs.return_size())
        if logs and self._plays:  # Pretraining comes before any other fit.
            self._cover_rewards(logs.shaped, logs.dataset.terminal)
        self._apply()

    def fit_before_first_update(self) -> None:
        if self._plays:
            self._fit_to_warm_up()
        elif self._logs and self._config.train.init_from:
            self._adapt_to_logs(self._logs)
        if self._logs:
            self._cover_rewards(self._logs.shaped, self._logs.dataset.terminal)
        self._apply()

    def fit_new_steps(self) -> None:
        """Fits to the steps since the last call. The calls come at doubling step counts at first, and then evenly."""
        slots = self._replay.slots_since(self._written)
        self._written[:] = self._replay.ring.written
        self._fit_inputs(slots)
        if self._novelty:
            self._novelty.follow(slots)
        if self._follows_rewards and self._learner.updates:
            self._fit_rewards(slots)
        if self._learner.updates:
            self._cover_steps(slots)
        self._apply()
        steps, every = self._counters.steps, self._config.steps_a_round
        gap = min(steps, max(STEPS_BETWEEN_FITS, TIME_STEPS_BETWEEN_FITS * self._replay.lanes))
        if self._config.replay.rollout_steps and self._follows_rewards and not self._has_unit:
            gap = 1  # PQN learns from a step only in its own round, so a first reward needs its unit at once.
        self.next_step = -(-(steps + gap) // every) * every  # Every rollout ends at such a step.

    def state_dict(self) -> ScalingState | None:
        """Logged episodes are fitted once, so an offline run has nothing to save."""
        if not self._plays:
            return None
        state: ScalingState = {
            "next_step": None if math.isinf(self.next_step) else self.next_step,
            "written": self._written,
            "has_unit": self._has_unit,
            "inherits_inputs": self._inherits_inputs,
            "inherits_unit": self._inherits_unit,
        }
        if self._novelty:
            state["novelty"] = self._novelty.state
        return state

    def load_state_dict(self, state: ScalingState | None) -> None:
        """Call it after loading the learner and the replay. The replay is empty if the checkpoint held none."""
        if state:
            self.next_step = math.inf if state["next_step"] is None else state["next_step"]
            self._written[:] = np.minimum(state["written"], self._replay.ring.written)
        if state and self._novelty:
            self._novelty.state = state["novelty"]
        self._has_unit = state["has_unit"] if state else True
        self._inherits_inputs = bool(state and state["inherits_inputs"])
        self._inherits_unit = bool(state and state["inherits_unit"])
        self._apply()

    def _fit_to_warm_up(self) -> None:
        config = self._config
        stored = self._replay.stored_steps()
        if config.network.standardize is True and not (config.train.init_from or self._logs):
            self._learner.network.fit_scaling(stored)
        if self._source.spec.observation.has_screen and not config.train.init_from:
            for network in self._networks:
                network.fit_screens(stored)
        self._adapt_inherited_inputs()
        if self._follows_rewards:
            self._fit_rewards(stored.slots)
            if config.network.initial_q and not self._has_unit:
                self._set_unit(abs(config.network.initial_q))
        self._cover_steps(stored.slots)

    def _adapt_to_logs(self, logs: DatasetSource) -> None:
        """Refits inherited weights where the logged inputs or rewards are in other units than theirs."""
        algorithm, network = self._config.algorithm, self._learner.network
        if self._config.network.standardize:
            network.adapt_scaling(logs.training_steps())
        if algorithm.reward_scale == "auto" and not algorithm.imitation and logs.returns.any():
            unit = logs.return_size()
            if not 1 / _OTHER_RETURNS < unit / float(network.value_unit) < _OTHER_RETURNS:
                self._replace_unit(unit)

    def _fit_inputs(self, slots: Array) -> None:
        if self._inherits_inputs:
            self._adapt_inherited_inputs()
        elif self._follows_inputs:
            self._learner.network.fit_scaling(self._replay.stored_steps(slots), self._replay.stored_steps())
        if self._source.spec.finds_id_bits and len(slots):
            self._fit_ids(slots)

    def _fit_ids(self, slots: Array) -> None:
        """Makes the networks read the id bits and the columns that have begun to vary."""
        pieces = np.array_split(slots, -(-len(slots) // _LISTS_AT_ONCE))
        lists = (self._replay.joined_lists(piece)[0] for piece in pieces)
        # These two numbers differ in just the bits that vary among the ids.
        self._take_in_bits(np.ravel([(np.bitwise_or.reduce(ids), np.bitwise_and.reduce(ids)) for ids in lists]))
        if self._config.network.standardize is True:
            for network in self._networks:
                network.q_networks[0].torso.take_in_columns(self._replay.ring.obs[slots, 0])

    def _take_in_bits(self, ids: Array) -> None:
        keeps_values = bool(self._learner.updates or self._config.train.init_from)
        for network in self._networks:
            network.q_networks[0].head.take_in_bits(ids, keeps_values)

    def _adapt_inherited_inputs(self) -> None:
        if self._inherits_inputs and self._counters.steps >= max(self._config.learning_starts, _FEWEST_STEPS):
            self._learner.network.adapt_scaling(self._replay.stored_steps())
            self._inherits_inputs = False

    def _fit_rewards(self, slots: Array) -> None:
        network = self._learner.network
        sizes = RewardSizes.of(self._replay.learned_rewards(slots)[0])
        if not sizes.largest or (self._novelty and self._novelty.is_searching):
            return
        if self._inherits_unit and self._are_in_other_units(sizes):
            self._replace_unit(self._unit_for(sizes, largest_before=0))
        self._inherits_unit = False
        typical, largest = network.reward_sizes.tolist()
        unit = self._unit_for(sizes, largest)
        if not self._has_unit or unit > REFIT_FACTOR * float(network.value_unit):
            self._set_unit(unit)
        # The typical size never shrinks: a policy that has learned to rest earns tiny rewards.
        sizes = sizes._replace(typical=max(typical, sizes.typical))
        network.reward_sizes[0] = sizes.typical
        network.reward_sizes[1] = max(largest, sizes.largest)
        # A continuous action earns a penalty, such as a fall, over many steps, and n-step returns trace it back.
        if sizes.are_swamped() and not network.task.action.bins:
            network.close_gap.fill_(CLOSE_GAP * sizes.typical)

    def _cover_steps(self, slots: Array) -> None:
        if self._learner.network.kind.has_range:
            self._cover_rewards(*self._replay.learned_rewards(slots))
            if self._novelty:
                visits, unit = self._replay.visits, float(self._learner.network.value_unit)
                self._cover_rewards(np.append(visits.weight, visits.untried_value) * unit, np.array([False, True]))

    def _cover_rewards(self, rewards: Array, terminal: Array) -> None:
        """Widens the range of a categorical head. It follows any change of the unit."""
        for network in self._networks:
            network.cover_rewards(self._config, rewards, terminal)

    def _are_in_other_units(self, sizes: RewardSizes) -> bool:
        """Compares with the sizes that inherited weights recorded, or with their unit if they recorded none."""
        typical, largest = self._learner.network.reward_sizes.tolist()
        if not largest:
            return sizes.largest < float(self._learner.network.value_unit) / _MOST_REWARDS_IN_UNIT
        are_smaller = _OTHER_REWARDS * sizes.typical < typical and _OTHER_REWARDS * sizes.largest < largest
        are_larger = sizes.typical > _OTHER_REWARDS * typical and sizes.largest > _OTHER_REWARDS * largest
        return bool(are_smaller or are_larger)

    def _unit_for(self, sizes: RewardSizes, largest_before: float) -> float:
        config, counters = self._config, self._counters
        # The horizon allows for four times the mean length, since episodes grow as a policy learns to survive.
        longest = min(4 * counters.steps / max(counters.episodes, 1), _LONGEST_HORIZON)
        typical = sizes.typical_return(horizon=1 / max(1 - config.algorithm.gamma, 1 / longest))
        if config.mixes_moves:  # The unit sets how freely they mix, so it is the spread of one player's return.
            own_moves = counters.steps / max(counters.episodes, 1) / len(self._source.spec.members)
            typical = sizes.rms * math.sqrt(min(own_moves, 1 / max(1 - config.algorithm.gamma, 1 / _LONGEST_HORIZON)))
        if self._novelty:  # The bonus is measured against a rare gain, and not against the costs on the way.
            typical = max(typical, sizes.largest_gain)
        return max(typical, sizes.least_unit(largest_before), abs(config.network.initial_q) / LARGEST_SCALED_REWARD)

    def _set_unit(self, unit: float) -> None:
        """Changes the unit. Values that were learned under an earlier one stay the same."""
        for network in self._networks:
            network.set_value_unit(unit, keeps_values=self._has_unit)
        self._has_unit = True

    def _replace_unit(self, unit: float) -> None:
        """Changes the unit and keeps the weights, so all values grow or shrink with it."""
        for network in self._networks:
            network.replace_value_unit(unit)

    def _apply(self) -> None:
        """Passes the online network's scaling on to the replay and the target network.

        Rewards count as 0 until they have a unit, so that the first one is never learned at its raw size. Where
        penalties swamp the other rewards, targets take one step: longer ones would hold the penalties of later random
        actions.
        """
        network = self._learner.network
        self._source.scale_rewards(float(network.value_unit) if self._has_unit else math.inf)
        is_swamped = self._follows_rewards and float(network.close_gap) < LARGEST_FLOAT32
        self._replay.sampling.n_step[()] = 1 if is_swamped else self._config.algorithm.resolved_n_step
        if goals := self._replay.goals:
            network.q_networks[0].torso.scale_alike(goals.achieved, goals.desired)
        self._learner.target_network.copy_scaling(network)
