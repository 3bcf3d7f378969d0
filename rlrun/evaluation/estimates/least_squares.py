"""Finishes a fit of Q by least-squares TD (Bradtke and Barto, 1996), which reaches any horizon in one solve.

A network that is fitted by backups sees only some hundreds of steps ahead. What it lacks is solved for as a linear
function of the time step and, where episodes are long, of its own last hidden layer.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from rlrun.data.dataset import Dataset
from rlrun.records import Array

LONG = 100  # Episodes are long above this mean discounted length.
_KNOTS, _ROWS_AT_ONCE = 32, 4096
_FEWEST_FOR_MEANS = 4  # With fewer episodes, a time step's mean return would leak that step's own return.
_RIDGES = 10.0 ** np.arange(-6, 7)  # for each step
_TIME_RIDGE, _DEVIATION_RIDGE = 1e-6, 10.0


class PolicySteps(NamedTuple):
    """Logged steps in which each next row has the policy's action. The arrays have an entry for each row."""

    steps: Dataset
    time: Array  # the step within the logged episode, from 0
    deviates: Array  # whether the row's action is not the policy's
    returns: Array  # the logged player's discounted return from there


def start_value(network: Any, logged: PolicySteps, is_used: Array, gamma: float) -> float:
    """Gives the policy's return from the first states of the episodes whose rows `is_used` marks.

    If the longest of them was cut off, that is taken for the game's time limit, and the return ends there.
    """
    steps = logged.steps
    rows = np.flatnonzero(steps.starts & is_used)
    firsts = np.flatnonzero(is_used & (logged.time == 0) & ~logged.deviates)
    features = _Features(network, logged, rows, gamma)
    is_last = logged.time == features.horizon - 1
    discounts = gamma * ~(steps.terminal | is_last)
    system, gram = np.zeros((2, features.width, features.width))
    errors = np.zeros(features.width)
    for piece in _pieces(rows):
        both = np.union1d(piece, piece + 1)
        q, values = features.of(both)
        now = np.searchsorted(both, piece)
        before = values[now]
        system += before.T @ (before - discounts[piece, None] * values[now + 1])
        gram += before.T @ before
        errors += before.T @ (steps.reward[piece] + discounts[piece] * q[now + 1] - q[now])
    weights = np.linalg.solve(system + _stable_ridge(system, gram, features.hidden_width, len(rows)), errors)
    value = sum((q + values @ weights).sum() for q, values in map(features.of, _pieces(firsts))) / len(firsts)
    is_limited = not steps.terminal[rows[is_last[rows]]].all()
    return float(np.clip(value, *_possible_returns(steps, rows, gamma, features.horizon if is_limited else np.inf)))


class _Features:
    """A row's features are the hidden layer, that times the time left, whether it deviates, and functions of time.

    In short episodes the hidden layer is left out: the network sees far enough, and extrapolates better.
    """

    def __init__(self, network: Any, logged: PolicySteps, rows: Array, gamma: float) -> None:
        self._network = network
        self._logged = logged
        time = logged.time[rows]
        self.horizon = int(time.max()) + 1
        times = np.arange(self.horizon + 1)
        counts = np.bincount(time, minlength=self.horizon + 1)
        knots = np.unique(np.quantile(time, np.linspace(0, 1, _KNOTS), method="nearest"))
        hats = [np.interp(times, knots, peak) for peak in np.eye(len(knots))]
        means = np.bincount(time, logged.returns[rows], len(times)) / np.maximum(counts, 1)
        means *= (counts[0] >= _FEWEST_FOR_MEANS) / (means.std() or 1)
        self._of_time = np.column_stack([*hats, means])
        left = np.append(np.cumsum(gamma ** times[:-1])[::-1], 0)
        self._time_left = (left - left.mean()) / left.std()
        is_long = counts @ gamma**times > LONG * counts[0]
        self.hidden_width = 2 * network.config.hidden[-1] if is_long else 0
        self.width = self.hidden_width + 1 + self._of_time.shape[1]

    @torch.no_grad()
    def of(self, rows: Array) -> tuple[Array, Array]:
        """Gives the network's values of these rows, and their features."""
        network, steps = self._network, self._logged.steps
        time = self._logged.time[rows]
        states, ids = torch.from_numpy(steps.state[rows]), torch.from_numpy(steps.ids[rows].view(np.int64))
        hidden = network.head.last_hidden(network.torso.forward(states), ids, torch.arange(len(rows)))
        q = network.head.q_of(network.head.layer.forward(hidden)).double()
        columns = [hidden.numpy(), hidden.numpy() * self._time_left[time, None]] if self.hidden_width else []
        return q.numpy(), np.column_stack([*columns, self._logged.deviates[rows], self._of_time[time]])


def _stable_ridge(system: Array, gram: Array, hidden_width: int, steps: int) -> Array:
    """Off the policy, TD can diverge. This gives the least ridge on the hidden layer's weights at which it does not."""
    diagonal = np.full(len(system), _TIME_RIDGE)
    diagonal[hidden_width] = _DEVIATION_RIDGE
    for size in _RIDGES if hidden_width else ():
        diagonal[:hidden_width] = size * steps
        if np.linalg.eigvals(np.linalg.solve(gram + np.diag(diagonal), system + np.diag(diagonal))).real.min() > 0:
            break
    return np.diag(diagonal)


def _possible_returns(steps: Dataset, rows: Array, gamma: float, horizon: float) -> tuple[float, float]:
    """Gives the lowest and the highest return that the logged rewards can add up to."""
    length = horizon if gamma == 1 else (1 - gamma**horizon) / (1 - gamma)
    is_terminal = steps.terminal[rows]
    bounds = []
    for extreme in (np.min, np.max):
        usual, last = (float(extreme(steps.reward[rows[kind]], initial=0)) for kind in (~is_terminal, is_terminal))
        bounds.append((usual and usual * length) + last)
    return bounds[0], bounds[1]


def _pieces(rows: Array) -> Iterator[Array]:
    return (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))
