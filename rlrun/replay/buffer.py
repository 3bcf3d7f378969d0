"""The replay: a ring for each lane, in time order, with each observation stored once."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

from rlrun.compiled import bind
from rlrun.config.schema import Config
from rlrun.errors import ConfigError
from rlrun.records import Array, Batch, DiskArray, InputLayout, Rollout, Seen, StateDict
from rlrun.replay import ring, sampling
from rlrun.replay.sum_tree import empty_tree
from rlrun.seeds import derive_key
from rlrun.spaces.observations import blank_for

_SIGHTS = ("obs", "legal", "alive", "state")


class Replay:
    """Draws batches from a ring. Whoever made the ring fills it."""

    def __init__(self, config: Config, slots: ring.Ring, layout: InputLayout) -> None:
        self.ring, self.lanes = slots, len(slots.written)
        self.sampling = sampling.Sampling(
            gamma=config.algorithm.gamma,
            n_step=config.algorithm.window,
            alpha=config.replay.alpha,
            key=derive_key(config.seed, "replay"),
            blank=blank_for(slots.obs.dtype),
            layout=layout,
            spare=np.zeros(config.algorithm.batch_size),
        )

    def empty_batch(self, with_observations: bool = True) -> Batch:
        """Without observations, a draw writes only the flags. Whoever has the rest gathers it by the histories."""
        rows, layout, slots = len(self.sampling.spare), self.sampling.layout, self.ring
        _, agents, width = slots.obs.shape
        per_unit = (rows, slots.reward.shape[1])

        def sights(prefix: str) -> dict[str, Any]:
            inputs = width * layout.stack * with_observations + layout.flags
            return {
                f"{prefix}history": np.zeros((rows, layout.stack), np.int64),
                f"{prefix}obs": np.zeros((rows, agents, inputs), slots.obs.dtype),
                **{prefix + name: _rows_like(getattr(slots, name), rows) for name in ("legal", "alive", "state")},
            }

        return Batch(
            **sights(""),
            **sights("next_"),
            slot=np.zeros(rows, np.int64),
            action=np.zeros((rows, agents), np.int64),
            reward=np.zeros(per_unit, np.float32),
            discount=np.zeros(per_unit, np.float32),
            weight=None if slots.priorities is None else np.ones(per_unit, np.float32),
            error=np.zeros(per_unit, np.float32),
        )

    def used_slots(self) -> int:
        return min((int(self.ring.written.max()) + 1) * self.lanes, len(self.ring.starts))

    def drawing_into(self, batch: Batch) -> Callable[[int, float], None]:
        """A function of an update's number and beta that fills `batch`. The ring must hold a transition by then."""
        return bind(sampling.draw, self.ring, batch, self.sampling, then=(int, float))

    def reprioritizing_from(self, batch: Batch) -> Callable[[], None]:
        return bind(sampling.reprioritize, self.ring.priorities, batch, self.sampling)


class LiveReplay(Replay):
    """Stores the chunks that pass through `steps`, with `shaped_reward` in place of their raw rewards."""

    def __init__(self, config: Config, steps: Rollout, shaped_reward: Array, layout: InputLayout) -> None:
        _, lanes, agents = steps.action.shape
        reach, units = (
            max(layout.stack, 2 if layout.last_actions else 1),
            agents if config.network.mixer == "none" else 1,
        )
        sights = {
            name: None if (rows := getattr(steps, name.replace("state", "global_state"))) is None else rows[0]
            for name in _SIGHTS
        }
        _check_capacity(config, sights, reach)
        slots = config.replay.capacity // lanes * lanes
        empty = ring.Ring(
            **{name: _rows_like(row, slots) for name, row in sights.items()},
            action=np.zeros((slots, agents), np.int32),
            reward=np.zeros((slots, units), np.float32),
            terminal=np.zeros((slots, units), bool),
            starts=np.zeros(slots, bool),
            written=np.zeros(lanes, np.int64),
            priorities=empty_tree(slots) if config.replay.prioritized else None,
            reach=reach,
        )
        super().__init__(config, empty, layout)
        self.add: Callable[[int], None] = bind(ring.add, self.ring, steps, shaped_reward, then=(int,))
        self._begin_episode = bind(ring.begin_episode, self.ring, steps, then=(int,))

    def begin_episodes(self, lanes: Iterable[int]) -> None:
        for lane in lanes:
            self._begin_episode(lane)

    def observations(self) -> Seen:
        """Those that start a transition."""
        slots = np.flatnonzero(self.ring.starts)
        obs, alive, state = self.ring.obs[slots], self.ring.alive, self.ring.state
        acted = np.ones(obs.shape[:2], bool) if alive is None else alive[slots]
        return Seen(obs, acted, None if state is None else state[slots])

    def state(self) -> StateDict:
        used = self.used_slots()
        arrays = {name: field for name, field in self.ring._asdict().items() if isinstance(field, np.ndarray)}
        return {name: array if name == "priorities" else array[:used] for name, array in arrays.items()}

    def restore(self, state: StateDict) -> None:
        for name, saved in state.items():
            place = getattr(self.ring, name)[: saved.shape[0]]
            if place.shape != saved.shape:
                raise ConfigError("replay.capacity", "differs from the checkpoint's; put config.yaml back as it was")
            if isinstance(saved, DiskArray):
                saved.read_into(place)
            else:
                place[...] = saved


def _rows_like(array: Array | None, rows: int) -> Any:
    return None if array is None else np.zeros((rows, *array.shape[1:]), array.dtype)


def _check_capacity(config: Config, sights: dict[str, Any], reach: int) -> None:
    capacity, n_step, stack = config.replay.capacity, config.algorithm.window, config.network.frame_stack
    lanes, agents, _ = sights["obs"].shape
    # What one row of inputs is made from, a window's further observations, and the next episode's first one.
    least = lanes * (reach + n_step + 1)
    if capacity < least:
        window = f"n_step {n_step}" + (f" and frame_stack {stack}" if stack > 1 else "")
        raise ConfigError("replay.capacity", f"{lanes} lanes with {window} need at least {least:,} slots")
    seen = sum(row[0].nbytes for row in sights.values() if row is not None)
    needed = capacity * (seen + 9 * agents + 1 + 32 * config.replay.prioritized)
    if needed > (memory := psutil.virtual_memory().total):
        problem = f"needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory"
        raise ConfigError("replay.capacity", problem)
