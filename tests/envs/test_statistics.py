"""Running statistics are refused wherever they are kept, and other numbers that change over time are not."""

import pytest

from rlrun import ConfigError
from tests.envs.quiz import quiz
from tests.support import advance, agent_of


@pytest.mark.parametrize(
    ("name", "wrappers", "message"),
    [
        ("Quiz", ["OwnNormaliser"], "env.wrappers: OwnNormaliser keeps statistics of the observations"),
        ("Quiz", ["gymnasium.wrappers:NormalizeReward"], "NormalizeReward .* `algorithm.reward_scale` does its work"),
        ("Quiz", ["ByLargest", "stacked"], "ByLargest keeps statistics of the rewards"),
        ("Quiz", ["by_closure"], "keeps statistics of the observations"),
        ("NormalisesItself", [], "env.factory: a part of .* keeps statistics of the observations"),
        ("NormalisesItsRewards", [], "keeps statistics of the rewards"),
    ],
)
def test_statistics_are_refused(name, wrappers, message):
    with pytest.raises(ConfigError, match=message):
        agent_of(quiz(name, *wrappers))


@pytest.mark.parametrize("kind", ["clock", "seasons", "levels", "ramp", "unseeded"])
def test_clocks_curricula_and_unseeded_noise_train(kind):
    assert advance(agent_of(quiz("Changing", kwargs={"kind": kind})), 10).counters.episodes == 1


@pytest.mark.parametrize("wrapper", ["FadingBonus", "Promotes", "Noisy", "stacked"])
def test_wrappers_that_count_or_draw_train(wrapper):
    assert advance(agent_of(quiz("Quiz", wrapper)), 10).counters.episodes == 1
