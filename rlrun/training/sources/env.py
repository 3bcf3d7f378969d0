"""Experience from environments: the actor's rollouts, checked, counted and given to an adder."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import msgspec

from rlrun.acting.actor import Actor
from rlrun.acting.checks import first_fault, is_sound
from rlrun.acting.episodes import OpenEpisodes
from rlrun.acting.returns import ReturnTracker, RewardCopies
from rlrun.config.changes import START_ANEW
from rlrun.config.schema import Config
from rlrun.envs.calls import EnvCall
from rlrun.envs.live.game import until_done
from rlrun.envs.probes.drift import require_sound
from rlrun.envs.probes.sides import refuse_opposing_sides
from rlrun.envs.task import require_same_spaces
from rlrun.errors import ConfigError, RunError
from rlrun.kernels.compiled import bind
from rlrun.records import Array, Listener, Notice, Rollout, StateDict
from rlrun.records.state import EnvState, SourceState
from rlrun.replay.buffer import LiveReplay
from rlrun.spaces.task import TaskSpec
from rlrun.training.sources.adders import Adder
from rlrun.training.sources.dataset import DatasetSource
from rlrun.training.sources.source import Source, no_seconds

_CUT = (
    "the resume is not exact: in {count} of {lanes} lanes the open episode cannot be rebuilt from its seed and "
    "actions, and is cut as truncated"
)
_NO_REPLAY = "the resume is not exact: the checkpoint holds no replay, so learning waits while a new one fills"


class EnvSource(Source):
    """The `Source` that plays. Its state changes only while `is_adding` is set, so it can be saved after a failure.

    `logs` are episodes that the adder's replay draws from as well. `wait_for_learner` is given where a learner reads
    the replay in the background.
    """

    def __init__(
        self,
        config: Config,
        actor: Actor,
        adder: Adder,
        logs: DatasetSource | None,
        wait_for_learner: Callable[[], None] | None,
    ) -> None:
        self._config = config
        self.actor = actor
        self.envs = actor.envs
        self.task = actor.envs.task
        self.adder = adder
        self.spec = adder.spec
        self.replay: LiveReplay = adder.replay
        self._logs = logs
        self._wait_for_learner = wait_for_learner
        self.returns = ReturnTracker(adder.as_reported(self.envs.rollout), actor.counters, self.task.info_keys)
        self.reward_extremes = self.returns.extremes
        self.reward_copies = RewardCopies(self.task)
        self.open_episodes = OpenEpisodes(self.envs)
        self.is_sound = bind(is_sound, then=(self.envs.rollout, self.envs.rollout.reward))
        self.seconds = actor.seconds = no_seconds()
        self.is_adding = False
        self.is_exact = self.envs.can_replay_actions and config.checkpoint.replay
        self.calls = []
        self.has_taken_calls = False  # This includes a call that raised, which `calls` leaves out.

    @property
    def epsilon(self) -> float:
        return self.actor.epsilon

    @property
    def stage(self) -> int:
        return self.open_episodes.stage

    def begin(self) -> None:
        require_sound(self.task)
        refuse_opposing_sides(self.task, self._config.network.mixer)
        if self._logs:
            self.reward_extremes[:] = self._logs.reward_extremes
        lanes = list(range(self.envs.count))
        until_done(partial(self.open_episodes.begin, lanes))
        self._begin_episodes(lanes, lanes)

    def collect(self, time_steps: int) -> None:
        rollout = self.actor.collect(time_steps)
        if self._wait_for_learner:
            started = perf_counter()
            self._wait_for_learner()
            self.seconds["learn"] += perf_counter() - started
        started = perf_counter()
        self.add(rollout)
        self.seconds["store"] += perf_counter() - started

    def add(self, rollout: Rollout) -> None:
        """Stores all of the rollout, or raises and stores none of it."""
        actor = self.actor
        transitions, reported, shaped_reward = self.adder.prepare(rollout, actor.carries)
        if not self.is_sound(rollout, shaped_reward):
            raise RunError(f"{self.task.config.name}, {first_fault(rollout, shaped_reward, actor.counters.steps)}")
        self.is_adding = True
        self.returns.record(reported, shaped_reward)
        if self.reward_copies.is_possible:
            self.reward_copies.record(rollout)
        self.open_episodes.record(rollout)
        self.adder.add(transitions, actor.carries)
        actor.advance(rollout)
        self.is_adding = False

    def add_whole_steps(self) -> None:
        """After a failure, adds the time steps that the actor completed before it."""
        for length in range(self.actor.pending, 0, -1):
            with suppress(RunError, SystemExit):  # The fault lies in one of these steps, so try fewer.
                self.add(self.envs.rollout.first(length))
                break

    def scale_rewards(self, unit: float) -> None:
        self.replay.sampling.reward_factor[()] = 1 / unit

    def metrics(self) -> dict[str, float]:
        return {"epsilon": self.epsilon}

    def take_episodes(self) -> tuple[Array, dict[str, Array]]:
        return self.returns.take_finished()

    def reported(self) -> set[str]:
        return self.returns.reported()

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        call = EnvCall.of(len(self.calls), self.actor.counters.time_steps, self._config.seed, method, args, kwargs)
        self.has_taken_calls = True
        results = self.envs.call([call], range(self.envs.count))
        self.calls.append(call)
        return results

    def restore_lanes(self, count: int) -> bool:
        """Rebuilds the first lanes' episodes, after an evaluation or a game's restart. Gives False if any was cut."""
        cut = self.open_episodes.restore(list(range(count)))
        self._begin_episodes(cut, cut)
        self.is_exact = self.is_exact and not cut
        return not cut

    def require_fitting(self, trained: TaskSpec, key: str) -> None:
        if self.spec.played_in:
            self.spec.require_id_weights(trained, key, self.task.config.name)
            return
        require_same_spaces(self.task, trained, key)
        if trained.state_width != self.spec.state_width:
            raise ConfigError(key, f"those weights mix by a state of {trained.state_width} values")

    def require_same_as(self, state: SourceState) -> None:
        trained = msgspec.convert(state["task"], TaskSpec)
        self.require_fitting(trained, "env")
        if trained.rooms != self.spec.rooms:
            sizes = (list(spec.rooms.values()) for spec in (self.spec, trained))
            raise ConfigError(
                "env", "its sets now have {} rows, and the replay's have {}. ".format(*sizes) + START_ANEW
            )
        if self._logs:
            self._logs.require_same_as(state)
        if trained.masked != self.spec.masked:
            change = "gives no action mask, and gave one" if trained.masked else "gives an action mask, and gave none"
            raise ConfigError("env", f"{self.task.config.name} now {change} when the run was trained. {START_ANEW}")

    def state_dict(self) -> EnvState:
        saves_replay = self._config.checkpoint.replay
        lists = self.replay.lists
        state: EnvState = {
            "task": msgspec.to_builtins(self.spec),
            "actor": self.actor.state_dict(),
            "returns": self.returns.returns,
            "reward_extremes": self.reward_extremes,
            "reported": sorted(self.reported()),
            "open_episodes": self.open_episodes.state_dict(),
            "calls": self.calls,
            "replay": self._replay_state() if saves_replay else None,
            "is_exact": self.is_exact,
            "id_lists": lists.state_dict(without=None if saves_replay else self.replay.ring.legal) if lists else None,
            "turns": self.adder.state_dict(),
        }
        if self._logs:
            state["data"] = self._logs.fingerprint
        return state

    def load_state_dict(self, state: EnvState, listener: Listener) -> None:
        self.calls = list(map(EnvCall._make, state["calls"]))
        self.has_taken_calls = bool(self.calls)
        lanes = list(range(self.envs.count))
        now = self.actor.counters.time_steps
        cut = until_done(partial(self.open_episodes.rebuild, state["open_episodes"], lanes, self.calls, now))
        if cut:
            listener(Notice(_CUT.format(count=len(cut), lanes=len(lanes)), is_warning=True))
        self.returns.returns[:] = state["returns"]
        self.reward_extremes[:] = state["reward_extremes"]
        self.reported().update(state["reported"])
        self.actor.load_state_dict(state["actor"])
        has_replay = state["replay"] is not None
        if state["replay"] is not None:
            self._load_replay(state["replay"])
        else:
            listener(Notice(_NO_REPLAY, is_warning=True))
        self.adder.load_state_dict(state["turns"])
        self._begin_episodes(cut, cut if has_replay else lanes)
        if self.replay.lists and state["id_lists"]:
            self.replay.lists.load_state_dict(state["id_lists"])
        self.is_exact = state["is_exact"] and not cut and has_replay

    def _replay_state(self) -> StateDict:
        return self.replay.state_dict()

    def _load_replay(self, state: StateDict) -> None:
        self.replay.load_state_dict(state)

    def _begin_episodes(self, restarted: list[int], new_in_replay: list[int]) -> None:
        """Follows a reset of the `restarted` lanes. An empty replay needs a first observation in the others too."""
        self.returns.returns[restarted] = 0
        self.actor.begin_episodes(restarted)
        self.adder.begin_episodes(restarted, new_in_replay)
