"""One seed gives one result and one world, and `exact_resume` tells the truth."""

import random

import numpy as np
import pytest
import torch

import rlrun
from rlrun.system.generators import generator_states
from tests.envs.lamps import lamps, why_not_exact
from tests.support import weights_of


def stir(_=None):
    return random.random(), np.random.normal(), torch.rand(1)


@pytest.mark.parametrize(
    ("name", "kwargs", "lanes"),
    [
        ("GlobalDice", {}, 1),
        ("DrawsRarely", {}, 1),
        ("DrawsRarely", {}, 3),
        *(("Draws", {"source": source}, 3) for source in ("random", "numpy", "torch")),
    ],
)
def test_one_seed_gives_one_result_whatever_else_draws_and_resumes_exactly(name, kwargs, lanes):
    config = lamps(name, kwargs, env__num_envs=lanes, train__steps=2400, algorithm__train_freq=8, eval__every=700)
    stir()
    before = generator_states()
    rlrun.train(config, {"eval.episodes": 0}, "whole")
    assert generator_states() == before
    stir()
    assert rlrun.train(config, {"train.steps": 2205}, "parted", listener=stir).exact_resume
    assert rlrun.resume("parted", {"train.steps": 2400}).exact_resume
    assert weights_of("parted") == weights_of("whole")


@pytest.mark.slow
def test_workers_change_neither_the_world_nor_the_draws():
    for name, kwargs in (("WiredWhenBuilt", {}), ("Draws", {"source": "numpy"})):
        config = lamps(name, kwargs, env__num_envs=3, train__steps=300)
        rlrun.train(config, out=f"{name}-here")
        rlrun.train(config, {"env.workers": 2}, f"{name}-there")
        assert weights_of(f"{name}-here") == weights_of(f"{name}-there")


def test_later_commands_build_the_world_of_the_runs_own_seed():
    rlrun.train(lamps("WiredWhenBuilt", seed=3, train__steps=1000), out="run")
    before = generator_states()
    assert rlrun.evaluate("run", seed=7).mean_return == rlrun.evaluate("run", {"seed": 8}).mean_return == 10
    assert rlrun.collect("run", out="logs", episodes=2, seed=9).mean_return == 10
    assert generator_states() == before


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_late_first_draw_gives_one_result_and_says_that_a_resume_is_not_exact(lanes):
    config = lamps("Draws", {"source": "random", "after": 220 // lanes}, env__num_envs=lanes, algorithm__train_freq=8)
    for out, episodes in (("with", 2), ("without", 0)):
        stir()
        assert "only after its first steps" in why_not_exact(
            config, {"train.steps": 2600, "eval.episodes": episodes}, out
        )
    assert weights_of("with") == weights_of("without")
    assert not rlrun.resume("with").exact_resume


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Unseeded", "ignores its seed"),
        ("NoisyPay", "ignores its seed"),
        ("GetsHarder", "remembers"),
        ("WiredByEntropy", "the copy for evaluation plays another episode"),
    ],
)
def test_a_run_that_cannot_be_rebuilt_says_so_before_any_resume(name, cause):
    assert cause in why_not_exact(lamps(name))


def test_a_shaping_function_that_draws_gives_one_result_and_says_that_a_resume_is_not_exact():
    config = lamps("Lamps", shaping=[{"type": "function", "function": "tests.envs.quirks:noisy_reward"}])
    for out in ("first", "second"):
        stir()
        assert "a shaping function draws" in why_not_exact(config, None, out)
    assert weights_of("first") == weights_of("second")
