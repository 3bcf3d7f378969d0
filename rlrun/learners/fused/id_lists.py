"""Learning from and acting on the lists of live play, which Python copies into a program's buffers before each run."""

from functools import cache
from typing import Any

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused.actions.build import States, listed_states
from rlrun.learners.fused.actions.listed import ListedValues
from rlrun.learners.fused.actions.lists import ListedStates, StoredLists
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.passes import Weights
from rlrun.learners.fused.products import ProductProgram
from rlrun.networks.network import Network
from rlrun.records import ActionRequest, Array, SelectActions
from rlrun.replay.buffer import Replay
from rlrun.spaces.id_lists import MAX_ACTIONS, SIZE, IdLists


class FusedListLearner(FusedLearner):
    """Draws each batch in Python. A program reads only the id bits in use, so it is built again when there are more."""

    def __init__(self, network: Network, algorithm: AlgorithmConfig, replay: Replay, threads: int) -> None:
        self._lists = _room_for(2 * len(replay.sampling.scratch))
        self._masks = network.q_networks[0].head.bit_masks.numpy()
        self._bits = np.count_nonzero(self._masks)
        super().__init__(network, algorithm, replay, threads)

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        if (bits := np.count_nonzero(self._masks)) != self._bits:
            self._bits = bits
            self._build_program()
        batch = self._batch
        for _ in range(count):
            self._replay.sample(self.updates, beta, out=batch)
            slots = np.concatenate((batch.slot, batch.next_frame_indices[:, -1]))
            _fill(self._lists, *self._replay.joined_lists(slots))
            super().learn(1, lr, beta)

    def _add_draw(self) -> tuple[States, States]:
        slots, next_slots = np.arange(len(self._lists.offsets) - 1).reshape(2, -1)
        return listed_states(self.program, self._batch, self._lists, slots, next_slots)


def list_selector(network: Network, flat_weights: Array, example: ActionRequest, lists: IdLists) -> SelectActions:
    lanes = len(example.inputs)
    masks = network.q_networks[0].head.bit_masks.numpy()
    stored = _room_for(lanes)
    inputs = np.zeros_like(example.inputs)
    dice = None if example.dice is None else example.dice.copy()

    @cache
    def program_for(bits: int) -> tuple[Any, Array, ProductProgram]:
        """The program is kept, since it owns the buffers that its runner uses."""
        program = ProductProgram()
        states = ListedStates(program, stored, np.arange(lanes), inputs)
        positions = ListedValues(states, Weights(network, flat_weights)).chosen(program, network, dice)
        return program.runner(), positions, program

    def select_actions(request: Any) -> None:
        inputs[:] = request.inputs
        if dice is not None:
            dice[:] = request.dice
        _fill(stored, lists.joined(request.legal), request.legal[:, 0, SIZE])
        run, positions, _ = program_for(np.count_nonzero(masks))
        run(1)
        np.copyto(request.action, positions, where=request.is_greedy)

    program_for(np.count_nonzero(masks))
    return select_actions


def _room_for(lists: int) -> StoredLists:
    """A program's buffers never move, so these fit the longest lists. Memory that is never written costs nothing."""
    return StoredLists(np.empty(lists * MAX_ACTIONS, np.int64), np.zeros(lists + 1, np.int64))


def _fill(stored: StoredLists, ids: Array, sizes: Array) -> None:
    stored.ids[: len(ids)] = ids
    np.add.accumulate(sizes, out=stored.offsets[1:])
