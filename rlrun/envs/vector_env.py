"""The interface of a vector environment, and what those with a copy of the environment for each lane share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rlrun.envs.adapter import Adapter
from rlrun.envs.calls import EnvCall
from rlrun.envs.info import info_numbers
from rlrun.envs.making.copies import Copy
from rlrun.envs.making.make import set_render_mode, takes_render_mode
from rlrun.envs.task import Task
from rlrun.errors import CannotBuildError, RunError, UserCodeError, blaming
from rlrun.kernels.compiled import kernel, random_bits
from rlrun.records import Array, Rollout
from rlrun.seeds import derive_key, episode_seed

LaneRows = tuple[Any, Any, Any, Any]
"""Views of one lane's observations, masks, `alive` flags and global state in one row of a rollout, or None."""


class VectorEnvSetup(NamedTuple):
    """Where a vector environment writes, and which episodes it plays."""

    rollout: Rollout
    seed: int
    stream: str  # This names a family of episode seeds, so that training and evaluation never share an episode.
    first_lane: int = 0  # In a worker, this is the run's number for the worker's lane 0.
    render_mode: str | None = None
    lanes_share_episodes: bool = False  # If it is set, an episode's seed does not depend on the lane that plays it.


class VectorEnv(ABC):
    """Steps `count` copies of an environment, called lanes, and writes what happens into `rollout`.

    The rollout's arrays are `[T, lanes, agents, ...]`. The caller writes `rollout.action[t]` and calls `step(t)`.
    A lane whose episode ends is reset within the same step. Subclasses are listed in `registry.KINDS`.
    Whatever needs closing is built through `task.copies`, which closes it at the end of the command.
    """

    can_replay_actions = False
    """Whether an episode follows from its number and its actions, so that a resumed run can rebuild it."""
    compiled_step: Callable[[int], None] | None = None
    """`step` as a kernel from `bind`, if it is one. A program can then hold it."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        self.task = task
        self.rollout = setup.rollout
        self.count = setup.rollout.action.shape[1]
        self._setup = setup
        self.before_reset: Callable[[], None] | None = None  # It is called while the last frame can still be drawn.
        self.stage: int | None = None  # If it is set, a curriculum is told this in place of the episode's number.
        self.rollout.success[:] = -1

    @abstractmethod
    def restart(self, episodes: dict[int, int]) -> None:
        """Reset each lane of `{lane: episode number}`, and write its first observation and mask into row 0."""

    @abstractmethod
    def step(self, t: int) -> None:
        """Take `rollout.action[t]`, `[lanes, agents]`, and write the outcome.

        Rewards and flags go into row `t`, and the next observations and masks into row `t + 1`. Where an episode
        ends, its last observation goes into `final_obs[t]`, and row `t + 1` holds the first of the next episode.
        """

    def replay_action(self, lane: int, action: Array) -> bool:
        """Take `action`, `[agents]`, in one lane and write the observation into row 0. Returns False at an end."""
        raise NotImplementedError(f"{type(self).__name__} cannot step one lane alone")

    def replay_actions(self, actions: dict[int, Array]) -> list[int]:
        """Does `replay_action` for each of `{lane: action}`. Gives the lanes whose episodes go on."""
        return [lane for lane, action in actions.items() if self.replay_action(lane, action)]

    def call(self, calls: Sequence[EnvCall], lanes: Sequence[int]) -> list[Any]:
        """Make those calls on these lanes' copies that they have not taken yet. Returns each lane's last result."""
        raise RunError("call_envs needs a copy for each lane, and a vector form, Atari or compiled code has none")

    def explain(self, error: Exception) -> NoReturn:
        """Raises an error that names the cause, after `compiled_step` has failed."""
        raise error

    def render(self) -> Any:
        """Return lane 0's frame. The vector environment must have been opened with a render mode."""
        raise NotImplementedError(f"{type(self).__name__} is for training alone")

    def _seed_for(self, lane: int, episode: int) -> int:
        setup = self._setup
        lane = 0 if setup.lanes_share_episodes else setup.first_lane + lane
        if self.task.is_compiled:
            return compiled_episode_seed(derive_key(setup.seed, setup.stream), lane, episode)
        return episode_seed(setup.seed, setup.stream, lane, episode)


@kernel
def compiled_episode_seed(key: int, lane: int, episode: int) -> int:
    """Takes the place of `episode_seed` for a `CompiledEnv`, whose resets run without Python."""
    return int(np.int64(random_bits(random_bits(key, lane), episode) >> np.uint64(1)))


def success_of(reported: Any, where: str) -> int:
    """Gives `is_success` as the rollout holds it."""
    if reported is None:
        return -1
    if isinstance(reported, str | Mapping) or np.size(reported) != 1:
        raise RunError(f"{where}: info['is_success'] is {reported!r}, and must be one true or false")
    return bool(np.asarray(reported).item())


class CopyPerLaneEnv(VectorEnv):
    """A vector environment that steps its copies one after the other."""

    can_replay_actions = True

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        out = self.rollout
        self._copies = self._take_copies()
        self._episodes = [0] * self.count
        self._episode_steps = [0] * self.count
        source = task.mask_source
        is_adapted = bool(task.spec.team)
        self._mask_readers = [source.reader(one.env.env if is_adapted else one.env) for one in self._copies if source]
        self._rows = self._views(out.obs, out.legal, out.alive, out.global_state)
        self._final_rows = self._views(out.final_obs, out.final_legal, out.final_alive, out.final_global_state)

    def restart(self, episodes: dict[int, int]) -> None:
        for lane, episode in episodes.items():
            self._begin_episode(lane, episode, 0)

    def call(self, calls: Sequence[EnvCall], lanes: Sequence[int]) -> list[Any]:
        results = dict.fromkeys(lanes)
        for call in calls:
            behind = {lane: self._copies[lane] for lane in lanes if self._copies[lane].calls_taken <= call.number}
            results |= {lane: call.make_on(copy, self.task.config.name) for lane, copy in behind.items()}
            for copy in behind.values():
                copy.calls_taken = call.number + 1
        return list(results.values())

    def render(self) -> Any:
        with blaming(f"{self.task.config.name}'s render"):
            return self._copies[0].call(self._copies[0].env.render)

    @abstractmethod
    def _reset(self, lane: int, seed: int, rows: LaneRows) -> None:
        """Reset one copy, and write its first observation into `rows`."""

    def _take_copies(self) -> list[Copy]:
        mode = self._setup.render_mode
        return [self._copy_that_draws(mode)] if mode else self.task.copies.take(self.count)

    def _copy_that_draws(self, mode: str) -> Copy:
        """Builds a copy with this render mode if the constructor takes one. Else it sets the first copy's mode."""
        if takes_render_mode(self.task.config):
            with suppress(CannotBuildError):
                return self.task.copies.add(render_mode=mode)
        env = self.task.copies.first.env
        if isinstance(env, Adapter):
            env.set_render_mode(mode)
        else:
            set_render_mode(env, mode)
        return self.task.copies.first

    def _sought_mask(self, lane: int, agent: Any = None) -> Any:
        """Return the mask from the task's `mask_source`. `agent` is the environment's own name for one."""
        return self._copies[lane].call(self._mask_readers[lane], agent)

    def _success(self, lane: int, reported: Any) -> int:
        return -1 if reported is None else success_of(reported, self._where(lane))

    def _record_info(self, t: int, lane: int, info: Mapping[str, Any]) -> None:
        """Stores `is_success` and the numbers of `log.info`, from the last info of one agent's episode."""
        self.rollout.success[t, lane, 0] = self._success(lane, info.get("is_success"))
        if self.rollout.info is not None:
            self.rollout.info[t, lane] = info_numbers([info], self.task, self._where(lane))

    def _end_episode(self, t: int, lane: int) -> None:
        if self.before_reset:
            self.before_reset()
        self._begin_episode(lane, self._episodes[lane] + 1, t + 1)

    def _begin_episode(self, lane: int, episode: int, row: int) -> None:
        self._episodes[lane] = episode
        self._episode_steps[lane] = 0
        self._reset(lane, self._seed_for(lane, episode), self._rows[row][lane])

    def _located(self, work: Callable[..., Any], lane: int, *args: Any) -> Any:
        """Call `work(lane, *args)`, and add the lane and the step to its errors."""
        try:
            return work(lane, *args)
        except (ValueError, UserCodeError) as error:
            kind = UserCodeError if isinstance(error, UserCodeError) else RunError
            raise kind(f"{self._where(lane)}: {error}") from error.__cause__

    def _where(self, lane: int) -> str:
        moment = f"step {self._episode_steps[lane]} of episode {self._episodes[lane]}"
        return f"{self.task.config.name}, lane {self._setup.first_lane + lane}, {moment}"

    def _columns_of_one_agent(self) -> list[Any]:
        """Gives each time step's actions, episode steps, rewards, terminal flags and ends, each `[lanes]`.

        They are memoryviews, which take one number several times as fast as an array does.
        """
        out = self.rollout
        actions = [row if self.task.spec.action.branched else row[:, 0].data for row in out.action]
        fields = (out.episode_step, out.reward[..., 0], out.terminal[..., 0], out.episode_end)
        return [(row, *(field[t].data for field in fields)) for t, row in enumerate(actions)]

    def _views(self, obs: Array, *others: Array | None) -> list[list[Any]]:
        """Return `LaneRows` by row and lane, since slicing at every step is slow. Only a team keeps the agent axis."""
        agents = slice(None) if self.task.config.is_team else 0

        def rows(row: int, lane: int) -> tuple[Array | None, ...]:
            return tuple(None if array is None else array[row, lane, agents] for array in (obs, *others))

        return [[rows(row, lane) for lane in range(self.count)] for row in range(len(obs))]


class AdapterVectorEnv(CopyPerLaneEnv):
    """Steps copies that are `Adapter`s, whose agents may differ in their spaces."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._members = task.spec.members
        self._decoders = [member.action.decoder() for member in self._members]
        self._writers = [(member.observation.writer(), member.observation.width) for member in self._members]
        self._pickable = task.spec.observation.pickable
        self._gave_a_mask: set[int] = set()

    def _reset(self, lane: int, seed: int, rows: LaneRows) -> None:
        self._located(self._reset_copy, lane, seed, rows)

    @abstractmethod
    def _reset_copy(self, lane: int, seed: int, rows: LaneRows) -> None:
        """Does the work of `_reset`. It may raise `ValueError`."""

    def _mask_of(self, lane: int, agent: int, usual: Any) -> Any:
        """Gives the agent's mask from the task's `mask_source`, or else the `usual` one of its convention."""
        return self._sought_mask(lane, self._copies[lane].env.agent_key(agent)) if self._mask_readers else usual

    def _write_mask(self, agent: int, mask: Any, row: Array) -> None:
        """Leaves `row` as it is if the agent has never had a mask."""
        if mask is not None:
            self._gave_a_mask.add(agent)
            self._members[agent].action.write_mask(mask, row)
        elif agent in self._gave_a_mask:
            raise ValueError("there is no action mask, and an earlier step gave one")

    def _record_end(self, t: int, lane: int, has_ended: bool, infos: Any) -> None:
        rollout = self.rollout
        rollout.episode_step[t, lane] = self._episode_steps[lane]
        rollout.episode_end[t, lane] = has_ended
        if has_ended and rollout.info is not None:
            listed = infos if isinstance(infos, list | tuple | np.ndarray) else [infos]
            rollout.info[t, lane] = info_numbers(listed, self.task, self._where(lane))
