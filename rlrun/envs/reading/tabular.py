"""An environment's transition table, and the exact returns that follow from it."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from rlrun.envs.making.make import Env, layers
from rlrun.records import Array

_HARMLESS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics)


class TabularModel(NamedTuple):
    """A transition table. The first four arrays are `[states, actions, outcomes]`, padded with probability 0."""

    probability: Array
    next_state: Array
    reward: Array
    terminal: Array
    start: Array  # [states]: the chance of starting there
    legal: Array | None  # [states, actions]


def model_of(env: Env) -> TabularModel | None:
    """Return the transition table, or None if an overridden `step` or a wrapper could depart from it."""
    world: Any = env.unwrapped
    is_stock = any(
        isinstance(world, kind)
        and all(getattr(getattr(world, name), "__func__", None) is getattr(kind, name) for name in ("step", "reset"))
        for kind in (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)
    )
    is_wrapped = any(type(layer) not in _HARMLESS for layer in layers(env))
    if not is_stock or is_wrapped or getattr(world, "fickle_passenger", False):
        return None
    states, actions = int(world.observation_space.n), int(world.action_space.n)
    table = np.zeros((4, states, actions, max(len(outcomes) for row in world.P.values() for outcomes in row.values())))
    for state, row in world.P.items():
        for action, outcomes in row.items():
            table[:, state, action, : len(outcomes)] = np.array(outcomes, float).T
    legal = np.array([world.action_mask(s) for s in range(states)], bool) if isinstance(world, TaxiEnv) else None
    start = np.array(world.initial_state_distrib, float)
    return TabularModel(table[0], table[1].astype(np.int64), table[2], table[3].astype(bool), start, legal)


def expected_return(model: TabularModel, actions: Array, horizon: int, epsilon: float = 0.0) -> float:
    """Return the mean raw return over `horizon` steps of the epsilon-greedy policy that prefers `actions[state]`."""
    legal = np.ones(model.reward.shape[:2], bool) if model.legal is None else model.legal
    choice = epsilon * legal / legal.sum(axis=1, keepdims=True)
    choice[np.arange(len(actions)), actions] += 1 - epsilon
    return _backward_induction(model, horizon, lambda q: (choice * q).sum(axis=1))


def optimal_return(model: TabularModel, horizon: int) -> float:
    """Return the most that any policy can expect in `horizon` steps, even one that knows the time left."""
    legal = True if model.legal is None else model.legal
    return _backward_induction(model, horizon, lambda q: q.max(axis=1, where=legal, initial=-np.inf))


def _backward_induction(model: TabularModel, horizon: int, state_values: Any) -> float:
    reward = (model.probability * model.reward).sum(axis=2)
    going_on = model.probability * ~model.terminal
    values = np.zeros(len(model.start))
    for _ in range(horizon):
        previous = values
        values = state_values(reward + (going_on * values[model.next_state]).sum(axis=2))
        if np.array_equal(previous, values):
            break
    return float(model.start @ values)
