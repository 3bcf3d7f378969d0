"""The legal lists of a task whose actions are ids, kept beside the rollouts and the ring, whose rows have one size."""

from hashlib import blake2b
from typing import Any

import numpy as np

from rlrun.records import Array, Rollout
from rlrun.records.state import IdListsState

MAX_ACTIONS = 100_000
SIZE, KEY = range(2)
_LEAST_KEPT = 4096


class IdLists:
    """For such a task `legal` is int64, `[..., 2]`: a list's `SIZE` and its `KEY` here. An action is a position in it.

    A key is a hash of the list, so equal lists share their memory, and a resumed run gives the same keys. A list is
    dropped once no array that was passed to `keep` names it.
    """

    def __init__(self) -> None:
        self._lists: dict[int, bytes] = {0: b""}  # A row that was never written names the empty list.
        self._holders: list[Array] = []
        self._limit = _LEAST_KEPT

    def keep(self, legal: Any) -> None:
        """From now on, keeps every list that this array names."""
        self._holders.append(legal)

    def attached_to(self, rollout: Rollout) -> Rollout:
        """Gives the rollout with rows for lists in place of masks."""
        legal, final_legal = (np.zeros((*obs.shape[:3], 2), np.int64) for obs in (rollout.obs, rollout.final_obs))
        self._holders += [legal, final_legal]
        return rollout._replace(legal=legal, final_legal=final_legal)

    def write(self, ids: bytes, row: Any) -> None:
        """Stores a list, given as the bytes of uint64 values, and names it in `row`, an entry of a kept array."""
        key = int.from_bytes(blake2b(ids, digest_size=8).digest(), "little", signed=True)
        row[SIZE] = len(ids) >> 3
        row[KEY] = key
        self._lists[key] = ids
        if len(self._lists) > self._limit:
            # A new dict takes the old one's place, so a learner's thread may read either.
            self._lists = {key: self._lists[key] for key in self._lists.keys() & self._keys_in(self._holders).tolist()}
            self._limit = 2 * len(self._lists) + max(_LEAST_KEPT, sum(map(np.size, self._holders)) // 16)

    def ids(self, row: Array) -> Array:
        """Gives one entry's list, as uint64."""
        return np.frombuffer(self._lists[row.item(KEY)], np.uint64)

    def joined(self, legal: Array) -> Array:
        """Gives the lists of all entries end to end, as int64."""
        return np.frombuffer(bytearray().join(map(self._lists.__getitem__, legal[..., KEY].ravel().tolist())), np.int64)

    def chosen(self, rollout: Rollout) -> Array:
        """Gives the id of each of the rollout's actions, and 0 where a lane made no transition."""
        assert rollout.legal is not None
        chosen = np.zeros(rollout.action.shape, np.uint64)
        for t, lane in np.argwhere(rollout.episode_step):
            chosen[t, lane] = self.ids(rollout.legal[t, lane, 0])[rollout.action[t, lane, 0]]
        return chosen

    def state_dict(self, without: Array | None = None) -> IdListsState:
        """Leaves out the lists that only `without` names."""
        keys = self._keys_in([holder for holder in self._holders if holder is not without])
        lists = [self._lists[key] for key in keys.tolist()]
        return {"keys": keys, "bytes": np.array(list(map(len, lists))), "ids": np.frombuffer(b"".join(lists), np.uint8)}

    def load_state_dict(self, state: IdListsState) -> None:
        """Call it after loading the arrays that name these lists."""
        joined = state["ids"].tobytes()
        ends = np.cumsum(state["bytes"]).tolist()
        self._lists |= zip(state["keys"].tolist(), map(joined.__getitem__, map(slice, [0, *ends], ends)), strict=True)

    def _keys_in(self, holders: list[Array]) -> Array:
        return np.unique(np.concatenate([[0], *(holder[..., KEY].ravel() for holder in holders)]))
