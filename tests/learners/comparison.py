"""Compares the fused learner with the torch learner, one update at a time and each time from the same state.

A gradient jumps where the input of a ReLU or of QMIX's absolute value passes 0, and where another action becomes the
best. Within rounding of such a kink both sides are right. So the torch learner alone says whether an update lies at
one, and only those updates are left out.
"""

from itertools import combinations, product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch.overrides import TorchFunctionMode

from rlrun.config.schema import NetworkConfig
from rlrun.learners.batch_values import BatchValues
from rlrun.learners.build import build_learner

UPDATES = 4  # that are compared in each case, of at most three times as many
ROUNDING = 1e-6  # as a share of a tensor's typical size
# At the default epsilon, Adam turns the rounding in a gradient of 0 into a whole step.
STEADY = {"adam_eps": 1e-3, "target_sync_updates": 2}


def in_pairs(**choices):
    """Gives a few combinations of the choices, in which any two options meet with all their values."""
    values = [list(each) for each in choices.values()]
    picks = [[(option, index) for index in range(len(each))] for option, each in enumerate(values)]
    unmet = {frozenset(pair) for two in combinations(picks, min(len(picks), 2)) for pair in product(*two)}
    cases = []
    while unmet:
        case = dict(min(unmet, key=sorted))
        for option, own in enumerate(picks):
            if option not in case:
                new_pairs = [sum(frozenset((pick, other)) in unmet for other in case.items()) for pick in own]
                case[option] = max(
                    range(len(own)), key=lambda index: (new_pairs[index], (index + len(cases)) % len(own))
                )
        unmet -= {pair for pair in unmet if pair <= case.items()}
        cases.append({name: values[option][case[option]] for option, name in enumerate(choices)})
    return cases


def both_learners(agent, options):
    """Builds a fused and a torch learner on the agent's replay. `options` are of `network` and `algorithm`."""
    config, source, task = agent.config, agent.source, agent.learner.network.task
    of_network = {name: value for name, value in options.items() if name in NetworkConfig.__struct_fields__}
    of_algorithm = {name: value for name, value in options.items() if name not in of_network}
    network, algorithm = replace(config.network, **of_network), replace(config.algorithm, **of_algorithm)
    config = replace(config, seed=1, network=network, algorithm=algorithm)
    learners = [build_learner(replace(config, backend=name), task, source.replay, print) for name in ("fused", "torch")]
    for learner in learners:
        for own in (learner.network, learner.target_network):
            if network.standardize and (task.observation.vector_parts or task.observation.sets):
                own.fit_scaling(source.replay.stored_steps())
            if task.observation.has_screen:
                own.fit_screens(source.replay.stored_steps())
            if task.finds_id_bits:
                own.head.take_in_bits(np.arange(4), keeps_values=False)
            own.set_value_unit(float(agent.learner.network.value_unit))
            own.cover_rewards(config, np.float32([-0.1, 0.2]), np.zeros(2, bool))  # Some targets lie beyond it.
            own.close_gap.copy_(agent.learner.network.close_gap)
        # The two networks move apart from each other and from their starting values, so that no mix-up can hide.
        generator = torch.Generator().manual_seed(2)
        for weights in (learner.weights, learner.target_weights):
            weights += 0.3 * torch.randn(len(weights), generator=generator)
    return learners


def assert_all_agree(agent, **choices):
    for case in in_pairs(**choices):
        assert_agree(agent, **case)


def assert_agree(agent, **case):
    """An option that is a dict stands for several."""
    options = dict(STEADY)
    for name, value in case.items():
        options |= value if isinstance(value, dict) else {name: value}
    print(options)
    assert_updates_agree(agent.source.replay, *both_learners(agent, options))


def assert_updates_agree(replay, fused, reference):
    tree, compared = replay.ring.priorities, 0
    while compared < UPDATES:
        assert reference.updates < 3 * UPDATES, "too many updates lie at a kink"
        for name in ("weights", "target_weights", "moments"):
            getattr(fused, name).copy_(getattr(reference, name))
        start, tree_before = reference.weights.clone(), np.copy(tree)
        fused.learn(1, 1e-3, 0.7)
        fused_tree = np.copy(tree)
        if tree is not None:
            tree[:] = tree_before  # The same priorities draw the same batch.
        with Kinks() as kinks, patch.object(BatchValues, "best", kinks.watching(BatchValues.best)):
            reference.learn(1, 1e-3, 0.7)
        fused_means, means = fused.take_means(), reference.take_means()
        if kinks.is_near:
            continue
        compared += 1
        error = relative_error(fused.gradient, reference.gradient)
        assert error <= 1e-5, error
        assert (reference.weights - start).abs().max() > 2.5e-4
        assert (fused.weights - reference.weights).abs().max() < 1e-5
        assert (fused.target_weights - reference.target_weights).abs().max() < 1e-5
        for own, theirs in zip(fused.moments, reference.moments, strict=True):
            assert relative_error(own, theirs) <= 1e-4
        assert fused_means == pytest.approx(means, rel=1e-4, abs=1e-5)
        if tree is not None:
            assert not np.array_equal(tree, tree_before)
            errors = [one[len(tree) // 2 :] ** (1 / 0.6) for one in (fused_tree, tree)]
            np.testing.assert_allclose(*errors, rtol=1e-4, atol=1e-3)


def relative_error(found, expected):
    return float((found - expected).abs().max() / expected.abs().max())


class Kinks(TorchFunctionMode):
    """Notes whether the torch operations inside it come within rounding of a kink."""

    is_near = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("relu", "relu_", "abs") and args[0].requires_grad:
            sizes = args[0].detach().abs()
            self.is_near |= bool(sizes.min() < ROUNDING * sizes.median())
        return function(*args, **kwargs or {})

    def watching(self, best):
        """Wraps `BatchValues.best`. There is a tie if favouring earlier or later actions by a rounding changes it."""

        def watched(values):
            q = values.q().detach()
            tilt = ROUNDING * q.abs().median() * torch.arange(q.shape[-1])
            self.is_near |= not torch.equal(*(values.actions.best(q + way * tilt, values.legal) for way in (1, -1)))
            return best(values)

        return watched
