"""Experience from environments: the actor's rollouts, shaped and added to the replay."""

import math
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import msgspec

from rlrun.acting.actor import Actor
from rlrun.acting.checks import first_fault, is_sound
from rlrun.acting.episodes import OpenEpisodes
from rlrun.acting.returns import ReturnTracker, RewardCopies
from rlrun.config.changes import START_ANEW
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.probes.drift import require_sound
from rlrun.envs.probes.sides import refuse_opposing_sides
from rlrun.envs.task import require_same_spaces
from rlrun.errors import ConfigError, RunError
from rlrun.kernels.compiled import bind
from rlrun.records import Listener, Notice, Rollout, StateDict
from rlrun.replay.buffer import LiveReplay
from rlrun.replay.lists import ListReplay
from rlrun.shaping import Shaping
from rlrun.spaces.task import TaskSpec
from rlrun.training.dataset_source import DatasetSource

_CUT = (
    "the resume is not exact: in {count} of {lanes} lanes the open episode cannot be rebuilt from its seed and "
    "actions, and is cut as truncated"
)
_NO_REPLAY = "the resume is not exact: the checkpoint holds no replay, so learning waits while a new one fills"


class EnvSource:
    """Its state changes only while `is_adding` is set, so it can be saved after the environment has failed.

    `spec` is the task as the network sees it, and `logs` are the episodes that the replay draws from as well.
    """

    def __init__(self, config: Config, actor: Actor, replay: LiveReplay, logs: DatasetSource | None = None) -> None:
        self.actor, self.replay, self.envs, self.task = actor, replay, actor.envs, actor.envs.task
        self.spec, self._logs, lists = self.task.spec, logs, self.task.id_lists
        cells = self.task.grid.cells if self.task.grid else None
        self.shaping = Shaping(config.shaping, self.task.spec, config.algorithm.gamma, cells, not lists, lists)
        self.returns = ReturnTracker(self._as_reported(self.envs.rollout), actor.counters, self.task.info_keys)
        self.open_episodes, self.reward_extremes = OpenEpisodes(self.envs), self.returns.extremes
        self._is_sound = bind(is_sound, then=(self.envs.rollout, self.envs.rollout.reward))
        self._store = replay.add if actor.carries is None else partial(replay.add, carries=actor.carries)
        self._saves_replay, self.is_adding = config.checkpoint.replay, False
        self.is_exact = self.envs.can_replay_actions and self._saves_replay
        self.calls: list[EnvCall] = []  # those that callbacks have made, which a resume and evaluations repeat
        self.has_taken_calls = False
        self.reward_copies = RewardCopies(self.task)
        self._mixer = config.network.mixer

    def add(self, rollout: Rollout) -> None:
        shaped = self.shaping.apply(rollout)
        if not self._is_sound(rollout, shaped.reward):
            raise RunError(f"{self.task.config.name}, {first_fault(rollout, shaped.reward, self.actor.counters.steps)}")
        self.is_adding = True
        self.returns.record(rollout, shaped.reward)
        if self.reward_copies.is_possible:
            self.reward_copies.record(rollout)
        self.open_episodes.record(rollout)
        self._store(shaped)
        self.actor.advance(rollout)
        self.is_adding = False

    def add_whole_steps(self) -> None:
        """Follows a failure, and adds the time steps that the actor took before it."""
        for length in range(self.actor.pending, 0, -1):
            with suppress(RunError, SystemExit):  # the fault lies in one of these steps
                self.add(self.envs.rollout.first(length))
                break

    def call(self, seed: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Calls a method of each lane's copy, and gives the results."""
        call = EnvCall.of(len(self.calls), self.actor.counters.time_steps, seed, method, args, kwargs)
        self.has_taken_calls = True
        results = self.envs.call([call], range(self.envs.count))
        self.calls.append(call)
        return results

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        """Refuses weights that were trained for another task."""
        require_same_spaces(self.task, trained, key)
        if trained.state_width != self.task.spec.state_width:
            raise ConfigError(key, f"those weights mix by a state of {trained.state_width} values")

    def take_back_first_lane(self) -> bool:
        """Rebuilds lane 0's episode after evaluation has played in its copy. Gives False if it had to be cut."""
        cut = self.open_episodes.rebuild(deepcopy(self.open_episodes.state_dict()), [0])
        self.returns.returns[cut] = 0
        self.actor.begin_episodes(cut)
        self._begin_in_replay(cut, cut)
        self.is_exact = self.is_exact and not cut
        return not cut

    def begin(self) -> None:
        require_sound(self.task)
        refuse_opposing_sides(self.task, self._mixer)
        if self._logs:
            self.reward_extremes[:] = self._logs.reward_extremes
        everyone = list(range(self.envs.count))
        self.open_episodes.begin(everyone)
        self.actor.begin_episodes(everyone)
        self._begin_in_replay(everyone, everyone)

    def state_dict(self) -> StateDict:
        state: StateDict = {"data": self._logs.fingerprint} if self._logs else {}
        if isinstance(replay := self.replay, ListReplay):
            state["id_lists"] = replay.lists.state_dict(without=None if self._saves_replay else replay.ring.legal)
        return state | {
            "task": msgspec.to_builtins(self.spec),
            "actor": self.actor.state_dict(),
            "returns": self.returns.returns,
            "reward_extremes": self.reward_extremes,
            "reported": sorted(self.returns.reported()),
            "open_episodes": self.open_episodes.state_dict(),
            "calls": self.calls,
            "replay": self.replay.state_dict() if self._saves_replay else None,
            "is_exact": self.is_exact,
        }

    def require_same_as(self, state: StateDict) -> None:
        self.require_fitting(trained := msgspec.convert(state["task"], TaskSpec), "env")
        if self._logs:
            self._logs.require_same_as(state)
        if trained.masked != self.spec.masked:
            change = "gives no action mask, and gave one" if trained.masked else "gives an action mask, and gave none"
            raise ConfigError("env", f"{self.task.config.name} now {change} when the run was trained. {START_ANEW}")

    def load_state_dict(self, state: StateDict, listener: Listener) -> None:
        self.calls, everyone = list(map(EnvCall._make, state.get("calls", ()))), list(range(self.envs.count))
        self.has_taken_calls = bool(self.calls)
        cut = self.open_episodes.rebuild(state["open_episodes"], everyone, self.calls, self.actor.counters.time_steps)
        self.returns.returns[:] = state["returns"]
        self.reward_extremes[:] = state.get("reward_extremes", (-math.inf, math.inf))
        self.returns.reported().update(state.get("reported", ()))
        self.returns.returns[cut] = 0
        self.actor.load_state_dict(state["actor"])
        self.actor.begin_episodes(cut)
        if cut:
            listener(Notice(_CUT.format(count=len(cut), lanes=self.envs.count), is_warning=True))
        if has_replay := state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])
        else:
            listener(Notice(_NO_REPLAY, is_warning=True))
        self._begin_in_replay(cut, cut if has_replay else everyone)
        if isinstance(self.replay, ListReplay):
            self.replay.lists.load_state_dict(state["id_lists"])
        self.is_exact = state["is_exact"] and not cut and has_replay

    def _as_reported(self, rollout: Rollout) -> Rollout:
        """Gives the rollout whose rewards the logs sum."""
        return rollout

    def _begin_in_replay(self, restarted: list[int], lanes: list[int]) -> None:
        """The replay begins anew in `lanes`. In those that are not `restarted`, the episode goes on."""
        self.replay.begin_episodes(self.envs.rollout, lanes)
