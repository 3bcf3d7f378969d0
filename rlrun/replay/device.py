"""The replay's observations on a device, so that a batch needs only its slot numbers sent there."""

import numpy as np
import torch

from rlrun.errors import ConfigError
from rlrun.records import BEFORE_EPISODE
from rlrun.replay.buffer import Replay


def pinned(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """For CUDA, gives a copy that can be sent without waiting. Torch reuses its memory only once it has been sent."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


class DeviceReplay:
    def __init__(self, replay: Replay, device: torch.device) -> None:
        self._replay = replay
        self._host = torch.from_numpy(replay.ring.obs)
        try:
            # One more row, which BEFORE_EPISODE indexes from the end.
            self.obs = self._host.new_empty((len(self._host) + 1, *self._host.shape[1:]), device=device)
        except torch.OutOfMemoryError:
            problem = f"its observations need {self._host.nbytes / 1e9:,.1f} GB, more than {device} has free"
            raise ConfigError("replay.capacity", f"{problem}; set `replay.device: cpu`") from None
        self.obs[BEFORE_EPISODE] = replay.sampling.blank
        self._sent = np.zeros_like(replay.ring.written)

    def inputs(self, frame_indices: torch.Tensor, flags: torch.Tensor) -> torch.Tensor:
        """Gives input rows, `[rows * agents, row_width]`, from `[rows, stack]` slots and each row's flags."""
        stacks = self.obs[frame_indices].transpose(1, 2).flatten(0, 1)
        rows = stacks.new_empty((len(stacks), stacks[0].numel() + flags.shape[1]))
        for place, values in zip(self._replay.sampling.layout.split(rows), (stacks, flags), strict=True):
            place.copy_(values)
        return rows

    def catch_up(self) -> None:
        """Sends each lane's slots from its old cursor to its new one. The old one may have been written again."""
        written, lanes, used = self._replay.ring.written, self._replay.lanes, self._replay.used_slots()
        longest = int((written - self._sent).max()) + 1
        if longest * lanes >= used:
            self.obs[:used].copy_(self._host[:used])
        else:
            positions = self._sent + np.arange(longest)[:, None]
            slots = torch.from_numpy((positions * lanes + np.arange(lanes))[positions <= written] % len(self._host))
            on_device = [
                pinned(one, self.obs.device).to(self.obs.device, non_blocking=True)
                for one in (slots, self._host[slots])
            ]
            self.obs.index_copy_(0, on_device[0], on_device[1])
        self._sent[:] = written
