"""Fitted Q evaluation (Le et al., 2019): learns the values of a given policy from the steps of another."""

import math

import numpy as np

from rlrun.data.dataset import Dataset
from rlrun.evaluation.estimates.choices import chosen_positions
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.evaluation.estimates.least_squares import PolicySteps, start_value
from rlrun.networks.network import Network
from rlrun.records import Array
from rlrun.replay.dataset import discounted_returns, unit_of

UPDATES, FOLDS, MOST_ROWS = 2000, 5, 500_000
_ALGORITHM = {"n_step": 32, "target_tau": 0.1, "loss": "mse", "double": False}


class FittedQ:
    """Estimates a policy's discounted return from the first states of `dataset`.

    A large data set is thinned to every n-th episode. `rows` are the rows in use, and `episode` has each one's episode.
    """

    def __init__(self, dataset: Dataset, gamma: float, fitting: Fitting) -> None:
        self.dataset = dataset
        self._fit = fitting
        self._gamma = gamma
        lengths = np.diff(dataset.bounds)
        stride = math.ceil(len(dataset.starts) / MOST_ROWS)
        episode, rest = np.divmod(np.repeat(np.arange(len(lengths)), lengths), stride)
        self.rows = np.flatnonzero(rest == 0)
        self.episode = episode[rest == 0]
        returns = discounted_returns(dataset.reward, dataset.starts, gamma)
        self.logged_returns = returns[dataset.bounds[:-1]]
        self._unit = unit_of(returns[dataset.starts])
        self._returns = returns[self.rows]
        self._time = self.rows - dataset.bounds[self.episode * stride]

    def estimate(self, policy: Network) -> float:
        return self.fits(chosen_positions(policy, self.dataset, self.rows), folds=1)[0]

    def fits(self, chosen: Array, folds: int) -> list[float]:
        """Gives an estimate for each fold that is left out, or with one fold from all episodes.

        `chosen` holds the policy's position in each row's list.
        """
        steps, origin = along_policy(self.dataset, self.rows, chosen)
        deviates = np.diff(origin, prepend=-1) == 0
        logged = PolicySteps(steps, self._time[origin], deviates, self._returns[origin])
        algorithm = _ALGORITHM | {"gamma": self._gamma}
        estimates = []
        for fold in range(folds):
            is_used = (self.episode[origin] % folds != fold) | (folds == 1)
            network = self._fit(steps, steps.starts & is_used, algorithm, UPDATES, self._unit)
            estimates.append(start_value(network, logged, is_used, self._gamma))
        return estimates


def along_policy(dataset: Dataset, rows: Array, chosen: Array) -> tuple[Dataset, Array]:
    """Gives episodes in which the only legal action is the policy's, so that Q-learning on them evaluates the policy.

    Where the logged action is another, the episode so far is cut off with the policy's action as its last list, and a
    new one begins with the logged action. So an n-step return only ever sums the policy's own steps. The second result
    says which of `rows` each new row comes from.
    """
    logged, wanted = (dataset.ids[dataset.offsets[rows] + positions] for positions in (dataset.selected[rows], chosen))
    origin = np.repeat(np.arange(len(rows)), 1 + (dataset.starts[rows] & (logged != wanted)))
    old = rows[origin]
    starts = dataset.starts[old] & (np.diff(origin, append=-1) != 0)
    steps = Dataset(
        state=dataset.state[old],
        ids=np.where(starts, logged[origin], wanted[origin]),
        offsets=np.arange(len(old) + 1),
        selected=np.zeros(len(old), np.int32),
        reward=dataset.reward[old] * starts,
        terminal=dataset.terminal[old] & starts,
        starts=starts,
        bounds=np.append(0, np.flatnonzero(~starts) + 1),
        files=dataset.files,
        skipped=(),
    )
    return steps, origin


def jackknife_interval(estimates: list[float]) -> list[float]:
    """Gives Student's interval from estimates that each left out one fold. It covers their noise, and no bias."""
    from scipy.special import stdtrit  # SciPy loads slowly, and most runs make no estimate.

    folds = len(estimates)
    middle = float(np.mean(estimates))
    half_width = float(stdtrit(folds - 1, 0.975) * math.sqrt((folds - 1) * np.var(estimates)))
    return [middle - half_width, middle + half_width]
