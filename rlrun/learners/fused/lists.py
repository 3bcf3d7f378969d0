"""Learning from and acting on the lists of live play, which Python puts into the program's buffers before each run."""

from functools import cache
from typing import Any

import numpy as np

from rlrun.config.schema import AlgorithmConfig
from rlrun.learners.fused import candidates
from rlrun.learners.fused.candidates import StoredLists
from rlrun.learners.fused.learner import FusedLearner
from rlrun.learners.fused.passes import Pass, Weights
from rlrun.learners.fused.products import ProductProgram
from rlrun.networks.network import Network
from rlrun.records import ActionRequest, Array, SelectActions
from rlrun.replay.lists import ListReplay
from rlrun.spaces.id_lists import MAX_ACTIONS, SIZE, IdLists


class FusedListLearner(FusedLearner):
    """A program multiplies by only the id bits in use, so a new one is built whenever more of them are."""

    _replay: ListReplay

    def __init__(self, network: Network, algorithm: AlgorithmConfig, replay: ListReplay) -> None:
        self._lists = _room_for(2 * len(replay.sampling.scratch))
        self._masks, self._bits = network.q_networks[0].head.bit_masks.numpy(), 1
        super().__init__(network, algorithm, replay)

    def learn(self, count: int, lr: float, beta: float = 1.0) -> None:
        if (bits := int(np.count_nonzero(self._masks))) != self._bits:
            self._bits = bits
            self._build_program()
        batch = self._batch
        for _ in range(count):
            self._replay.sample(self.updates, beta, out=batch)
            _fill(self._lists, *self._replay.joined_lists(np.concatenate((batch.slot, batch.next_frame_indices[:, 0]))))
            super().learn(1, lr, beta)

    def _add_draw(self) -> tuple[StoredLists, Array, Array]:
        slots, next_slots = np.arange(len(self._lists.offsets) - 1).reshape(2, -1)
        return self._lists, slots, next_slots


def list_selector(network: Network, flat_weights: Array, example: ActionRequest, lists: IdLists) -> SelectActions:
    lanes, masks = len(example.inputs), network.q_networks[0].head.bit_masks.numpy()
    stored, states, positions = _room_for(lanes), np.zeros_like(example.inputs), np.zeros_like(example.action)

    @cache
    def program_for(bits: int) -> tuple[ProductProgram, Any]:
        program, weights = ProductProgram(), Weights(network, flat_weights)
        features = candidates.torso(Pass.over(program, weights, lanes), states)
        best = candidates.Lists(program, stored, slots := np.arange(lanes)).best_ids(weights, features)
        candidates.positions_of(program, positions.ravel(), stored, slots, best)
        return program, program.runner()

    def select_actions(request: Any) -> None:
        states[:] = request.inputs
        _fill(stored, lists.joined(request.legal), request.legal[:, 0, SIZE])
        program_for(np.count_nonzero(masks))[1](1)
        np.copyto(request.action, positions, where=request.is_greedy)

    program_for(np.count_nonzero(masks))
    return select_actions


def _room_for(lists: int) -> StoredLists:
    """A program's buffers never move, so these take the longest lists. Memory that is never written costs nothing."""
    return StoredLists(np.empty(lists * MAX_ACTIONS, np.int64), np.zeros(lists + 1, np.int64))


def _fill(stored: StoredLists, ids: Array, sizes: Array) -> None:
    stored.ids[: len(ids)] = ids
    np.add.accumulate(sizes, out=stored.offsets[1:])
