"""PQN's replay (Gallici et al., 2025): each round of updates passes over the steps since the last round, shuffled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.kernels.compiled import Step, inlined, kernel, random_bits, random_unit
from rlrun.records import Array, Batch, Rollout, SequenceBatch, StateDict
from rlrun.replay import sampling, sequences
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.returns import Steps, step_discount, truncates_a_member
from rlrun.replay.ring import moved
from rlrun.replay.visits import bonus_at
from rlrun.spaces.inputs import InputLayout


class RolloutReplay(LiveReplay):
    """Lists what a round learns from at its first update, and shuffles that list for each epoch."""

    def __init__(self, config: Config, example: Rollout, layout: InputLayout) -> None:
        assert config.algorithm.epochs
        lanes = example.reward.shape[1]
        self.updates_a_round = config.updates_a_round
        self._updates_an_epoch = config.updates_a_round // config.algorithm.epochs
        self._longest = config.replay.rollout_slots
        self._bounds = np.zeros((2, lanes), np.int64)  # `ring.written` at the rollout's start, and at its end
        self._listed, self._shuffled = np.zeros((2, lanes * self._longest), np.int64)
        self._count = np.array(0)  # of what is listed
        super().__init__(config, example, layout)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"bounds": self._bounds}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict({name: saved for name, saved in state.items() if name != "bounds"})
        self._bounds[:] = state["bounds"]

    def sample_states(self, number: int, out: Batch | SequenceBatch) -> Any:
        """Draws from the whole ring, since `sample` serves only the updates of a round."""
        slots, update = out.frame_indices[:, -1], np.array(number)
        choose = sampling.choice_step(self.ring, self.sampling, self.ring.starts, slots, None, update, np.array(1.0))
        for step in (choose, *sampling.observation_steps(self.ring, self.sampling, out, "")):
            step.bound()()
        return out

    def _bounds_step(self) -> Step:
        return Step(_move_bounds, (self._bounds, self.ring.written, self.ring.starts, self._longest))

    def _choice_step(self, chosen: Array, update: Array) -> Step:
        lists = (self._listed, self._shuffled, self._count)
        return Step(_choose_in_turn, (chosen, *lists, self._updates_an_epoch, self.sampling.key, update))


class RolloutTransitions(RolloutReplay):
    """A batch's `reward` is the whole λ-return, which is computed once for each round.

    For that the learner runs `opening_steps`. It then values the states of `next_state_steps` for each index below
    `batches`, and passes them to `keeping_step`. `return_step` comes last.
    """

    def __init__(self, config: Config, example: Rollout, layout: InputLayout) -> None:
        self.batches = np.array(0)
        self._trace = float(config.algorithm.td_lambda or 0)
        super().__init__(config, example, layout)

    @cached_property
    def _returns(self) -> Array:
        return np.zeros_like(self.ring.reward)

    def opening_steps(self) -> list[Step]:
        counts = (self._count[None], self.batches[None], len(self.sampling.scratch))
        listing = Step(_list_transitions, (self._listed, *counts, self._bounds, self.ring.starts))
        return [*self._counting_steps(), self._bounds_step(), listing]

    def next_state_steps(self, batch: Batch, index: Array) -> list[Step]:
        slots = (batch.slot, batch.next_frame_indices[:, -1], self._listed, self._count)
        choose = Step(_choose_in_order, (*slots, index, self.lanes, len(self.ring.starts)))
        return [choose, *sampling.next_state_steps(self.ring, self.sampling, batch)]

    def keeping_step(self, batch: Batch, next_value: Array) -> Step:
        """`next_value` is shaped like the batch's `reward`."""
        return Step(_keep_values, (self._returns, batch.slot, next_value))

    def return_step(self) -> Step:
        factors = (float(self.sampling.gamma), self._trace, self.sampling.reward_factor)
        stored = Steps.of(self.ring, self.visits)
        return Step(_sum_returns, (self._returns, self._listed, self._count, stored, *factors))

    def return_filler(self, batch: Batch, value_next_states: Callable[[], Array]) -> Callable[[], None]:
        """Gives a function that runs those steps from Python. `value_next_states` reads `batch`."""
        index = np.array(0)
        next_value = np.zeros_like(batch.reward)
        opening = [step.bound() for step in self.opening_steps()]
        drawing = [step.bound() for step in self.next_state_steps(batch, index)]
        keep, sum_returns = self.keeping_step(batch, next_value).bound(), self.return_step().bound()

        def fill() -> None:
            for step in opening:
                step()
            for index[()] in range(int(self.batches)):
                for step in drawing:
                    step()
                next_value[:] = value_next_states().reshape(next_value.shape)
                keep()
            sum_returns()

        return fill

    def draw_steps(self, batch: Any, update: Array, beta: Array, packs: bool = False) -> list[Step]:
        filled = (batch.frame_indices[:, -1], batch.action, batch.reward)
        return [
            self._choice_step(batch.slot, update),
            Step(_fill_returns, (*filled, batch.slot, self.ring.action, self._returns)),
            *sampling.observation_steps(self.ring, self.sampling, batch, ""),
        ]


class RolloutSequences(RolloutReplay):
    """With memory, a sequence is all of a lane's rollout, and may span episodes. Each update computes its returns.

    An episode's final observation has a row, at which no agent is alive. So the carry is cleared after it.
    """

    def __init__(self, config: Config, example: Rollout, layout: InputLayout) -> None:
        super().__init__(config, example, layout)
        self._count[()] = self.lanes
        self._listed[: self.lanes] = range(self.lanes)

    def empty_batch(self, with_observations: bool = True) -> SequenceBatch:
        batch: SequenceBatch = super().empty_batch(with_observations)
        return batch._replace(alive=np.ones(batch.obs.shape[:2], bool))

    def draw_steps(self, batch: Any, update: Array, beta: Array, packs: bool = False) -> list[Step]:
        assert self.sequences
        ring = self.ring
        chosen, lengths = np.zeros((2, len(batch.slot)), np.int64)
        sequence_of_row = np.zeros_like(batch.next_row)
        return [
            *self._counting_steps(),
            self._bounds_step(),
            self._choice_step(chosen, update),
            Step(_sort_lanes, (batch.slot, lengths, chosen, self._bounds, len(ring.starts))),
            *sequences.filling_steps(ring, self.sampling, self.sequences, batch, lengths, sequence_of_row, packs),
            Step(_mark_acting, (batch.alive, batch.frame_indices[:, -1], ring.starts, ring.alive is None)),
        ]


@kernel
def _move_bounds(bounds: Array, written: Array, starts: Array, longest: int) -> None:
    """Takes the slots that were written since the last rollout, if there is a transition among them."""
    lanes = len(written)
    has_steps = False
    for lane in range(lanes):
        for position in range(max(bounds[1, lane], written[lane] - longest), written[lane]):
            has_steps |= starts[(position * lanes + lane) % len(starts)]
    for lane in range(lanes if has_steps else 0):
        bounds[0, lane] = max(bounds[1, lane], written[lane] - longest)
        bounds[1, lane] = written[lane]


@kernel
def _list_transitions(slots: Array, count: Array, batches: Array, rows: int, bounds: Array, starts: Array) -> None:
    """Lists each lane's transitions in the order in which they happened."""
    lanes = bounds.shape[1]
    count[0] = 0
    for lane in range(lanes):
        slot = (bounds[0, lane] * lanes + lane) % len(starts)
        for _ in range(bounds[1, lane] - bounds[0, lane]):
            slots[count[0]] = slot
            count[0] += starts[slot]
            slot = moved(slot, lanes, len(starts))
    batches[0] = (count[0] + rows - 1) // rows


@kernel
def _choose_in_order(
    slots: Array, next_slots: Array, listed: Array, count: int, index: int, lanes: int, size: int
) -> None:
    for row in range(len(slots)):
        slots[row] = listed[min(index * len(slots) + row, count - 1)]
        next_slots[row] = moved(slots[row], lanes, size)


@kernel
def _keep_values(returns: Array, slots: Array, next_value: Array) -> None:
    for row in range(len(slots)):
        for group in range(returns.shape[1]):
            returns[slots[row], group] = next_value[row, group]


@kernel
def _sum_returns(
    returns: Array, slots: Array, count: int, steps: Steps, gamma: float, trace: float, reward_factor: float
) -> None:
    """Replaces each V' by G = r + gamma ((1 - λ) V' + λ G'). Where the rollout or the agent's episode ends, G' = V'."""
    for index in range(count - 1, -1, -1):
        slot = slots[index]
        next_slot = moved(slot, steps.lanes, len(steps.starts))
        goes_on = steps.starts[next_slot] and not truncates_a_member(steps, slot)
        for group in range(returns.shape[1]):
            value = returns[slot, group]
            if goes_on and (not len(steps.alive) or steps.alive[next_slot, group]):
                value += trace * (returns[next_slot, group] - value)
            discount = step_discount(steps, slot, next_slot, group, gamma)
            reward = steps.reward[slot, group] * reward_factor + bonus_at(steps.visits, next_slot)
            returns[slot, group] = reward + discount * value


@inlined
def _shuffle(shuffled: Array, listed: Array, count: int, stream: Any) -> None:
    """The shuffle of Fisher and Yates, into another array."""
    for index in range(count):
        other = int(random_unit(stream, index) * (index + 1))
        shuffled[index] = shuffled[other]
        shuffled[other] = listed[index]


@kernel
def _choose_in_turn(
    chosen: Array, listed: Array, shuffled: Array, count: int, updates_an_epoch: int, key: int, update: int
) -> None:
    """An epoch's last batch is filled up from its first."""
    turn = update % updates_an_epoch
    if not turn:
        _shuffle(shuffled, listed, count, random_bits(key, update))
    at = turn * len(chosen) % count
    for row in range(len(chosen)):
        chosen[row] = shuffled[at]
        at = at + 1 if at + 1 < count else 0


@kernel
def _fill_returns(newest: Array, action: Array, reward: Array, slots: Array, actions: Array, returns: Array) -> None:
    for row in range(len(slots)):
        newest[row] = slot = slots[row]
        for column in range(action.shape[1]):
            action[row, column] = actions[slot, column]
        for group in range(reward.shape[1]):
            reward[row, group] = returns[slot, group]


@kernel
def _sort_lanes(slots: Array, lengths: Array, lanes: Array, bounds: Array, size: int) -> None:
    """Gives the first slot and the length of each lane's rollout, the longest first."""
    for drawn in range(len(lanes)):
        lane = lanes[drawn]
        length = bounds[1, lane] - bounds[0, lane]
        at = drawn
        while at and lengths[at - 1] < length:
            slots[at] = slots[at - 1]
            lengths[at] = lengths[at - 1]
            at -= 1
        slots[at] = (bounds[0, lane] * bounds.shape[1] + lane) % size
        lengths[at] = length


@kernel
def _mark_acting(alive: Array, slot_of_row: Array, starts: Array, is_alone: bool) -> None:
    for row in range(len(alive)):
        for agent in range(alive.shape[1]):
            alive[row, agent] = starts[slot_of_row[row]] and (is_alone or alive[row, agent])
