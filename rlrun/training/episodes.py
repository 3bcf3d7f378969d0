"""The account of a run's episodes: returns for the logs, and for each open one what it takes to rebuild it."""

from typing import Any, NamedTuple

import numpy as np

from rlrun.compiled import bind, inlined, kernel, weight_at
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import RunError
from rlrun.records import Array, Rollout, StateDict
from rlrun.training.faults import first_fault, is_sound
from rlrun.training.tally import Tally

# Buffers get room for this many steps at a time, so that Python tends to them rarely.
_ROOM = 4096


class Book(NamedTuple):
    """`[lanes, ...]`, of each lane's open episode."""

    number: Array
    length: Array
    returns: Array  # raw and shaped
    digest: Array  # of every observation so far
    actions: Array


@inlined
def _fold(digest: Any, data: Array) -> Any:
    """FNV-1a."""
    for byte in data:
        digest = (np.uint64(digest) ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return digest


@kernel
def _see(digest: Array, obs_bytes: Array, row: int, lane: int) -> None:
    digest[lane] = _fold(digest[lane] + np.uint64(1), obs_bytes[row, lane])


@kernel
def _record(
    book: Book, steps: Rollout, shaped: Array, obs_bytes: Array, finished: Array, step: int, filled: int, ticks: int
) -> tuple[int, int]:
    """Returns the new `step` and `filled`. For a faulty chunk it changes nothing, and returns -1 twice."""
    if not is_sound(steps, shaped, ticks):
        return -1, -1
    for tick in range(ticks):
        for lane in range(len(book.number)):
            if not steps.episode_step[tick, lane]:
                continue
            for agent in range(steps.action.shape[2]):
                at = (tick, lane, agent)
                book.returns[lane, 0] += weight_at(steps.reward_weight, at) * steps.reward[at]
                book.returns[lane, 1] += weight_at(steps.reward_weight, at) * shaped[at]
            for agent in range(book.actions.shape[2]):
                book.actions[lane, book.length[lane], agent] = steps.action[tick, lane, agent]
            book.length[lane] += 1
            step += 1
            if steps.episode_end[tick, lane]:
                row = finished[filled]
                row[0], row[1], row[2] = step, lane, book.length[lane]
                row[3], row[4] = book.returns[lane, 0], book.returns[lane, 1]
                filled += 1
                book.number[lane] += 1
                book.length[lane] = book.digest[lane] = 0
                book.returns[lane, 0] = book.returns[lane, 1] = 0
            _see(book.digest, obs_bytes, tick + 1, lane)
    return step, filled


class Episodes(Tally):
    """Changes only when a whole chunk is recorded, so that its state is good even if the environment fails."""

    def __init__(self, lanes: VectorEnv, shaped_reward: Array) -> None:
        super().__init__()
        self._lanes, self._shaped = lanes, shaped_reward
        ticks, count, agents = shaped_reward.shape
        self.ticks = 0
        self._finished, self._filled = np.zeros((_ROOM + ticks * count, 5)), 0
        self._obs_bytes = lanes.rollout.obs.reshape(ticks + 1, count, -1).view(np.uint8)
        self._book = Book(
            number=np.zeros(count, np.int64),
            length=np.zeros(count, np.int64),
            returns=np.zeros((count, 2)),
            digest=np.zeros(count, np.uint64),
            actions=np.zeros((count, 0, agents if lanes.can_replay_actions else 0), np.int32),
        )
        self._see = bind(_see, self._book.digest, self._obs_bytes, 0, then=(int,))
        self.flush()

    @property
    def stage(self) -> int:
        return int(self._book.number[0])

    def record(self, ticks: int) -> None:
        steps, filled = self._record(self.steps, self._filled, ticks)
        if steps < 0:
            raise RunError(first_fault(self._lanes, self._shaped, ticks, self.steps))
        self.count += filled - self._filled
        self.steps, self.ticks, self._filled = steps, self.ticks + ticks, filled
        if steps >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        """Hand over the finished episodes, and make room for more."""
        if self._filled:
            self.on_finished(self._finished[: self._filled])
        self._filled, self._flush_at = 0, self.steps + _ROOM
        lanes, room, agents = self._book.actions.shape
        needed = int(self._book.length.max()) + _ROOM // lanes + 1 + len(self._shaped)
        if needed > room:
            actions = np.zeros((lanes, 2 * needed, agents), np.int32)
            actions[:, :room] = self._book.actions
            self._book = self._book._replace(actions=actions)
            fixed = (self._book, self._lanes.rollout, self._shaped, self._obs_bytes, self._finished)
            self._record = bind(_record, *fixed, then=(int, int, int))

    def begin(self, lanes: list[int]) -> None:
        """Start each of these lanes on its episode, from the first step."""
        book = self._book
        self._lanes.restart({lane: int(book.number[lane]) for lane in lanes})
        book.length[lanes] = book.returns[lanes] = book.digest[lanes] = 0
        for lane in lanes:
            self._see(lane)

    def state(self) -> StateDict:
        self.flush()
        book = self._book._replace(actions=self._book.actions[:, : self._book.length.max()])
        return {"steps": self.steps, "ticks": self.ticks, "count": self.count, **book._asdict()}

    def restore(self, state: StateDict) -> list[int]:
        """Rebuild the open episodes. Returns the lanes where that failed, which have gone on to their next one."""
        self.steps, self.ticks, self.count = state["steps"], state["ticks"], state["count"]
        self._book.number[:] = state["number"]
        cut = list(range(self._lanes.count))
        if self._lanes.can_replay_actions:
            self.begin(cut)
            cut = [lane for lane in cut if not self._replay_action(lane, state)]
        self._book.length[:], self._book.returns[:] = state["length"], state["returns"]
        self.flush()
        self._book.actions[:, : state["actions"].shape[1]] = state["actions"]
        if cut:
            self._book.number[cut] += 1
            self.begin(cut)
        return cut

    def _replay_action(self, lane: int, state: StateDict) -> bool:
        lanes, legal, alive = self._lanes, self._lanes.rollout.legal, self._lanes.rollout.alive
        for action in state["actions"][lane, : state["length"][lane]]:
            acting = np.arange(len(action)) if alive is None else np.flatnonzero(alive[0, lane])
            is_allowed = legal is None or legal[0, lane, acting, action[acting]].all()
            if not (is_allowed and lanes.replay_action(lane, action)):
                return False
            self._see(lane)
        return bool(self._book.digest[lane] == state["digest"][lane])
