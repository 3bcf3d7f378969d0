"""Reward terms. They change what is learned, never what is reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np

from rlrun.config import schema
from rlrun.config.references import load_reference
from rlrun.errors import ConfigError, blaming
from rlrun.records import Array, Rollout
from rlrun.spaces.task import TaskSpec


@dataclass(slots=True)
class Transitions:
    """The first `ticks` ticks of a chunk, as the terms see them: `[ticks, lanes, agents]` or broadcast to it."""

    steps: Rollout
    ticks: int
    sees_ends: bool  # a log does not show what a terminating step led to

    @property
    def obs(self) -> Array:
        return self.steps.obs[: self.ticks]

    @property
    def next_obs(self) -> Array:
        return self.steps.next_obs(self.ticks)

    @property
    def raw_reward(self) -> Array:
        return self.steps.reward[: self.ticks]

    @property
    def terminal(self) -> Array:
        return self.steps.terminal[: self.ticks]

    @property
    def acted(self) -> Array:
        """Terms add nothing for the others."""
        return self.age > 0 if self.steps.alive is None else self.steps.alive[: self.ticks]

    @property
    def age(self) -> Array:
        return self.steps.episode_step[: self.ticks, :, None]

    @property
    def stalled(self) -> Array:
        is_known = self.acted if self.sees_ends else self.acted & ~self.terminal
        return np.asarray(is_known & (self.obs == self.next_obs).all(axis=-1))

    @property
    def succeeded(self) -> Array:
        said = self.steps.success[: self.ticks, :, None]
        return np.where(said < 0, self.raw_reward > 0, said > 0)


Term = Callable[[Array, Transitions], Array]
"""The reward so far and the moves give the new reward."""
Potential = Callable[[Array, Array], Array]
"""Of observations, where a mask says that it is needed; 0 elsewhere."""


class Shaping:
    """`cells` is the environment's map, where it has one. `shaped` holds the last chunk's rewards."""

    def __init__(
        self,
        terms: Sequence[schema.AnyTerm],
        steps: Rollout,
        spec: TaskSpec,
        gamma: float,
        cells: Array | None,
        sees_ends: bool = True,
    ) -> None:
        self._steps, self._sees_ends = steps, sees_ends
        self._terms = [_build(term, f"shaping[{index}]", spec, gamma, cells) for index, term in enumerate(terms)]
        self.shaped = np.zeros_like(steps.reward) if terms else steps.reward

    def apply(self, ticks: int) -> None:
        if not self._terms:
            return
        transitions = Transitions(self._steps, ticks, self._sees_ends)
        reward = transitions.raw_reward
        for term in self._terms:
            reward = term(reward, transitions)
        self.shaped[:ticks] = reward


def _build(term: schema.AnyTerm, key: str, spec: TaskSpec, gamma: float, cells: Array | None) -> Term:
    match term:
        case schema.GoalDistance():
            closeness = term.scale * _goal_closeness(_require_map(cells, key), key)
            return _potential_based(lambda obs, needed: needed * closeness[obs[..., 0]], gamma)
        case schema.Potential():
            return _potential_based(_users_potential(term.function, f"{key}.function", spec), gamma)
        case schema.GridProgress():
            return _grid_progress(_require_map(cells, key))
        case schema.Outcome():
            return lambda reward, transitions: (
                reward + transitions.terminal * np.where(transitions.succeeded, term.success, term.failure)
            )
        case schema.Terminal():
            return lambda reward, transitions: reward + transitions.terminal * term.reward
        case schema.EveryStep():
            return lambda reward, transitions: reward + transitions.acted * term.reward
        case schema.Stall():
            return lambda reward, transitions: reward + transitions.stalled * term.reward
        case schema.Scale():
            return lambda reward, _: reward * term.factor
        case schema.Clip():
            return lambda reward, _: reward.clip(term.low, term.high)
        case schema.Function():
            return _users_reward(term.function, f"{key}.function", spec)
    assert_never(term)


def _potential_based(potential: Potential, gamma: float) -> Term:
    """Ng et al., 1999. The potential is 0 at termination, and not at truncation."""

    def term(reward: Array, transitions: Transitions) -> Array:
        acted = transitions.acted
        return (
            reward
            + gamma * potential(transitions.next_obs, acted & ~transitions.terminal)
            - potential(transitions.obs, acted)
        )

    return term


def _goal_closeness(cells: Array, key: str) -> Array:
    goals = np.argwhere(cells == "G")
    if not len(goals):
        raise ConfigError(key, "goal_distance needs a goal (G) on the map")
    distance = np.abs(np.argwhere(np.ones(cells.shape))[:, None] - goals).sum(axis=2).min(axis=1)
    return np.asarray(1 - distance / max(distance.max(), 1))


def _grid_progress(cells: Array) -> Term:
    rows, columns = np.indices(cells.shape)
    area = ((rows + 1) * (columns + 1)).ravel()

    def term(reward: Array, transitions: Transitions) -> Array:
        progress = 0.1 * (area[transitions.next_obs[..., 0]] - transitions.age / 2) / cells.size
        return np.where((transitions.raw_reward == 0) & ~transitions.terminal, reward + progress, reward)

    return term


def _users_potential(reference: str, key: str, spec: TaskSpec) -> Potential:
    function, members = load_reference(reference, key), spec.members

    def potential(obs: Array, needed: Array) -> Array:
        values = np.zeros(needed.shape)
        with blaming(reference):
            for at in zip(*np.nonzero(needed), strict=True):
                values[at] = float(function(members[at[-1]].observation.decode(obs[at])))
        return values

    return potential


def _users_reward(reference: str, key: str, spec: TaskSpec) -> Term:
    function, members = load_reference(reference, key), spec.members

    def term(reward: Array, transitions: Transitions) -> Array:
        shaped, obs, next_obs = reward.copy(), transitions.obs, transitions.next_obs
        at: Any
        with blaming(reference):
            for at in zip(*np.nonzero(transitions.acted), strict=True):
                member, terminated = members[at[-1]], bool(transitions.terminal[at])
                before, after = member.observation.decode(obs[at]), member.observation.decode(next_obs[at])
                action = member.action.decode(int(transitions.steps.action[at]))
                shaped[at] = float(function(before, action, float(reward[at]), after, terminated))
        return shaped

    return term


def _require_map(cells: Array | None, key: str) -> Array:
    if cells is None:
        raise ConfigError(
            key, "needs a map and cell numbers as observations (FrozenLake, CliffWalking); see `potential`"
        )
    return cells
