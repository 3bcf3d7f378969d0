"""How a drawn batch reaches the torch learner, and its errors get back to the replay."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.networks.dense import draw_noise
from rlrun.networks.scorer import Lists
from rlrun.records import Array, Batch
from rlrun.replay.buffer import Replay
from rlrun.replay.mirror import Mirror
from rlrun.seeds import derive_key


class Inputs(NamedTuple):
    """All that changes from one update to the next, as in a `Batch` but with its first two axes joined."""

    obs: Tensor
    legal: Tensor | None
    alive: Tensor | None
    state: Tensor | None
    action: Tensor
    next_obs: Tensor
    next_legal: Tensor | None
    next_alive: Tensor | None
    next_state: Tensor | None
    reward: Tensor
    discount: Tensor
    weight: Tensor | None
    error: Tensor  # for the update to fill in
    lr: Tensor
    number: Tensor  # of this update, from 1
    noise: tuple[Tensor | None, ...]  # for the online network, for its choice of next action, for the target network
    lists: Lists | None = None  # from logged episodes, in place of the masks
    next_lists: Lists | None = None


class Feed:
    """The plain path, for a CPU: the tensors are the drawn arrays themselves."""

    def __init__(self, replay: Replay, noise_width: int = 0) -> None:
        arrays = _empty_arrays(replay.empty_batch(), noise_width)
        self._connect(replay, arrays, [_tensor(array) for array in arrays])

    def catch_up(self) -> None:
        """Called when the replay has new steps. Here they are in place already."""

    def load(self, update: int, lr: float, beta: float) -> None:
        self._draw(update, beta)
        self._scalars[0], self._scalars[1] = lr, update + 1
        if self._noise is not None:
            draw_noise(self._noise, self._noise_key, update)

    def inputs(self) -> Inputs:
        return self._inputs

    def return_errors(self) -> None:
        """A prioritized replay needs them before its next draw, so on a GPU this waits for the update."""
        if self._batch.weight is not None:
            self._batch.error[...] = self._tensors.error.cpu().numpy()
            self._reprioritize()

    def _connect(self, replay: Replay, arrays: list[Any], tensors: list[Any]) -> None:
        """`arrays` are filled on the host, and the update reads them as `tensors`."""
        *batch, self._scalars, self._noise = arrays
        self._batch, self._noise_key = Batch._make(batch), derive_key(replay.sampling.key, "noise")
        self._draw, self._reprioritize = replay.drawing_into(self._batch), replay.reprioritizing_from(self._batch)
        *batch, scalars, noise = tensors
        self._tensors: Any = Batch._make(batch)
        fields = [getattr(self._tensors, name) for name in Inputs._fields if name in Batch._fields]
        rows = [None if field is None else field.flatten(0, 1) for field in fields]
        self._inputs = Inputs._make([*rows, *scalars, (None,) * 3 if noise is None else tuple(noise), None, None])


class StaticFeed(Feed):
    """For a device: one copy an update, into buffers that never move, as a CUDA graph needs them."""

    def __init__(self, replay: Replay, device: torch.device, mirrors_replay: bool, noise_width: int = 0) -> None:
        self._mirror = Mirror(replay, device) if mirrors_replay else None
        arrays = _empty_arrays(replay.empty_batch(with_observations=not mirrors_replay), noise_width)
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

        on_host = [None if tensor is None else tensor.numpy() for tensor in unpack(self._host)]
        self._connect(replay, on_host, unpack(self._device))

    def catch_up(self) -> None:
        if self._mirror:
            self._mirror.catch_up()

    def load(self, update: int, lr: float, beta: float) -> None:
        super().load(update, lr, beta)
        # The host buffer is not pinned, so CUDA has taken its bytes when this returns, and it may be filled again.
        self._device.copy_(self._host, non_blocking=True)

    def inputs(self) -> Inputs:
        if self._mirror is None:
            return self._inputs
        obs = self._mirror.rows(self._tensors.history, self._inputs.obs)
        next_obs = self._mirror.rows(self._tensors.next_history, self._inputs.next_obs)
        return self._inputs._replace(obs=obs, next_obs=next_obs)


def _empty_arrays(batch: Batch, noise_width: int) -> list[Any]:
    return [*batch, np.zeros(2, np.float32), np.zeros((3, 1, noise_width), np.float32) if noise_width else None]


def _tensor(array: Array | None) -> Any:
    return None if array is None else torch.from_numpy(array)
