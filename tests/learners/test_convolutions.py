"""The fused learner's strided convolutions against torch's."""

import pytest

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
