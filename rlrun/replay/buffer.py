"""The Replay seam: `add(rollout)`, `sample(update) -> Batch` and `update_priorities(keys, errors)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.kernels.compiled import Step, bind, step_of
from rlrun.records import Array, Batch, DiskArray, Rollout, SequenceBatch, StateDict, StoredSteps
from rlrun.replay import ring, sampling, sequences
from rlrun.replay.sequences import Sequences
from rlrun.replay.sum_tree import empty_tree, load_tree_state, tree_state
from rlrun.replay.visits import NO_VISITS, Cells, Visits, counting_step, optimism_step
from rlrun.seeds import derive_key
from rlrun.spaces.goals import Goals
from rlrun.spaces.id_lists import SIZE, IdLists
from rlrun.spaces.inputs import InputLayout, blank_for

# The scaling is fitted to a live ring's new steps after whichever of these is longer.
STEPS_BETWEEN_FITS = 1000
TIME_STEPS_BETWEEN_FITS = 50
_OBSERVED = ("obs", "legal", "alive", "global_state")
_NO_CARRIES = np.zeros((0, 0, 0, 0), np.float32)


class Replay(ABC):
    """Samples batches from a ring: a `Batch`, or a `SequenceBatch` if it has `sequences`. A subclass fills the ring."""

    is_empty = False
    """Is set while a game has had moves but no transition. Other tasks have one after their first step."""
    has_lists = False
    """Whether each slot has a list of legal ids. A stored action is then a position in that list."""

    plain_actions = 0
    """The number of actions, where they are one fixed set."""
    goals: Goals | None = None
    """Is set where batches get other goals than were stored. `sample` then does more than `draw_steps`."""

    def __init__(self, config: Config, slots: ring.Ring, layout: InputLayout) -> None:
        self.ring = slots
        self.lanes = len(slots.written)
        self.sequences = Sequences.empty(config, slots)
        has_bonus = bool(config.algorithm.novelty)
        self.visits = Visits.empty(len(slots.starts), self.lanes) if has_bonus else NO_VISITS
        self.cells = Cells.empty(slots.obs.shape[2] * has_bonus)
        self.sampling = sampling.Sampling(
            gamma=config.algorithm.gamma,
            n_step=np.array(config.algorithm.resolved_n_step),
            alpha=config.replay.alpha,
            key=derive_key(config.seed, "replay"),
            blank=blank_for(slots.obs.dtype),
            layout=layout,
            scratch=np.zeros(config.draws),
            reward_factor=np.array(1.0),
            visits=self.visits,
        )
        example = self.empty_batch()
        self._update = np.array(0)
        self._beta = np.array(1.0)
        self._draw_into(example)
        if slots.priorities is not None:
            errors = self.empty_errors()
            step = sampling.reprioritize_step(slots, self.sampling, example.slot, errors)
            self._reprioritize = bind(step.kernel, *step.arguments[:-2], then=step.arguments[-2:])

    def empty_batch(self, with_observations: bool = True) -> Any:
        """Without observations, `obs` holds only the flags, and the caller gathers the frames by `frame_indices`."""
        slots = self.ring
        layout = self.sampling.layout
        draws = len(self.sampling.scratch)
        rows = draws * (self.sequences.steps if self.sequences else 1)
        _, agents, width = slots.obs.shape
        per_reward = (rows, slots.reward.shape[1])
        row_width = layout.row_width(width if with_observations else 0)

        def observed(prefix: str) -> dict[str, Any]:
            return {
                f"{prefix}frame_indices": np.zeros((rows, layout.stack), np.int64),
                f"{prefix}obs": np.zeros((rows, agents, row_width), slots.obs.dtype),
                **{prefix + name: _rows_like(getattr(slots, name), rows) for name in _OBSERVED[1:]},
            }

        shared: dict[str, Any] = observed("") | {
            "slot": np.zeros(draws, np.int64),
            "action": np.zeros((rows, slots.action.shape[1]), np.int64),
            "reward": np.zeros(per_reward, np.float32),
            "discount": np.zeros(per_reward, np.float32),
            "weight": None if slots.priorities is None else np.ones(per_reward, np.float32),
        }
        if not self.sequences:
            return Batch(**shared, **observed("next_"))
        return SequenceBatch(
            **shared,
            carry=_rows_like(self.sequences.carries, draws) if self.sequences.carries.size else None,
            burn_in=np.zeros(draws, np.int64),
            offsets=np.zeros(self.sequences.steps + 1, np.int64),
            next_row=np.zeros(rows, np.int64),
            is_valued=_rows_like(slots.truncated, rows),
            trace=np.zeros(per_reward, np.float32),
            is_learned=np.zeros(per_reward, bool),
        )

    def empty_errors(self) -> Array:
        """Gives what `update_priorities` takes: an error for each reward of a transition, or one for each sequence."""
        return np.zeros((len(self.sampling.scratch), 1 if self.sequences else self.ring.reward.shape[1]), np.float32)

    def draw_steps(self, batch: Any, update: Array, beta: Array, packs: bool = False) -> list[Step]:
        """Gives the steps that fill `batch`, with sequences padded or packed. `update` and `beta` are variables."""
        if self.sequences:
            drawing = sequences.draw_steps(self.ring, self.sampling, self.sequences, batch, update, beta, packs)
        else:
            drawing = sampling.draw_steps(self.ring, self.sampling, batch, update, beta)
            if self.visits.cell.size and self.plain_actions:
                key = derive_key(self.sampling.key, "untried")
                drawing.append(optimism_step(self.ring, self.visits, batch, self.plain_actions, key, update))
        return [*self._counting_steps(), *drawing]

    def count_visits(self) -> None:
        """Brings `visits` up to date, as each draw does."""
        for step in self._counting_steps():
            step.bound()()

    def sample_states(self, number: int, out: Batch | SequenceBatch) -> Any:
        """Fills at least the batch's `obs` and `alive`, for a diagnosis. It changes nothing that is learned."""
        return self.sample(number, out=out)

    def sample(self, update: int, beta: float = 1.0, out: Batch | SequenceBatch | None = None) -> Any:
        """Draws the batch for the update of this number, into `out` if given. The ring must hold a transition."""
        if out is not self._out:
            self._draw_into(out or self.empty_batch())
        self._update[()] = update
        self._beta[()] = beta
        for step in self._draw:
            step()
        return self._out

    @abstractmethod
    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        """Gives these slots' lists of ids end to end, as int64, and their sizes."""

    def update_priorities(self, keys: Array, errors: Array) -> None:
        """`keys` are a batch's `slot`, and `errors` are shaped like `empty_errors()`."""
        if self.ring.priorities is not None:
            self._reprioritize(keys, errors.ravel())

    def still_holds(self, keys: Array, written: Array) -> Array:
        """Marks the keys whose transitions can still be sampled. They were drawn when `ring.written` was `written`."""
        position, lane = np.divmod(keys, self.lanes)
        ahead_of_cursor = (position - written[lane]) % (len(self.ring.starts) // self.lanes)
        return np.asarray(ahead_of_cursor >= (self.ring.written - written)[lane] + self.ring.lookback)

    def stored_steps(self, slots: Array | None = None) -> StoredSteps:
        """By default the steps are all that start a transition."""
        slots = np.flatnonzero(self.ring.starts) if slots is None else slots
        acted = np.ones((len(slots), 1), bool) if self.ring.alive is None else self.ring.alive[slots]
        return StoredSteps(self.ring.obs, self.ring.global_state, slots, acted)

    def learned_rewards(self, slots: Array) -> tuple[Array, Array]:
        """Gives the rewards that batches of these steps can hold, and whether each is terminal."""
        return self.ring.reward[slots], self.ring.terminal[slots]

    def slots_since(self, written: Array) -> Array:
        """Gives the slots that start a transition and were filled since `ring.written` was `written`."""
        new = self.ring.written - written
        starts = self.ring.starts
        back = np.arange(min(new.max(), len(starts) // self.lanes), 0, -1)[:, None]
        slots = (((self.ring.written - back) * self.lanes + np.arange(self.lanes)) % len(starts))[back <= new]
        return np.asarray(slots[starts[slots]])

    def used_slots(self) -> int:
        return min((int(self.ring.written.max()) + 1) * self.lanes, len(self.ring.starts))

    def state_dict(self) -> StateDict:
        tree = self.ring.priorities
        return {"priorities": None if tree is None else tree_state(tree, self.used_slots())}

    def load_state_dict(self, state: StateDict) -> None:
        if self.ring.priorities is not None:
            load_tree_state(self.ring.priorities, state["priorities"])

    def _counting_steps(self) -> list[Step]:
        return [counting_step(self.ring, self.visits, self.cells)] if self.visits.cell.size else []

    def _draw_into(self, batch: Batch | SequenceBatch) -> None:
        self._out = batch
        self._draw = [step.bound() for step in self.draw_steps(batch, self._update, self._beta)]


class LiveReplay(Replay):
    """Keeps the newest steps of the rollouts that it is given. They must be shaped like `example`, but for T.

    With memory, `add` also takes the actor's `carries`. Where actions are ids, `lists` holds the lists that the
    rollouts name.
    """

    def __init__(self, config: Config, example: Rollout, layout: InputLayout, lists: IdLists | None = None) -> None:
        _, lanes, agents = example.reward.shape
        # The last action, and whether a sequence begins its episode, are read from the previous slot.
        lookback = max(layout.stack, 2 if layout.last_action_width or config.algorithm.sequence_length else 1)
        reward_groups = agents if config.network.mixer == "none" else 1
        observed = {name: None if (rows := getattr(example, name)) is None else rows[0] for name in _OBSERVED}
        slots = _capacity(config, observed, lookback) // lanes * lanes
        empty = ring.Ring(
            **{name: _rows_like(row, slots) for name, row in observed.items()},
            action=np.zeros((slots, example.action.shape[2]), np.int32),
            reward=np.zeros((slots, reward_groups), np.float32),
            terminal=np.zeros((slots, reward_groups), bool),
            starts=np.zeros(slots, bool),
            written=np.zeros(lanes, np.int64),
            priorities=empty_tree(slots) if config.replay.prioritized else None,
            lookback=lookback,
            truncated=np.zeros((slots, agents), bool) if reward_groups < agents else None,
            player=None if example.player is None else np.zeros((slots, 1), np.int64),
        )
        super().__init__(config, empty, layout)
        self.lists = lists
        self.has_lists = lists is not None
        if lists:
            lists.keep(self.ring.legal)
        of_steps = self.ring._replace(priorities=None) if self.sequences else self.ring
        self._add_steps = bind(ring.add, of_steps, float(config.algorithm.gamma), then=(example,))
        self._begin_episode = bind(ring.begin_episode, of_steps, then=(example, int))
        self.add: Callable[..., None] = self._add_sequences if self.sequences else self._add_steps
        if self.sequences:
            self._mark_sequences = bind(sequences.add, self.ring, self.sequences, then=(example, _NO_CARRIES))

    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        assert self.lists and self.ring.legal is not None
        legal = self.ring.legal[slots, 0]
        return self.lists.joined(legal), legal[:, SIZE]

    def adding_steps(self, rollout: Rollout, carries: Array | None) -> list[Step]:
        """Gives `add` as steps."""
        carries = _NO_CARRIES if carries is None else carries
        marking = [step_of(self._mark_sequences, rollout, carries)] if self.sequences else []
        return [*marking, step_of(self._add_steps, rollout)]

    def begin_episodes(self, rollout: Rollout, lanes: Iterable[int]) -> None:
        """Stores the first observations of lanes that have just been restarted, from the rollout's row 0."""
        for lane in lanes:
            self._begin_episode(rollout, lane)
            if self.sequences:
                sequences.begin_episode(self.ring, self.sequences, lane)

    def state_dict(self) -> StateDict:
        state = {name: array[: self.used_slots()] for name, array in self._arrays().items()}
        if self.sequences:
            state["carries"] = state["carries"][: self.used_slots() // self.sequences.length + self.lanes]
        return state | self._novelty_arrays() | super().state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        for name in state.keys() - {"priorities"}:
            saved = state[name]
            place = (self._arrays() | self._novelty_arrays())[name][: saved.shape[0]]
            if place.shape != saved.shape:
                raise ConfigError("replay.capacity", "differs from the checkpoint's; put config.yaml back as it was")
            if isinstance(saved, DiskArray):
                saved.read_into(place)
            else:
                place[...] = saved
        super().load_state_dict(state)

    def _add_sequences(self, rollout: Rollout, carries: Array = _NO_CARRIES) -> None:
        assert self.sequences and carries.shape[3] == self.sequences.carries.shape[2]
        self._mark_sequences(rollout, carries)
        self._add_steps(rollout)

    def _novelty_arrays(self) -> dict[str, Array]:
        records: dict[str, Any] = {"visits": self.visits, "cells": self.cells} if self.visits.cell.size else {}
        return {
            f"{owner}_{name}": array for owner, record in records.items() for name, array in record._asdict().items()
        }

    def _arrays(self) -> dict[str, Array]:
        fields = self.ring._asdict() | (self.sequences._asdict() if self.sequences else {})
        return {name: field for name, field in fields.items() if isinstance(field, np.ndarray)}


def _rows_like(array: Array | None, rows: int) -> Any:
    return None if array is None else np.zeros((rows, *array.shape[1:]), array.dtype)


def _capacity(config: Config, observed: dict[str, Any], lookback: int) -> int:
    """Gives the ring's slots, if they are enough and fit the memory."""
    capacity, key = config.replay.capacity, "replay.capacity"
    stack = config.network.frame_stack
    length = config.algorithm.sequence_length
    lanes, agents, _ = observed["obs"].shape
    if config.replay.rollout_steps:  # Older steps are no longer learned from, but the scaling is fitted to them.
        capacity = (
            lanes * (lookback + config.replay.rollout_slots + 2 * TIME_STEPS_BETWEEN_FITS) + 2 * STEPS_BETWEEN_FITS
        )
        key = "replay.rollout_steps"
    # A lane needs the slots of one input row, n further observations, and the next episode's first one.
    reach = config.algorithm.resolved_n_step
    settings = f"n_step {reach}"
    if length:  # It must also hold the start of the latest sequence.
        reach = config.algorithm.burn_in + length + 1
        settings = f"sequence_length {length}"
        settings += f", burn_in {config.algorithm.burn_in}" if config.algorithm.burn_in else ""
    if capacity < (least := lanes * (lookback + reach + 1)):
        settings += f" and frame_stack {stack}" if stack > 1 else ""
        raise ConfigError("replay.capacity", f"{lanes} lanes with {settings} need at least {least:,} slots")
    observed_bytes = sum(row[0].nbytes for row in observed.values() if row is not None)
    needed = capacity * (observed_bytes + 9 * agents + 1 + 32 * config.replay.prioritized)
    carries = capacity if config.replay.rollout_steps else capacity // (length or 1)
    needed += capacity + carries * agents * 4 * config.network.carry_width if length else 0
    if needed > (memory := psutil.virtual_memory().total):
        problem = f"needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory"
        raise ConfigError(key, problem)
    return capacity
