"""A replay of live play that also draws from logged episodes (Ball et al., 2023)."""

from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.records import Array, Batch, Rollout, SequenceBatch
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.dataset import DatasetReplay
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.inputs import InputLayout


class MixedReplay(LiveReplay):
    """Draws `data.share` of each batch from `logs`, and all of it for the first `data.pretrain_updates` updates.

    In a batch, a logged row's slot is its number in `logs` plus the size of the ring.
    """

    def __init__(
        self, config: Config, example: Rollout, layout: InputLayout, lists: IdLists | None, logs: DatasetReplay
    ) -> None:
        assert config.data
        super().__init__(config, example, layout, lists)
        self.logs = logs
        self._logged = logs.empty_batch()
        self._first_logged = len(self.ring.starts)
        self._logged_rows = round(config.data.share * config.draws)
        self._pretrain_updates = config.data.pretrain_updates

    def sample(self, update: int, beta: float = 1.0, out: Batch | SequenceBatch | None = None) -> Any:
        is_pretraining = update < self._pretrain_updates
        batch = (out or self.empty_batch()) if is_pretraining else super().sample(update, beta, out)
        self.logs.sampling.reward_factor[()] = self.sampling.reward_factor
        logged = self.logs.sample(update, out=self._logged)
        for slots in (logged.slot, logged.frame_indices, logged.next_frame_indices):
            slots += self._first_logged
        rows = None if is_pretraining else self._logged_rows
        for own, theirs in zip(batch, logged, strict=True):
            if own is not None and theirs is not None:
                own[:rows] = theirs[:rows]
        return batch

    def joined_lists(self, slots: Array) -> tuple[Array, Array]:
        is_logged = slots >= self._first_logged
        logged_ids, logged_sizes = self.logs.joined_lists(slots[is_logged] - self._first_logged)
        live_ids, live_sizes = super().joined_lists(slots[~is_logged])
        sizes = _merged(is_logged, logged_sizes, live_sizes)
        return _merged(np.repeat(is_logged, sizes), logged_ids, live_ids), sizes


def _merged(is_logged: Array, logged: Array, live: Array) -> Array:
    merged = np.empty(len(is_logged), np.int64)
    merged[is_logged] = logged
    merged[~is_logged] = live
    return merged
