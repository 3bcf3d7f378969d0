"""All lanes of a `CompiledEnv`, stepped in one compiled call.

The kernels call the user's functions by their addresses, so the cached kernels hold none of the user's code.
"""

import sys
from typing import Any, NamedTuple, NoReturn

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from rlrun.envs.compiled.env import OUTCOME, CompiledEnv
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv, VectorEnvSetup, compiled_episode_seed
from rlrun.errors import RunError, UserCodeError
from rlrun.kernels.compiled import bind, copy_into, inlined, kernel, row_of
from rlrun.kernels.program import address_of_function
from rlrun.records import Array, Rollout
from rlrun.seeds import derive_key


class Lanes(NamedTuple):
    """The first four arrays have a row for each lane."""

    state: Array
    rng: Array
    episode: Array
    episode_step: Array
    step_limit: int
    limit_is_truncation: bool
    key: int
    first_lane: int  # or -1 if an episode's seed does not depend on its lane
    functions: tuple[int, int, int, int]  # the addresses, in the order of `Functions`


class LastCall(NamedTuple):
    """What it takes to repeat a call that failed. `place` holds the lane, and the time step or -1 for a reset."""

    state: Array
    rng: Array
    place: Array


class Spaces(NamedTuple):
    """The arrays that the user's functions get, and what turns them into stored rows and back."""

    obs: Array
    flat_obs: Array
    obs_starts: Array  # of each entry of a Discrete or MultiDiscrete; else it is empty
    obs_sizes: Array
    is_one_hot: bool
    action: Array | None  # for several dimensions
    flat_action: Array
    action_values: Array  # of each choice, with the dimensions joined end to end
    action_starts: Array  # where each dimension begins among those; for a Discrete, its first action
    action_sizes: Array


def _caller(result: Any) -> Any:
    def call(context: Any, address: Any, arguments: Any) -> Any:
        """Calls a compiled function, and raises what it raises."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention = context.call_conv
            pointer = builder.inttoptr(values[0], convention.get_function_type(result, arguments.types).as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            status, value = convention.call_function(builder, pointer, result, arguments.types, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return result(numba.int64, arguments), generate

    return intrinsic(call)


_call: Any = _caller(numba.void)
_call_for_outcome: Any = _caller(OUTCOME)


@inlined
def _fill(values: Array, value: Any) -> None:
    for index in range(len(values)):
        values[index] = value


@inlined
def _observe(lanes: Lanes, spaces: Spaces, lane: int, row: Array) -> None:
    values = spaces.flat_obs
    _fill(values, 0)
    _call(lanes.functions[2], (lanes.state[lane], spaces.obs))
    if not len(spaces.obs_sizes):
        is_finite = True
        for index in range(len(values)):
            row[index] = values[index]
            is_finite &= abs(row[index]) < np.inf
        if not is_finite:
            raise ValueError("the observation is not finite")
        return
    _fill(row, 0)
    offset = 0
    for index in range(len(values)):
        choice = np.int64(values[index]) - spaces.obs_starts[index]
        if not 0 <= choice < spaces.obs_sizes[index]:
            raise ValueError("the observation is outside its space")
        row[offset + choice * spaces.is_one_hot] = 1 if spaces.is_one_hot else choice
        offset += spaces.obs_sizes[index]


@inlined
def _write_mask(lanes: Lanes, lane: int, legal: Any, row: int, is_terminal: bool) -> None:
    if legal is not None:
        mask = row_of(legal[row, lane], 0)
        _fill(mask, is_terminal)
        if not is_terminal:
            _call(lanes.functions[3], (lanes.state[lane], mask))


@inlined
def _transition(lanes: Lanes, spaces: Spaces, action: Any, lane: int, stored: Array) -> Any:
    """`stored` is the action's index, or a choice for each branch."""
    if action is None:
        chosen = stored[0] + spaces.action_starts[0]
        return _call_for_outcome(lanes.functions[1], (lanes.state[lane], chosen, lanes.rng[lane]))
    rest = stored[0]
    for index in range(len(spaces.flat_action) - 1, -1, -1):
        rest, choice = divmod(rest, spaces.action_sizes[index])
        choice = choice if len(stored) == 1 else stored[index]
        spaces.flat_action[index] = spaces.action_values[spaces.action_starts[index] + choice]
    return _call_for_outcome(lanes.functions[1], (lanes.state[lane], action, lanes.rng[lane]))


@inlined
def _remember(last: LastCall, lanes: Lanes, lane: int, t: int) -> None:
    copy_into(last.state, lanes.state[lane])
    copy_into(last.rng, lanes.rng[lane])
    last.place[0] = lane
    last.place[1] = t


@kernel
def _reset(
    lanes: Lanes, spaces: Spaces, last: LastCall, obs: Array, legal: Any, row: int, lane: int, episode: int
) -> None:
    lanes.episode[lane] = episode
    lanes.episode_step[lane] = 0
    _fill(lanes.state[lane], 0)
    lanes.rng[lane, 0] = compiled_episode_seed(
        lanes.key, 0 if lanes.first_lane < 0 else lanes.first_lane + lane, episode
    )
    lanes.rng[lane, 1] = 0
    _remember(last, lanes, lane, -1)
    _call(lanes.functions[0], (lanes.state[lane], lanes.rng[lane]))
    _observe(lanes, spaces, lane, row_of(obs[row, lane], 0))
    _write_mask(lanes, lane, legal, row, False)


@kernel
def _step(
    lanes: Lanes, spaces: Spaces, last: LastCall, rows: Any, rollout: Rollout, first: int, end: int, t: int
) -> None:
    """Steps the lanes from `first` to `end`. `rows` are `obs` and `final_obs`, viewed in their values' type."""
    for lane in range(first, end):
        lanes.episode_step[lane] += 1
        _remember(last, lanes, lane, t)
        reward, terminal = _transition(lanes, spaces, spaces.action, lane, rollout.action[t, lane])
        is_at_limit = lanes.episode_step[lane] >= lanes.step_limit
        rollout.episode_end[t, lane] = has_ended = terminal or is_at_limit
        terminal = terminal and not (is_at_limit and lanes.limit_is_truncation)
        rollout.reward[t, lane, 0] = reward
        rollout.terminal[t, lane, 0] = terminal
        rollout.episode_step[t, lane] = lanes.episode_step[lane]
        _observe(lanes, spaces, lane, row_of(rows[1][t, lane] if has_ended else rows[0][t + 1, lane], 0))
        if has_ended:
            _write_mask(lanes, lane, rollout.final_legal, t, terminal)
            _reset(lanes, spaces, last, rows[0], rollout.legal, t + 1, lane, lanes.episode[lane] + 1)
        else:
            _write_mask(lanes, lane, rollout.legal, t + 1, False)


class CompiledVectorEnv(VectorEnv):
    can_replay_actions = True

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        rollout = self.rollout
        self._env: CompiledEnv = task.copies.first.env.unwrapped
        addresses: Any = tuple(address_of_function(one) if one else 0 for one in self._env.compiled)
        self._lanes = lanes = Lanes(
            state=np.zeros((self.count, self._env.state_size)),
            rng=np.zeros((self.count, 2), np.uint64),
            episode=np.zeros(self.count, np.int64),
            episode_step=np.zeros(self.count, np.int64),
            step_limit=task.step_limit or sys.maxsize,
            limit_is_truncation=task.config.limit_is_truncation,
            key=derive_key(setup.seed, setup.stream),
            first_lane=-1 if setup.lanes_share_episodes else setup.first_lane,
            functions=addresses,
        )
        self._last = LastCall(np.zeros(self._env.state_size), np.zeros(2, np.uint64), np.zeros(2, np.int64))
        observation = task.spec.observation
        dtype = observation.dtype if observation.kind == "index" else observation.parts[0].stored_as
        rows = (rollout.obs.view(dtype), rollout.final_obs.view(dtype))
        fixed = (lanes, self._spaces(), self._last)
        self._reset = bind(_reset, *fixed, rows[0], rollout.legal, then=(int, int, int))
        self._step_some = bind(_step, *fixed, rows, rollout, then=(int, int, int))
        self.compiled_step = bind(_step, *fixed, rows, rollout, 0, self.count, then=(int,))

    def restart(self, episodes: dict[int, int]) -> None:
        try:
            for lane, episode in episodes.items():
                self._reset(0, lane, episode)
        except Exception as error:
            self.explain(error)

    def step(self, t: int) -> None:
        assert self.compiled_step
        try:
            self.compiled_step(t)
        except Exception as error:
            self.explain(error)

    def replay_action(self, lane: int, action: Array) -> bool:
        rollout = self.rollout
        rollout.action[0, lane] = action
        try:
            self._step_some(lane, lane + 1, 0)
        except Exception as error:
            self.explain(error)
        for rows in (rollout.obs, rollout.legal):
            if rows is not None:
                rows[0, lane] = rows[1, lane]
        return not rollout.episode_end[0, lane]

    def explain(self, error: Exception) -> NoReturn:
        spec, last = self.task.spec, self._last
        lane, t = last.place.tolist()
        moment = f"step {self._lanes.episode_step[lane]} of episode {self._lanes.episode[lane]}"
        where = f"{self.task.config.name}, lane {self._setup.first_lane + lane}, {moment}"
        action = None
        if t >= 0:
            action = self._env.as_action(spec.action.decode(spec.action.of_each_agent(self.rollout.action[t, lane])[0]))
        try:
            obs = self._env.play_interpreted(last.state, last.rng, action)
            spec.observation.writer()(obs, np.zeros_like(self.rollout.obs[0, 0, 0]))
        except UserCodeError as found:
            raise UserCodeError(f"{where}: {found}") from found.__cause__
        except ValueError as found:
            error = found
        raise RunError(f"{where}: {error}") from None

    def _spaces(self) -> Spaces:
        observation, action = self.task.spec.observation, self.task.spec.action
        (part,) = observation.parts
        obs = self._env.empty_observation()
        chosen = self._env.as_action(np.zeros(len(action.sizes)))
        return Spaces(
            obs=obs,
            flat_obs=obs.reshape(-1),
            obs_starts=np.array(part.starts, np.int64),
            obs_sizes=np.array(part.sizes, np.int64),
            is_one_hot=observation.kind != "index",
            action=chosen if action.shape else None,
            flat_action=chosen.reshape(-1),
            action_values=action.choice_values().astype(chosen.dtype),
            action_starts=np.cumsum((0, *action.sizes[:-1])) if action.shape else np.array(action.starts, np.int64),
            action_sizes=np.array(action.sizes, np.int64),
        )
