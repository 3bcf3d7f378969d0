"""Keeps what it takes to rebuild each lane's open episode after a resume: its number, its actions and a digest."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import groupby
from typing import NamedTuple

import numpy as np

from rlrun.envs.calls import EnvCall
from rlrun.envs.vector_env import VectorEnv
from rlrun.kernels.compiled import Step, bind, kernel, step_of
from rlrun.records import Array, Rollout, StateDict


class EpisodeHistory(NamedTuple):
    """Each lane's open episode, `[lanes, ...]`. `digest` covers every observation so far."""

    number: Array
    length: Array
    digest: Array
    actions: Array


@kernel
def _digest_observation(digest: Array, obs_bytes: Array, row: int, lane: int) -> None:
    """Continues an FNV-1a hash."""
    value = digest[lane] + np.uint64(1)
    for byte in obs_bytes[row, lane]:
        value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    digest[lane] = value


@kernel
def _record(obs_bytes: Array, history: EpisodeHistory, action: Array, episode_step: Array, episode_end: Array) -> int:
    """Appends a rollout to the history, and gives the length of the longest episode."""
    longest = 0
    for t in range(len(action)):
        for lane in range(len(history.number)):
            for column in range(history.actions.shape[2]):
                history.actions[lane, episode_step[t, lane] - 1, column] = action[t, lane, column]
            history.length[lane] = episode_step[t, lane]
            longest = max(longest, episode_step[t, lane])
            if episode_end[t, lane]:
                history.number[lane] += 1
                history.length[lane] = history.digest[lane] = 0
            if history.actions.shape[2]:
                _digest_observation(history.digest, obs_bytes, t + 1, lane)
    return longest


class OpenEpisodes:
    """Where the environment cannot replay actions, only the episodes' numbers and lengths are kept."""

    def __init__(self, envs: VectorEnv) -> None:
        rollout = envs.rollout
        self._longest_rollout, lanes, columns = envs.rollout.action.shape
        obs_bytes = rollout.obs.reshape(len(rollout.obs), lanes, -1).view(np.uint8)
        actions = np.zeros((lanes, self._longest_rollout, columns * envs.can_replay_actions), np.int32)
        number, length = np.zeros((2, lanes), np.int64)
        self._envs = envs
        self._history = EpisodeHistory(number, length, np.zeros(lanes, np.uint64), actions)
        self._digest = bind(_digest_observation, self._history.digest, obs_bytes, 0, then=(int,))
        example = (self._history, rollout.action, rollout.episode_step, rollout.episode_end)
        self._record = bind(_record, obs_bytes, then=example)

    @property
    def stage(self) -> int:
        """The number of lane 0's episode, which a curriculum follows."""
        return int(self._history.number[0])

    @property
    def is_between_episodes(self) -> bool:
        """Whether lane 0 has been reset and has not stepped since."""
        return not self._history.length[0]

    def record(self, rollout: Rollout) -> None:
        self.make_room(self._record(self._history, rollout.action, rollout.episode_step, rollout.episode_end))

    @property
    def room(self) -> int:
        """The most actions that an open episode can have, until `make_room` moves them to a larger array."""
        return int(self._history.actions.shape[1])

    def recording_step(self, rollout: Rollout, longest: Array) -> Step:
        """Gives `record` as a step, without `make_room`."""
        recorded = (rollout.action, rollout.episode_step, rollout.episode_end)
        return step_of(self._record, self._history, *recorded, result=longest)

    def begin(self, lanes: list[int]) -> None:
        """Starts each of these lanes on its episode, from the first step."""
        self._envs.restart({lane: int(self._history.number[lane]) for lane in lanes})
        self._history.length[lanes] = self._history.digest[lanes] = 0
        for lane in lanes:
            self._digest(lane)

    def state_dict(self) -> StateDict:
        state = self._history._replace(actions=self._history.actions[:, : self._history.length.max()])._asdict()
        return state | ({"lists": np.asarray(self._envs.rollout.legal)[0]} if self._envs.task.id_lists else {})

    def rebuild(self, state: StateDict, lanes: list[int], calls: Sequence[EnvCall] = (), now: int = 0) -> list[int]:
        """Plays these lanes' saved episodes again. Gives those that failed, which have begun their next episode.

        Each of the run's `calls` comes at the point of the episode where it first came. `now` counts the time steps.
        """
        self._history.number[:] = state["number"]
        failed = lanes
        if self._envs.can_replay_actions:
            starts = now - state["length"]
            if calls:
                self.begin(lanes)  # A method may need what a reset sets up.
                for lane in lanes:
                    self._envs.call([call for call in calls if call.time_step < starts[lane]], [lane])
            self.begin(lanes)
            failed = self._replay_actions(lanes, state, calls, starts)
            if calls:
                self._envs.call(calls, lanes)
        self.make_room(int(state["length"].max()))
        self._history.length[:] = state["length"]
        self._history.actions[:, : state["actions"].shape[1]] = state["actions"]
        if failed:
            self._history.number[failed] += 1
            self.begin(failed)
        return failed

    def restore(self, lanes: list[int]) -> list[int]:
        """Does `rebuild` for lanes whose copies have lost their episodes. If it raises, the state is as it was."""
        rollout = self._envs.rollout
        observed = (rows[0] for rows in (*rollout[:4], rollout.player) if rows is not None)
        before = [(array, array.copy()) for array in (*self._history[:3], *observed)]
        try:
            return self.rebuild(deepcopy(self.state_dict()), lanes)
        except BaseException:
            for array, values in before:
                array[...] = values
            raise

    def make_room(self, longest: int) -> None:
        if (needed := longest + self._longest_rollout) > self._history.actions.shape[1]:
            self._history = self._history._replace(actions=np.pad(self._history.actions, ((0, 0), (0, needed), (0, 0))))

    def _replay_actions(self, lanes: list[int], state: StateDict, calls: Sequence[EnvCall], starts: Array) -> list[int]:
        """Steps the lanes side by side, so that a live game's arenas work at once. Gives those that failed."""
        calls_at = {time_step: list(made) for time_step, made in groupby(calls, lambda call: call.time_step)}
        lengths = state["length"]
        failed: set[int] = set()
        for step in range(lengths[lanes].max(initial=0)):
            actions = {
                lane: state["actions"][lane, step] for lane in lanes if step < lengths[lane] and lane not in failed
            }
            for lane in actions:
                if starts[lane] + step in calls_at:
                    self._envs.call(calls_at[starts[lane] + step], [lane])
            allowed = {lane: action for lane, action in actions.items() if self._is_allowed(lane, action)}
            going_on = self._envs.replay_actions(allowed)
            for lane in going_on:
                self._digest(lane)
            failed |= actions.keys() - going_on
        return [lane for lane in lanes if lane in failed or not self._is_as_saved(lane, state)]

    def _is_allowed(self, lane: int, action: Array) -> bool:
        legal, alive = self._envs.rollout.legal, self._envs.rollout.alive
        if legal is None or self._envs.task.id_lists:
            return True
        firsts = [branch.start for branch in self._envs.task.spec.action.branches]
        entries = action.reshape(-1, len(firsts)) + firsts
        acting = np.arange(len(entries)) if alive is None else np.flatnonzero(alive[0, lane])
        return bool(legal[0, lane, acting[:, None], entries[acting]].all())

    def _is_as_saved(self, lane: int, state: StateDict) -> bool:
        legal = np.asarray(self._envs.rollout.legal)
        is_same_list = "lists" not in state or np.array_equal(state["lists"][lane], legal[0, lane])
        return bool(is_same_list and self._history.digest[lane] == state["digest"][lane])
