"""How often the logged player would make a given choice, by a clone of that player."""

import numpy as np
import torch

from rlrun.data.dataset import Dataset
from rlrun.evaluation.estimates.choices import valued_lists
from rlrun.evaluation.estimates.fitting import Fitting
from rlrun.records import Array

UPDATES, HELD_OUT_EVERY, MOST_ROWS = 500, 5, 20_000
RARE = 0.05  # A choice is rare if it has less than this share of the chance that random play would give it.


class Clone:
    """Imitates four episodes in five. `rows` are steps of the others, so that memorized steps do not count.

    `is_usual` marks each legal id of those rows, end to end, that is not a rare choice.
    """

    def __init__(self, dataset: Dataset, fitting: Fitting) -> None:
        lengths = np.diff(dataset.bounds)
        is_held_out = np.repeat(np.arange(len(lengths)) % HELD_OUT_EVERY == 0, lengths)
        network = fitting(dataset, dataset.starts & ~is_held_out, {"imitation": True}, UPDATES)
        rows = np.flatnonzero(dataset.starts & is_held_out)
        self.rows = rows[:: -(-len(rows) // MOST_ROWS)]
        shares = []  # each id's probability, divided by that under random play
        for logits, lists, _ in valued_lists(network, dataset, self.rows):
            odds = (logits - lists.highest(logits)[lists.row]).exp()
            shares.append(odds * (torch.bincount(lists.row) / lists.sums(odds))[lists.row])
        sizes = np.diff(dataset.offsets)[self.rows]
        self._firsts = sizes.cumsum() - sizes
        self.is_usual = torch.cat(shares).numpy() >= RARE
        self.is_usual[self._firsts + dataset.selected[self.rows]] = True

    def coverage(self, chosen: Array) -> float:
        """Gives the share of `rows` in which the position `chosen` is no rare choice."""
        return float(self.is_usual[self._firsts + chosen].mean())
