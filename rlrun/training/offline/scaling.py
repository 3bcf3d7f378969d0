"""What brings a game's states and rewards to a size that one set of defaults can learn from."""

from collections.abc import Iterator

import numpy as np

from rlrun.records import Array

_VALUES_AT_ONCE = 1 << 20


def state_scaling(states: Array, rows: Array) -> tuple[Array, Array]:
    """The shift and factor that give each column mean 0 and deviation 1 over these rows.

    Flags stay as they are. A constant gets the factor 0, since nothing was learned of what its changes mean.
    """

    def pieces() -> Iterator[Array]:
        at_once = max(_VALUES_AT_ONCE // states.shape[1], 1)
        return (states[rows[first : first + at_once]] for first in range(0, len(rows), at_once))

    mean = sum(piece.sum(axis=0, dtype=np.float64) for piece in pieces()) / np.float64(len(rows))
    squares, varies, is_flag = np.zeros_like(mean), np.zeros_like(mean, bool), np.ones_like(mean, bool)
    for piece in pieces():
        squares += np.square(piece - mean).sum(axis=0)
        varies |= (piece != states[rows[0]]).any(axis=0)
        is_flag &= ((piece == 0) | (piece == 1)).all(axis=0)
    deviation = np.maximum(np.sqrt(squares / len(rows)), 1e-30)
    return np.where(is_flag, 0, mean), varies * np.where(is_flag, 1, 1 / deviation)


def reward_scale(returns: Array) -> float:
    """The root mean square of the returns. Rewards are divided by it and never shifted, which would change the task."""
    return max(float(np.sqrt(np.mean(np.square(returns)))), 1e-30) if returns.any() else 1.0
