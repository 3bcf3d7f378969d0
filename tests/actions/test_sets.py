"""Each form of the ActionSet, worked by hand."""

import numpy as np
import pytest
import torch

from rlrun.actions.sets import Branched, Fixed, Listed
from rlrun.networks.candidates import Candidates
from rlrun.spaces.actions import ActionSpec

LOG_3 = float(np.log(3))
LISTED = Listed(ActionSpec((1,), (0,)))


def lists_of(*sizes):
    return Candidates.of(np.arange(sum(sizes)), np.array(sizes), torch.device("cpu"))


def test_the_best_of_each_list_is_its_own_even_among_nan():
    assert LISTED.best(torch.tensor([1, 3, 3, np.nan, 2, -np.inf]), lists_of(3, 2, 1)).tolist() == [1, 3, 5]


def test_the_log_sum_exp_of_lists_and_its_gradient():
    q = torch.tensor([0, LOG_3, 1000, 1000, 7], requires_grad=True)
    found = lists_of(2, 2, 1).log_sum_exp(q)
    assert found.tolist() == pytest.approx([np.log(4), 1000 + np.log(2), 7])
    assert torch.autograd.grad(found.sum(), q)[0].tolist() == pytest.approx([0.25, 0.75, 0.5, 0.5, 1])


def test_the_softmax_over_lists():
    """At a temperature of 2, the chances are 1/4 and 3/4 in the first list. The soft value is 2 * log(1 + 3)."""
    q, legal = torch.tensor([0, 2 * LOG_3, 5]), lists_of(2, 1)
    log_chances = LISTED.log_policy(q, legal, 2)
    assert LISTED.log_chance(log_chances, torch.tensor([0, 2])).exp().tolist() == pytest.approx([0.25, 1])
    assert LISTED.soft_value(q[:, None], log_chances, legal, 2).ravel().tolist() == pytest.approx([2 * np.log(4), 5])


def test_greedy_choices_are_decoded():
    q, legal = np.array([1, 2, 9, 3]), np.array([True, True, False, True])
    ids = np.array([7, 8, 2**64 - 1, 0], np.uint64)
    fixed, branched = Fixed(ActionSpec((4,), (10,))), Branched(ActionSpec((2, 2), (5, 0), (2,), branched=True))
    assert fixed.decode(fixed.greedy(q, legal), legal) == 13
    assert branched.decode(branched.greedy(q, legal), legal).tolist() == [6, 1]
    assert LISTED.decode(LISTED.greedy(q, ids), ids) == 2**64 - 1
