"""Reward terms. They change what is learned, never what is reported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, assert_never

import numpy as np

from rlrun.config import schema
from rlrun.config.references import load_reference
from rlrun.errors import ConfigError, blaming
from rlrun.kernels.compiled import bind, kernel
from rlrun.records import Array, Rollout
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec
from rlrun.system.generators import generator_states

WATCHED_ROLLOUTS = 200


@dataclass(slots=True)
class RolloutView:
    """A rollout as the terms see it. Each property is `[T, lanes, agents]`, or broadcasts to that."""

    rollout: Rollout
    knows_final_obs: bool
    """Whether a terminating step's next observation is known. In logs, live games and self-play it is not."""

    @property
    def obs(self) -> Array:
        return self.rollout.obs[:-1]

    @property
    def terminal(self) -> Array:
        return self.rollout.terminal

    @property
    def acted(self) -> Array:
        """Marks the agents that acted. A term adds nothing for the others."""
        return self.rollout.episode_step[..., None] > 0 if self.rollout.alive is None else self.rollout.alive[:-1]

    @property
    def stalled(self) -> Array:
        is_known = self.acted if self.knows_final_obs else self.acted & ~self.terminal
        return np.asarray(is_known & (self.obs == self.rollout.next_obs()).all(axis=-1))

    @property
    def succeeded(self) -> Array:
        """Where the environment reports no success, a positive last reward counts as one."""
        reported = self.rollout.success
        return np.where(reported < 0, self.rollout.reward > 0, reported > 0)


RewardTerm = Callable[[Array, RolloutView], Array]
"""Takes the reward as the earlier terms left it, and gives the new reward."""
PotentialFunction = Callable[[Array, Array], Array]
"""Takes observations and a mask, and gives their potentials where the mask is set and 0 elsewhere."""


class Shaping:
    """Applies the terms in order. `cells` is the environment's map, where it has one.

    With `lists`, a rollout's actions are positions in them, and a user's function gets the ids.
    """

    def __init__(
        self,
        terms: Sequence[schema.AnyTerm],
        spec: TaskSpec,
        gamma: float,
        cells: Array | None,
        knows_final_obs: bool = True,
        lists: IdLists | None = None,
    ) -> None:
        self._lists = lists if any(isinstance(term, schema.Function) for term in terms) else None
        self._knows_final_obs = knows_final_obs
        self._terms = [_build(term, f"shaping[{index}]", spec, gamma, cells) for index, term in enumerate(terms)]
        self.has_drawn = False  # whether a user's function was seen to draw from the global generators
        self._watched = WATCHED_ROLLOUTS * any(isinstance(term, schema.Function | schema.Potential) for term in terms)

    def apply(self, rollout: Rollout) -> Rollout:
        """Gives the rollout with shaped rewards in place of its own."""
        if not self._terms:
            return rollout
        shown = rollout._replace(action=self._lists.chosen(rollout)) if self._lists else rollout
        steps = RolloutView(shown, self._knows_final_obs)
        reward = rollout.reward
        before = self._watched and generator_states()
        for term in self._terms:
            reward = term(reward, steps)
        if before:
            self.has_drawn = self.has_drawn or before != generator_states()
            self._watched = self._watched - 1
        return rollout._replace(reward=np.ascontiguousarray(reward, np.float64))


def _build(term: schema.AnyTerm, key: str, spec: TaskSpec, gamma: float, cells: Array | None) -> RewardTerm:
    match term:
        case schema.GoalDistance():
            closeness = term.scale * _goal_closeness(_require_map(cells, key), key)
            return _potential_of_cells(closeness, gamma)
        case schema.Potential():
            return _potential_based(_users_potential(term.function, f"{key}.function", spec), gamma)
        case schema.GridProgress():
            return _grid_progress(_require_map(cells, key))
        case schema.Outcome():
            return lambda reward, steps: reward + steps.terminal * np.where(steps.succeeded, term.success, term.failure)
        case schema.Terminal():
            return lambda reward, steps: reward + steps.terminal * term.reward
        case schema.EveryStep():
            return lambda reward, steps: reward + steps.acted * term.reward
        case schema.Stall():
            return lambda reward, steps: reward + steps.stalled * term.reward
        case schema.Scale():
            return lambda reward, _: reward * term.factor
        case schema.Clip():
            return lambda reward, _: reward.clip(term.low, term.high)
        case schema.Function():
            return _users_reward(term.function, f"{key}.function", spec)
    assert_never(term)


def _potential_based(potential: PotentialFunction, gamma: float) -> RewardTerm:
    """Adds the discounted change in potential (Ng et al., 1999), which is 0 at termination and not at truncation."""

    def term(reward: Array, steps: RolloutView) -> Array:
        acted = steps.acted
        return (
            reward + gamma * potential(steps.rollout.next_obs(), acted & ~steps.terminal) - potential(steps.obs, acted)
        )

    return term


def _potential_of_cells(potential: Array, gamma: float) -> RewardTerm:
    """Does what `_potential_based` does, for one agent on a map, in one compiled call."""
    example = Rollout.empty(1, 1, 1, 1, np.int32, None)
    discounted = gamma * potential
    add = bind(_add_potential, potential, discounted, then=(_fields_of(example), example.reward))

    def term(reward: Array, steps: RolloutView) -> Array:
        shaped = reward.copy()
        add(_fields_of(steps.rollout), shaped)
        return shaped

    return term


_fields_of = attrgetter("obs", "final_obs", "episode_step", "episode_end", "terminal")


@kernel
def _add_potential(potential: Array, discounted: Array, fields: tuple[Array, ...], reward: Array) -> None:
    obs, final_obs, episode_step, episode_end, terminal = fields
    for t in range(reward.shape[0]):
        for lane in range(reward.shape[1]):
            if episode_step[t, lane]:
                after = final_obs[t, lane, 0, 0] if episode_end[t, lane] else obs[t + 1, lane, 0, 0]
                reward[t, lane, 0] += 0.0 if terminal[t, lane, 0] else discounted[after]
                reward[t, lane, 0] -= potential[obs[t, lane, 0, 0]]


def _goal_closeness(cells: Array, key: str) -> Array:
    goals = np.argwhere(cells == "G")
    if not len(goals):
        raise ConfigError(key, "goal_distance needs a goal (G) on the map")
    distance = np.abs(np.argwhere(np.ones(cells.shape))[:, None] - goals).sum(axis=2).min(axis=1)
    return np.asarray(1 - distance / max(distance.max(), 1))


def _grid_progress(cells: Array) -> RewardTerm:
    rows, columns = np.indices(cells.shape)
    area = ((rows + 1) * (columns + 1)).ravel()

    def term(reward: Array, steps: RolloutView) -> Array:
        progress = (
            0.1 * (area[steps.rollout.next_obs()[..., 0]] - steps.rollout.episode_step[..., None] / 2) / cells.size
        )
        return np.where((steps.rollout.reward == 0) & ~steps.terminal, reward + progress, reward)

    return term


def _users_potential(reference: str, key: str, spec: TaskSpec) -> PotentialFunction:
    function = load_reference(reference, key)
    members = spec.members

    def potential(obs: Array, needed: Array) -> Array:
        values = np.zeros(needed.shape)
        with blaming(reference):
            for at in zip(*np.nonzero(needed), strict=True):
                values[at] = float(function(members[at[-1]].observation.decode(obs[at])))
        return values

    return potential


def _users_reward(reference: str, key: str, spec: TaskSpec) -> RewardTerm:
    function = load_reference(reference, key)
    members = spec.members

    def term(reward: Array, steps: RolloutView) -> Array:
        shaped = reward.copy()
        obs = steps.obs
        next_obs = steps.rollout.next_obs()
        at: Any
        with blaming(reference):
            for at in zip(*np.nonzero(steps.acted), strict=True):
                member = members[at[-1]]
                terminated = bool(steps.terminal[at])
                before, after = member.observation.decode(obs[at]), member.observation.decode(next_obs[at])
                action = member.action.decode(spec.action.of_each_agent(steps.rollout.action)[at])
                shaped[at] = float(function(before, action, float(reward[at]), after, terminated))
        return shaped

    return term


def _require_map(cells: Array | None, key: str) -> Array:
    if cells is None:
        raise ConfigError(
            key, "needs a map and cell numbers as observations (FrozenLake, CliffWalking); see `potential`"
        )
    return cells
