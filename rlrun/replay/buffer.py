"""The replay: a ring for each lane, in time order, with each observation stored once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

from rlrun.compiled import bind
from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.records import Array, Batch, DiskArray, State, Steps
from rlrun.replay import ring, sampling
from rlrun.replay.sum_tree import empty_tree
from rlrun.seeds import derive_key
from rlrun.spaces import blank_for


class Replay:
    """Stores the chunks that pass through `steps`, with `shaped_reward` in place of their raw rewards."""

    def __init__(self, config: Config, steps: Steps, shaped_reward: Array) -> None:
        _, self.lanes, self._agents = steps.action.shape
        _check_capacity(config, steps)
        slots, algorithm = config.replay.capacity // self.lanes * self.lanes, config.algorithm
        self.ring = ring.Ring(
            obs=_rows_like(steps.obs, slots),
            legal=_rows_like(steps.legal, slots),
            action=np.zeros((slots, self._agents), np.int32),
            reward=np.zeros((slots, self._agents), np.float32),
            terminal=np.zeros((slots, self._agents), bool),
            starts=np.zeros(slots, bool),
            written=np.zeros(self.lanes, np.int64),
            priorities=empty_tree(slots) if config.replay.prioritized else None,
            stack=config.network.frame_stack,
        )
        self.sampling = sampling.Sampling(
            gamma=algorithm.gamma,
            n_step=algorithm.window,
            alpha=config.replay.alpha,
            key=derive_key(config.seed, "replay"),
            blank=blank_for(steps.obs.dtype),
            spare=np.zeros(algorithm.batch_size),
        )
        self.add: Callable[[int], None] = bind(ring.add, self.ring, steps, shaped_reward, then=(int,))
        self._begin_episode = bind(ring.begin_episode, self.ring, steps, then=(int,))

    def begin_episodes(self, lanes: Iterable[int]) -> None:
        for lane in lanes:
            self._begin_episode(lane)

    def empty_batch(self, with_observations: bool = True) -> Batch:
        """Without observations, a draw leaves their gathering to whoever has them, by the two histories."""
        rows, stack, obs = len(self.sampling.spare), self.ring.stack, self.ring.obs
        per_agent = (rows, self._agents)
        stacks = (*per_agent, obs.shape[2] * stack if with_observations else 0)

        def masks() -> Array | None:
            return None if self.ring.legal is None else np.zeros((rows, *self.ring.legal.shape[1:]), bool)

        return Batch(
            slot=np.zeros(rows, np.int64),
            history=np.zeros((rows, stack), np.int64),
            next_history=np.zeros((rows, stack), np.int64),
            obs=np.zeros(stacks, obs.dtype),
            legal=masks(),
            action=np.zeros(per_agent, np.int64),
            reward=np.zeros(per_agent, np.float32),
            discount=np.zeros(per_agent, np.float32),
            next_obs=np.zeros(stacks, obs.dtype),
            next_legal=masks(),
            weight=None if self.ring.priorities is None else np.ones(per_agent, np.float32),
            error=np.zeros(per_agent, np.float32),
        )

    def drawing_into(self, batch: Batch) -> Callable[[int, float], None]:
        """A function of an update's number and beta that fills `batch`. The ring must hold a transition by then."""
        return bind(sampling.draw, self.ring, batch, self.sampling, then=(int, float))

    def reprioritizing_from(self, batch: Batch) -> Callable[[], None]:
        return bind(sampling.reprioritize, self.ring.priorities, batch, self.sampling)

    def observations(self) -> Array:
        """Those that start a transition, as `[rows, width]`."""
        used = self.used_slots()
        return np.concatenate(self.ring.obs[:used][self.ring.starts[:used]])

    def used_slots(self) -> int:
        return min((int(self.ring.written.max()) + 1) * self.lanes, len(self.ring.starts))

    def state(self) -> State:
        used = self.used_slots()
        arrays = {name: field for name, field in self.ring._asdict().items() if isinstance(field, np.ndarray)}
        return {name: array if name == "priorities" else array[:used] for name, array in arrays.items()}

    def restore(self, state: State) -> None:
        for name, saved in state.items():
            place = getattr(self.ring, name)[: saved.shape[0]]
            if place.shape != saved.shape:
                raise ConfigError("replay.capacity", "differs from the checkpoint's; put config.yaml back as it was")
            if isinstance(saved, DiskArray):
                saved.read_into(place)
            else:
                place[...] = saved


def _rows_like(chunk: Array | None, rows: int) -> Any:
    return None if chunk is None else np.zeros((rows, *chunk.shape[2:]), chunk.dtype)


def _check_capacity(config: Config, steps: Steps) -> None:
    capacity, n_step, stack = config.replay.capacity, config.algorithm.window, config.network.frame_stack
    _, lanes, agents = steps.action.shape
    # A stack, a window's further observations, and the next episode's first one.
    least = lanes * (stack + n_step + 1)
    if capacity < least:
        window = f"n_step {n_step}" + (f" and frame_stack {stack}" if stack > 1 else "")
        raise ConfigError("replay.capacity", f"{lanes} lanes with {window} need at least {least:,} slots")
    masks = 0 if steps.legal is None else steps.legal[0, 0].nbytes
    needed = capacity * (steps.obs[0, 0].nbytes + masks + 9 * agents + 1 + 32 * config.replay.prioritized)
    if needed > (memory := psutil.virtual_memory().total):
        problem = f"needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory"
        raise ConfigError("replay.capacity", problem)
