"""A loader samples the replay for the torch learner, and presents each batch as tensors on the learner's device."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlrun.config.schema import Config
from rlrun.networks.candidates import Candidates
from rlrun.networks.network import Network
from rlrun.networks.noise import draw_noise
from rlrun.records import Array, Batch, SequenceBatch
from rlrun.replay.buffer import Replay
from rlrun.replay.device import DeviceReplay, pinned
from rlrun.seeds import derive_key

Legal = Tensor | Candidates | None
"""What an `ActionSet` reads: a mask, the legal ids, or None where every action is legal."""


class TensorBatch(NamedTuple):
    """The fields of a `Batch`, each with its first two axes joined: a row for each agent or reward of a transition."""

    obs: Tensor
    legal: Legal
    alive: Tensor | None
    global_state: Tensor | None
    action: Tensor
    next_obs: Tensor
    next_legal: Legal
    next_alive: Tensor | None
    next_global_state: Tensor | None
    reward: Tensor
    discount: Tensor
    weight: Tensor | None
    noise: tuple[Tensor | None, ...]
    """For three passes: the online network's, its choice of the next action, and the target network's."""
    draws: Tensor | None = None
    """For ids: how often each row was drawn, which is its weight in every mean."""


class TensorSequences(NamedTuple):
    """The fields of a padded `SequenceBatch`, joined as in `TensorBatch`."""

    obs: Tensor
    legal: Legal
    alive: Tensor | None
    is_valued: Tensor | None
    global_state: Tensor | None
    action: Tensor
    reward: Tensor
    discount: Tensor
    trace: Tensor
    is_learned: Tensor
    weight: Tensor | None
    carry: Tensor | None
    burn_in: Tensor
    noise: tuple[Tensor | None, ...]


class BatchLoader:
    """For a CPU: the tensors share their memory with the sampled arrays.

    `lr` and `update_number`, counted from 1, are tensors too, so that a CUDA graph sees them change.
    """

    can_be_captured = False
    """Whether a CUDA graph can hold an update from this loader."""

    def __init__(self, replay: Replay, noise_width: int = 0) -> None:
        arrays = _empty_arrays(replay.empty_batch(), noise_width)
        self._connect(replay, arrays, [_tensor(array) for array in arrays])

    def catch_up(self) -> None:
        """Sends the replay's new steps to the device. On a CPU there is nothing to send."""

    def load(self, update: int, lr: float, beta: float) -> None:
        """Does the host's work for the update of this number."""
        self._replay.sample(update, beta, out=self.sampled)
        self._scalars[0] = lr
        self._scalars[1] = update + 1
        if self._noise is not None:
            draw_noise(self._noise, self._noise_key, update)
        self.send()

    def send(self) -> None:
        """Sends `sampled` to the device. On a CPU there is nothing to send."""

    def batch(self) -> Any:
        """Gives a `TensorBatch` or `TensorSequences`. This is the device's work, after `load`."""
        return self._batch

    def set_errors(self, errors: Tensor) -> None:
        """Keeps the loss's priorities in a tensor that stays in place."""
        self.errors.copy_(errors)

    def update_priorities(self) -> None:
        """Passes the errors to the replay. On a device, this waits for the update."""
        if self.sampled.weight is not None:
            self._replay.update_priorities(self.sampled.slot, self.errors.cpu().numpy())

    def _connect(self, replay: Replay, arrays: list[Any], tensors: list[Any]) -> None:
        """`arrays` are filled on the host, and the update reads them as `tensors`."""
        *batch, self._scalars, self._noise = arrays
        of_arrays, of_tensors = (SequenceBatch, TensorSequences) if replay.sequences else (Batch, TensorBatch)
        self._replay = replay
        self.sampled: Any = of_arrays._make(batch)
        self._noise_key = derive_key(replay.sampling.key, "noise")
        *batch, (self.lr, self.update_number), noise = tensors
        self._tensors: Any = of_arrays._make(batch)
        rows: dict[str, Any] = {
            name: _joined(field) for name, field in self._tensors._asdict().items() if name in of_tensors._fields
        }
        self._batch: Any = of_tensors(**rows, noise=(None,) * 3 if noise is None else tuple(noise))
        self.errors = self._batch.reward.new_zeros(replay.empty_errors().size)


class StaticBatchLoader(BatchLoader):
    """For a device: one copy an update, into buffers that never move, as a CUDA graph needs them.

    With `writes_back_late`, priorities reach the replay one update late, so the device never waits for the next batch.
    """

    can_be_captured = True

    def __init__(
        self,
        replay: Replay,
        device: torch.device,
        replay_on_device: bool,
        noise_width: int = 0,
        writes_back_late: bool = False,
    ) -> None:
        self._writes_back_late = writes_back_late
        self._on_its_way: Any = None
        self._device_replay = DeviceReplay(replay, device) if replay_on_device else None
        arrays = _empty_arrays(replay.empty_batch(with_observations=not replay_on_device), noise_width)
        ends = np.cumsum([0 if array is None else -(-array.nbytes // 64) * 64 for array in arrays]).tolist()
        self._on_host = torch.zeros(ends[-1], dtype=torch.uint8)
        self._on_device = torch.zeros_like(self._on_host, device=device)

        def unpack(packed: Tensor) -> list[Any]:
            return [
                None
                if array is None
                else packed[start : start + array.nbytes].view(_tensor(array).dtype).view(array.shape)
                for array, start in zip(arrays, [0, *ends], strict=False)
            ]

        on_host = [None if tensor is None else tensor.numpy() for tensor in unpack(self._on_host)]
        self._connect(replay, on_host, unpack(self._on_device))

    def catch_up(self) -> None:
        if self._device_replay:
            self._device_replay.catch_up()

    def send(self) -> None:
        self._on_device.copy_(pinned(self._on_host, self._on_device.device), non_blocking=True)

    def update_priorities(self) -> None:
        if not self._writes_back_late or self.sampled.weight is None:
            return super().update_priorities()
        # A copy from CUDA that does not block goes into pinned memory, and the event marks its arrival.
        errors = self.errors.to("cpu", non_blocking=True, copy=True)
        arrival = None
        if self.errors.is_cuda:
            arrival = torch.cuda.current_stream(self.errors.device).record_event()
        earlier = self._on_its_way
        self._on_its_way = (self.sampled.slot.copy(), self._replay.ring.written.copy(), errors, arrival)
        if earlier:
            slots, written, errors, arrival = earlier
            if arrival:
                arrival.synchronize()
            kept = self._replay.still_holds(slots, written)
            self._replay.update_priorities(slots[kept], errors.numpy().reshape(len(slots), -1)[kept])
        return None

    def batch(self) -> Any:
        if self._device_replay is None:
            return self._batch
        obs = self._device_replay.inputs(self._tensors.frame_indices, self._batch.obs)
        if self._replay.sequences:
            return self._batch._replace(obs=obs)
        next_obs = self._device_replay.inputs(self._tensors.next_frame_indices, self._batch.next_obs)
        return self._batch._replace(obs=obs, next_obs=next_obs)


class RaggedBatchLoader(StaticBatchLoader):
    """Adds the legal lists of ids. Their lengths change with each batch, so no CUDA graph can hold this update."""

    can_be_captured = False

    def __init__(self, replay: Replay, device: torch.device) -> None:
        super().__init__(replay, device, replay_on_device=False)

    def batch(self) -> Any:
        return self._sequences() if self._replay.sequences else self._transitions()

    def set_errors(self, errors: Tensor) -> None:
        super().set_errors(errors if self._replay.sequences else errors[_tensor(self._row_of_draw).to(errors.device)])

    def candidates_at(self, slots: Array, is_whole: Array | bool = True) -> tuple[Candidates, Tensor]:
        """Gives these slots' lists, and where each begins. A list that `is_whole` does not mark has only one id."""
        ids, sizes = self._replay.joined_lists(slots)
        kept = np.where(is_whole, sizes, 1)
        firsts = kept.cumsum() - kept
        ids = ids[np.arange(kept.sum()) + (sizes.cumsum() - sizes - firsts).repeat(kept)]
        device = self._on_device.device
        return Candidates.of(ids, kept, device), _tensor(firsts).to(device)

    def _sequences(self) -> TensorSequences:
        """Drops the time steps that are all padding. The other padding costs one id a row."""
        next_row = self.sampled.next_row
        count = len(self.sampled.slot)
        is_used = next_row != np.arange(len(next_row))
        is_used[next_row[is_used]] = True
        rows = (np.flatnonzero(is_used)[-1] // count + 1) * count
        candidates, firsts = self.candidates_at(self.sampled.frame_indices[:rows, -1], is_used[:rows])
        batch = TensorSequences._make(field[:rows] if isinstance(field, Tensor) else field for field in self._batch)
        return batch._replace(action=firsts + batch.action, legal=candidates)

    def _transitions(self) -> TensorBatch:
        """A transition that was drawn several times takes one row, since its lists may be very long."""
        slots, rows, self._row_of_draw, draws = np.unique(self.sampled.slot, True, True, True)
        candidates, firsts = self.candidates_at(slots)
        next_candidates, _ = self.candidates_at(self.sampled.next_frame_indices[rows, -1])
        kept, drawn = (_tensor(array).to(firsts.device) for array in (rows, draws))
        batch = TensorBatch._make(field[kept] if isinstance(field, Tensor) else field for field in self._batch)
        return batch._replace(
            action=firsts + batch.action,
            legal=candidates,
            next_legal=next_candidates,
            draws=drawn,
        )


def loader_for(config: Config, replay: Replay, network: Network) -> BatchLoader:
    if replay.has_lists:
        return RaggedBatchLoader(replay, network.device)
    if network.device.type == "cpu":
        return BatchLoader(replay, network.noise_width)
    replay_on_device = config.replay.device == "auto" and not replay.goals
    return StaticBatchLoader(replay, network.device, replay_on_device, network.noise_width, writes_back_late=True)


def _joined(field: Tensor | None) -> Tensor | None:
    return field if field is None or field.ndim == 1 else field.flatten(0, 1)


def _empty_arrays(batch: Batch | SequenceBatch, noise_width: int) -> list[Any]:
    return [*batch, np.zeros(2, np.float32), np.zeros((3, 1, noise_width), np.float32) if noise_width else None]


def _tensor(array: Array | None) -> Any:
    return None if array is None else torch.from_numpy(array)
