"""Running statistics are refused wherever they are kept, and other numbers that change over time are not."""

from pathlib import Path

import pytest

import rlrun
from rlrun import ConfigError
from tests.agents import advance, agent_of
from tests.envs.quiz import quiz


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


@pytest.mark.parametrize("wrapper", ["tests.envs.quiz:OwnNormaliser", "gymnasium.wrappers:NormalizeReward"])
def test_statistics_in_the_environment_for_evaluation_are_refused(wrapper):
    config = quiz("Quiz", eval__env={"wrappers": [wrapper]}, train__steps=20)
    with pytest.raises(ConfigError, match=r"eval.env.wrappers: .* keeps statistics"):
        rlrun.train(config)
    assert not Path("runs").exists()
    rlrun.train(quiz("Quiz", train__steps=20), out="run")
    with pytest.raises(ConfigError, match="keeps statistics"):
        rlrun.evaluate("run", {"env.wrappers": [wrapper]})


def test_a_run_that_has_statistics_already_resumes_and_is_evaluated_with_a_warning():
    rlrun.train(quiz("Quiz", "ScalesLater", train__steps=20), out="run")
    Path("statistics").touch()
    assert rlrun.resume("run", {"train.steps": 40}, listener=print).steps == 40
    with pytest.warns(RuntimeWarning, match="ScalesLater keeps statistics"):
        assert rlrun.evaluate("run").episodes
