"""The uniform replay: a ring for each lane, in time order, with each observation stored once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

from rlrun.compiled import bind
from rlrun.config.schema import AlgorithmConfig
from rlrun.errors import ConfigError
from rlrun.records import Array, Batch, State, Steps
from rlrun.replay import kernels


class Replay:
    """Stores the chunks that pass through `steps`, with `shaped_reward` in place of their raw rewards."""

    def __init__(self, capacity: int, steps: Steps, shaped_reward: Array, algorithm: AlgorithmConfig, key: int) -> None:
        _, self.lanes, self._agents = steps.action.shape
        _check_capacity(capacity, self.lanes, algorithm.window, steps)
        slots = capacity // self.lanes * self.lanes
        self.ring = kernels.Ring(
            obs=_rows_like(steps.obs, slots),
            legal=_rows_like(steps.legal, slots),
            action=np.zeros((slots, self._agents), np.int32),
            reward=np.zeros((slots, self._agents), np.float32),
            terminal=np.zeros((slots, self._agents), bool),
            starts=np.zeros(slots, bool),
            written=np.zeros(self.lanes, np.int64),
        )
        self._steps, self._batch_size = steps, algorithm.batch_size
        self.sampling = (algorithm.gamma, algorithm.window, key)
        self.add: Callable[[int], None] = bind(kernels.add, self.ring, steps, shaped_reward, then=(int,))
        self._begin_episode = bind(kernels.begin_episode, self.ring, steps, then=(int,))

    def begin_episodes(self, lanes: Iterable[int]) -> None:
        for lane in lanes:
            self._begin_episode(lane)

    def empty_batch(self, with_observations: bool = True) -> Batch:
        """Without observations, a draw leaves their gathering to whoever has them, by `slot` and `next_slot`."""
        rows, per_agent = self._batch_size, (self._batch_size, self._agents)
        obs = self._steps.obs if with_observations else self._steps.obs[..., :0]
        return Batch(
            slot=np.zeros(rows, np.int64),
            next_slot=np.zeros(rows, np.int64),
            obs=_rows_like(obs, rows),
            action=np.zeros(per_agent, np.int64),
            reward=np.zeros(per_agent, np.float32),
            discount=np.zeros(per_agent, np.float32),
            next_obs=_rows_like(obs, rows),
            next_legal=_rows_like(self._steps.legal, rows),
        )

    def drawing_into(self, batch: Batch) -> Callable[[int], None]:
        """A function that fills `batch` for an update's number. The ring must hold a transition by then."""
        return bind(kernels.draw, self.ring, batch, *self.sampling, then=(int,))

    def observations(self) -> Array:
        """Those that start a transition, as `[rows, width]`."""
        used = self.used_slots()
        return np.concatenate(self.ring.obs[:used][self.ring.starts[:used]])

    def used_slots(self) -> int:
        return min((int(self.ring.written.max()) + 1) * self.lanes, len(self.ring.starts))

    def state(self) -> State:
        used = self.used_slots()
        return {name: array[:used] for name, array in self.ring._asdict().items() if array is not None}

    def restore(self, state: State) -> None:
        for name, saved in state.items():
            getattr(self.ring, name)[: len(saved)] = saved


def _rows_like(chunk: Array | None, rows: int) -> Any:
    return None if chunk is None else np.zeros((rows, *chunk.shape[2:]), chunk.dtype)


def _check_capacity(capacity: int, lanes: int, n_step: int, steps: Steps) -> None:
    # A window's steps, the observation after it, and the next episode's first one.
    least = lanes * (n_step + 2)
    if capacity < least:
        raise ConfigError("replay.capacity", f"{lanes} lanes with n_step {n_step} need at least {least:,} slots")
    masks = 0 if steps.legal is None else steps.legal[0, 0].nbytes
    needed, memory = capacity * (steps.obs[0, 0].nbytes + masks + 9 * steps.action.shape[2] + 1), _machine_memory()
    if needed > memory:
        problem = f"needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory"
        raise ConfigError("replay.capacity", problem)


def _machine_memory() -> int:
    return int(psutil.virtual_memory().total)
