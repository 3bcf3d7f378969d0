"""How a drawn batch reaches the torch learner."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.records import Array, Batch
from rlrun.replay.buffer import Replay
from rlrun.replay.mirror import Mirror


class Inputs(NamedTuple):
    """All that changes from one update to the next, with a row for each agent of each transition."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    next_legal: Tensor | None
    lr: Tensor
    number: Tensor  # of this update, from 1


class Feed:
    """The plain path, for a CPU: the tensors are the drawn arrays themselves."""

    def __init__(self, replay: Replay) -> None:
        batch, self._adam = replay.empty_batch(), np.zeros(2, np.float32)
        self._draw = replay.drawing_into(batch)
        self._inputs = _as_inputs([_tensor(array) for array in batch], torch.from_numpy(self._adam))

    def catch_up(self) -> None:
        """Called when the replay has new steps. Here they are in place already."""

    def load(self, update: int, lr: float) -> None:
        self._draw(update)
        self._adam[0], self._adam[1] = lr, update + 1

    def inputs(self) -> Inputs:
        return self._inputs


class StaticFeed(Feed):
    """For a device: one copy an update, into buffers that never move, as a CUDA graph needs them."""

    def __init__(self, replay: Replay, device: torch.device, mirrors_replay: bool) -> None:
        self._mirror = Mirror(replay, device) if mirrors_replay else None
        arrays = [*replay.empty_batch(with_observations=not mirrors_replay), np.zeros(2, np.float32)]
        ends = np.cumsum([0 if array is None else -(-array.nbytes // 64) * 64 for array in arrays]).tolist()
        self._host = torch.zeros(ends[-1], dtype=torch.uint8)
        self._device = torch.zeros_like(self._host, device=device)

        def unpack(packed: Tensor) -> list[Any]:
            return [
                None
                if array is None
                else packed[start : start + array.nbytes].view(_tensor(array).dtype).view(array.shape)
                for array, start in zip(arrays, [0, *ends], strict=False)
            ]

        drawn: list[Any] = [None if tensor is None else tensor.numpy() for tensor in unpack(self._host)]
        *batch, self._adam = drawn
        self._draw = replay.drawing_into(Batch._make(batch))
        *tensors, adam = unpack(self._device)
        self._inputs, self._slots = _as_inputs(tensors, adam), Batch._make(tensors)

    def catch_up(self) -> None:
        if self._mirror:
            self._mirror.catch_up()

    def load(self, update: int, lr: float) -> None:
        super().load(update, lr)
        # The host buffer is not pinned, so CUDA has taken its bytes when this returns, and it may be filled again.
        self._device.copy_(self._host, non_blocking=True)

    def inputs(self) -> Inputs:
        if self._mirror is None:
            return self._inputs
        obs, next_obs = (self._mirror.obs[slots].flatten(0, 1) for slots in (self._slots.slot, self._slots.next_slot))
        return self._inputs._replace(obs=obs, next_obs=next_obs)


def _tensor(array: Array | None) -> Any:
    return None if array is None else torch.from_numpy(array)


def _as_inputs(batch_fields: list[Any], adam: Tensor) -> Inputs:
    fields = dict(zip(Batch._fields, batch_fields, strict=True))
    rows = [None if fields[name] is None else fields[name].flatten(0, 1) for name in Inputs._fields if name in fields]
    return Inputs._make([*rows, adam[0], adam[1]])
