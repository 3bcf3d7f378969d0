"""The fused learner's strided convolutions against torch's."""

import pytest

from rlrun.learners.fused.products import has_bfloat16
from tests.agents import advance, small_agent
from tests.learners.comparison import assert_agree, in_pairs
from tests.networks.screens import SCREENS, screen
from tests.support import game, slow

FLAGS = (False, True)
SETTINGS = {
    "plain": {},
    "stacked": {"network__frame_stack": 3, "network__last_action": True, "replay__prioritized": True},
    "classic": {"network__image_size": None, "network__frame_stack": 2},
    "memory": {"network": {"memory": "gru", "memory_size": 4}, "algorithm__sequence_length": 3},
}
CASES = in_pairs(space=SCREENS, settings=SETTINGS, noise=FLAGS, double=FLAGS)


def agree_on(agent, **options):
    assert_agree(agent, hidden=(7,), layer_norm=True, **options)


@pytest.mark.parametrize("case", [CASES[0], *map(slow, CASES[1:])], ids=str)
def test_the_learners_agree_on_screens(case):
    settings = {"algorithm__batch_size": 3, "network__frame_stack": 1} | SETTINGS[case["settings"]]
    agent = small_agent(screen(case["space"], noise=case["noise"]), backend="fused", **settings)
    agree_on(advance(agent, 30), double=case["double"])


@pytest.mark.slow
@pytest.mark.skipif(not has_bfloat16(), reason="this processor lacks bfloat16")
def test_an_update_in_bfloat16_is_close_to_torchs_in_float32_and_the_same_with_two_threads():
    def gradient(**settings):
        sizes = {"network__hidden": [64], "algorithm__batch_size": 64}
        learner = advance(small_agent(screen(next(iter(SCREENS)), noise=True), **sizes, **settings), 80).learner
        learner.learn(1, 1e-3)
        return learner.gradient

    full = gradient(backend="torch")
    half, divided = (gradient(backend="fused", train__conv_dtype="bfloat16", threads=count) for count in (1, 2))
    assert 1e-4 < (half - full).norm() / full.norm() < 0.05
    assert half.equal(divided)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (game("AnySpace", observation="mixed_frames"), {"network__standardize": True, "network__frame_stack": 2}),
        (game("AnySpace", observation="codes_and_frames"), {"network__noisy": True}),
        (game("AnyTeam", observation="frames") | {"api": "gymnasium-team"}, {"network__mixer": "vdn"}),
        (game("AnyTeam", observation="frames") | {"api": "gymnasium-team"}, {"network__share": False}),
    ],
)
def test_the_learners_agree_on_small_images_beside_other_inputs(env, settings):
    agree_on(advance(small_agent(env, backend="fused", **settings), 120))
