"""Replays of live play whose actions are ids: alone, or mixed with logged episodes (Ball et al., 2023)."""

from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.records import Array, Batch, Rollout, SequenceBatch
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.dataset import DatasetReplay
from rlrun.spaces.id_lists import SIZE, IdLists
from rlrun.spaces.inputs import InputLayout


class ListReplay(LiveReplay):
    """The ring names each slot's legal list in `lists`, and a stored action is a position in that list."""

    def __init__(self, config: Config, example: Rollout, lists: IdLists) -> None:
        super().__init__(config, example, InputLayout())
        self.lists, self._legal = lists, np.asarray(self.ring.legal)[:, 0]
        lists.keep(self.ring.legal)

    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        """Gives these slots' lists end to end as int64, and their sizes."""
        legal = self._legal[slots]
        return self.lists.joined(legal), legal[:, SIZE]


class MixedReplay(ListReplay):
    """Draws `data.share` of each batch from `logs`, and all of it for the first `data.pretrain_updates` updates.

    In a batch, a logged row's slot is its number in `logs` plus the size of the ring.
    """

    def __init__(self, config: Config, example: Rollout, lists: IdLists, logs: DatasetReplay) -> None:
        assert config.data
        super().__init__(config, example, lists)
        self.logs, self._logged, self._first_logged = logs, logs.empty_batch(), len(self.ring.starts)
        self._rows, self._pretraining = round(config.data.share * config.draws), config.data.pretrain_updates

    def sample(self, update: int, beta: float = 1.0, out: Batch | SequenceBatch | None = None) -> Any:
        is_pretraining = update < self._pretraining
        batch = (out or self.empty_batch()) if is_pretraining else super().sample(update, beta, out)
        self.logs.sampling.reward_factor[()] = self.sampling.reward_factor
        logged, rows = self.logs.sample(update, out=self._logged), None if is_pretraining else self._rows
        for slots in (logged.slot, logged.frame_indices, logged.next_frame_indices):
            slots += self._first_logged
        for own, theirs in zip(batch, logged, strict=True):
            if own is not None and theirs is not None:
                own[:rows] = theirs[:rows]
        return batch

    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        is_logged = slots >= self._first_logged
        parts = self.logs.joined_lists(slots[is_logged] - self._first_logged), super().joined_lists(slots[~is_logged])
        sizes = np.empty(len(slots), np.int64)
        sizes[is_logged], sizes[~is_logged] = (own_sizes for _, own_sizes in parts)
        ids, is_logged = np.empty(sizes.sum(), np.int64), np.repeat(is_logged, sizes)
        ids[is_logged], ids[~is_logged] = (own_ids for own_ids, _ in parts)
        return ids, sizes
