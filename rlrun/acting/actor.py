"""The Actor seam: `collect(T) -> Rollout`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np

from rlrun.acting.history import copy_bytes, push_inputs, reset_carries
from rlrun.actions.exploring import explorer
from rlrun.actions.sets import action_set
from rlrun.config.schema import Schedule, follows, value_at
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import RunError
from rlrun.kernels.compiled import Step, bind, step_of
from rlrun.networks.network import Network
from rlrun.networks.noise import draw_noise, noise_step
from rlrun.records import ActionRequest, Array, Counters, Rollout, SelectActions, StateDict
from rlrun.seeds import derive_key
from rlrun.spaces.inputs import NO_ACTION, InputLayout, blank_for, push_row

MakeSelector = Callable[..., SelectActions]
"""Takes an example of the actor's requests, and for ids their `lists`. Gives the function that answers requests."""


@dataclass(frozen=True)
class Exploration:
    """Epsilon-greedy exploration from the random stream `key`. With `uses_noise`, a noisy network draws noise too."""

    epsilon: float | Schedule
    key: int
    uses_noise: bool
    longest_repeat: int = 1
    longest_wait: int = 0
    mixes: bool = False
    """Whether the other actions are drawn at the network's temperature."""
    together: float = 0.0
    """The share of steps in which a whole team acts at random."""


def for_lists_of(envs: VectorEnv, make_selector: MakeSelector) -> MakeSelector:
    """Passes a live game's lists of ids on to the selector."""
    return partial(make_selector, lists=envs.task.id_lists) if envs.task.id_lists else make_selector


class Actor:
    """Steps every lane. It owns exploration, input stacking and the carry, and leaves greedy actions to a selector.

    Its random numbers follow from `counters`. It adds its time to the entries "env" and "act" of `seconds`.
    `pending` is the number of whole time steps that it has taken since the last `advance`. With memory, `carries`,
    `[T + 1, lanes, agents, memory_size]`, holds what the agents remembered before each time step.
    """

    carries: Array | None

    def __init__(
        self,
        envs: VectorEnv,
        network: Network,
        make_selector: MakeSelector,
        exploration: Exploration,
        counters: Counters,
    ) -> None:
        self._take_envs(envs, exploration, counters)
        self._noise_key = derive_key(exploration.key, "noise")

        rollout = envs.rollout
        *shape, width = rollout.obs.shape
        self._layout = network.layout
        self._stacks = network.layout != InputLayout()
        self.inputs = (
            np.zeros((*shape, self._layout.row_width(width)), rollout.obs.dtype) if self._stacks else rollout.obs
        )
        size = network.config.carry_width
        self.carries = np.zeros((*shape, size), np.float32) if size else None
        self._after_step = self._history_calls(network)
        self._carried += [field for field in (self.carries, self.inputs if self._stacks else None) if field is not None]

        self._requests = self._new_requests(network.noise_width * exploration.uses_noise)
        self._alive = [_row(rollout.alive, t) for t in range(len(rollout.action))]
        like = (self._alive[0], self._requests[0])
        self._explore = explorer(
            action_set(network.task), exploration.key, exploration.longest_repeat, *like, exploration.together
        )
        self.select_actions = for_lists_of(envs, make_selector)(self._requests[0])

    def _take_envs(self, envs: VectorEnv, exploration: Exploration, counters: Counters) -> None:
        """Sets up what does not depend on a network."""
        self.envs = envs
        self.exploration = exploration
        self.counters = counters
        self.seconds = {"env": 0.0, "act": 0.0}
        self.pending = 0
        self.carries = None
        self.first = cache(envs.rollout.first)
        self._counts_episodes = follows(exploration.epsilon, "episodes")
        self._carried = [field for field in envs.rollout[:4] if field is not None]

    @property
    def epsilon(self) -> float:
        counters = self.counters
        steps = max(counters.steps - counters.waited_time_steps * self.envs.count, 0)
        return value_at(self.exploration.epsilon, steps, counters.episodes, counters.seconds)

    def collect(self, length: int) -> Rollout:
        """Takes `length` time steps. The rollout is a view of buffers that stay valid until `advance`."""
        envs = self.envs
        started = perf_counter()
        env_seconds = 0.0
        epsilon: Any = self.exploration.epsilon
        scheduled = self._scheduled_epsilons() if isinstance(epsilon, Schedule) else None
        for t in range(length):
            self.choose(t, next(scheduled) if scheduled else epsilon)
            before_step = perf_counter()
            envs.step(t)
            env_seconds += perf_counter() - before_step
            self.follow(t)
            self.pending = t + 1
        self.seconds["env"] += env_seconds
        self.seconds["act"] += perf_counter() - started - env_seconds
        return self.first(length)

    def choose(self, t: int, epsilon: float) -> None:
        """Writes the actions of the rollout's time step `t`."""
        request = self._requests[t]
        time_step = self.counters.time_steps + t
        greedy = self._explore(self._alive[t], request, time_step, epsilon)
        if greedy < 0:
            raise self.no_legal_action(t)
        if greedy or request.carry is not None:  # The carry advances on steps that explore too.
            if request.noise is not None:
                draw_noise(request.noise, self._noise_key, time_step)
            self.select_actions(request)

    def follow(self, t: int) -> None:
        """Writes the inputs and the carries that follow that time step."""
        for follow_step in self._after_step:
            follow_step(t)

    def advance(self, rollout: Rollout) -> None:
        """Counts a rollout once it is stored, and makes its last row the first. Until then, it can be discarded."""
        counters = self.counters
        length = len(rollout.action)
        if counters.waited_time_steps == counters.time_steps:
            for reward in rollout.reward:
                if not self._goes_on_waiting(counters.waited_time_steps, reward):
                    break
                counters.waited_time_steps += 1
        counters.time_steps += length
        self.pending = 0
        self.carry_over(length)

    def carry_over(self, length: int) -> None:
        for array in self._carried:
            array[0] = array[length]

    def begin_episodes(self, lanes: list[int]) -> None:
        """Clears the frames and carries of lanes that have just been restarted."""
        if self.carries is not None:
            self.carries[0, lanes] = 0
        for lane in lanes if self._stacks else ():
            for agent, (row, obs) in enumerate(zip(self.inputs[0, lane], self.envs.rollout.obs[0, lane], strict=True)):
                push_row(
                    row, row, obs, self._layout, blank_for(obs.dtype), True, self._shown_index(lane, agent), NO_ACTION
                )

    def state_dict(self) -> StateDict:
        state = {"inputs": self.inputs[0]} if self._stacks else {}
        return state if self.carries is None else state | {"carry": self.carries[0]}

    def load_state_dict(self, state: StateDict) -> None:
        if self._stacks:
            self.inputs[0] = state["inputs"]
        if self.carries is not None:
            self.carries[0] = state["carry"]

    # These four give `collect` and `advance` for time step 0 as steps of a program. Their arguments are variables.

    def exploring_step(self, time_step: Array, epsilon: Array, greedy: Array) -> Step:
        return step_of(self._explore, self._alive[0], self._requests[0], time_step, epsilon, result=greedy)

    def selecting_steps(self, time_step: Array) -> list[Step]:
        request = self._requests[0]
        drawing = [] if request.noise is None else [noise_step(request.noise, self._noise_key, time_step)]
        return [*drawing, step_of(self.select_actions, request)]

    def history_steps(self) -> list[Step]:
        return [step_of(follow_step, 0) for follow_step in self._after_step]

    def advancing_steps(self) -> list[Step]:
        return [Step(copy_bytes, tuple(row.reshape(-1).view(np.uint8) for row in rows[:2])) for rows in self._carried]

    def _shown_index(self, lane: int, agent: int) -> int:
        """Gives the index that this agent's input row shows at an episode's start."""
        return agent

    def _new_requests(self, noise_width: int) -> list[ActionRequest]:
        """Gives a request for each time step, made of views."""
        rollout, carries = self.envs.rollout, self.carries
        noise = np.zeros((rollout.reward[0].size, noise_width), np.float32) if noise_width else None
        is_greedy = np.zeros(rollout.action.shape[1:], bool)
        dice = np.zeros(is_greedy.shape, np.uint64) if self.exploration.mixes else None
        return [
            ActionRequest(
                self.inputs[t],
                _row(rollout.legal, t),
                noise,
                is_greedy,
                action,
                carry=_row(carries, t),
                next_carry=_row(carries, t + 1),
                dice=dice,
            )
            for t, action in enumerate(rollout.action)
        ]

    def _history_calls(self, network: Network) -> list[Callable[[int], None]]:
        """Gives the calls that write the next inputs and carries after each time step."""
        rollout = self.envs.rollout
        steps = []
        if self._stacks:
            blank = blank_for(rollout.obs.dtype)
            steps.append(bind(push_inputs, self.inputs, rollout, network.layout, blank, then=(int,)))
        if self.carries is not None:
            steps.append(bind(reset_carries, self.carries, rollout, then=(int,)))
        return steps

    def _scheduled_epsilons(self) -> Iterator[float]:
        """Yields epsilon before each time step of a rollout. It must not depend on where the rollout began."""
        counters = self.counters
        rollout, lanes = self.envs.rollout, self.envs.count
        episodes, waited = counters.episodes, counters.waited_time_steps
        for t in count():
            steps = counters.steps + (t - waited) * lanes
            yield value_at(self.exploration.epsilon, steps if steps > 0 else 0, episodes, counters.seconds)
            if self._counts_episodes:
                episodes += int(np.count_nonzero(rollout.episode_end[t]))
            if waited == counters.time_steps + t:
                waited += self._goes_on_waiting(waited, rollout.reward[t])

    def _goes_on_waiting(self, waited: int, reward: Array) -> bool:
        """Epsilon's schedule waits for a first reward, since the greedy action is arbitrary until then."""
        return waited * self.envs.count < self.exploration.longest_wait and not reward.any()

    def no_legal_action(self, t: int) -> RunError:
        lane, agent = np.argwhere(~np.asarray(self._requests[t].legal).any(axis=-1))[0]
        return RunError(
            f"{self.envs.task.config.name}, lane {lane}: agent {agent} has no legal action, and its episode "
            "goes on; the environment must terminate there or allow an action"
        )


def _row(array: Array | None, t: int) -> Array | None:
    return None if array is None else array[t]
