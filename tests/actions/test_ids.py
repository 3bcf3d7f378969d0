"""Action ids take the settings that other actions take, from every source and on both learners."""

import sys
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

import rlrun
from tests.actions import cue
from tests.actions.cue import FIRST_IDS, HIDDEN, SECOND_IDS, one_hot
from tests.live.support import live_config
from tests.offline.logs import save_log, step
from tests.support import episodes_of, small_config, weights_of

GAMMA, TAU, ALPHA = 0.9, 0.5, 0.5
MUNCHAUSEN = {"algorithm__munchausen": True, "algorithm__munchausen_tau": TAU, "algorithm__munchausen_alpha": ALPHA}
MUNCHAUSEN["algorithm__munchausen_floor"] = -10
DUELING = {"network__dueling": True}
OVERLAP = {"train__overlap": True}


class Cue(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.is_first = int(self.np_random.integers(2)), True
        return self.cue, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        is_last, self.is_first = not self.is_first, False
        info = {"action_mask": np.ones(3, np.int8), "cue": self.cue}
        return HIDDEN, float(is_last and action == self.cue), is_last, False, info


def cue_config(source, **overrides):
    """Only a stack of two frames shows the cue where it counts."""
    base = {
        "device": "cpu",
        "network": {"hidden": [32], "action_ids": True, "frame_stack": 2, "initial_q": 0},
        "algorithm": {"gamma": GAMMA, "n_step": 1, "batch_size": 32, "reward_scale": 1, "target_tau": 0.1},
        "train": {"steps": 1000},
        "eval": {"episodes": 4, "every": 500, "extra_share": 0},
    }
    settings = {"algorithm__lr": {"start": 2e-2, "steps": 1000}, "algorithm__weight_decay": 0}
    if source in ("logs", "both"):
        plays = product((0, 1), FIRST_IDS, SECOND_IDS)
        save_log(
            *(
                [
                    step(one_hot(shown), FIRST_IDS, first),
                    step(one_hot(HIDDEN), SECOND_IDS, last, +(last == shown), True),
                ]
                for shown, first, last in plays
            )
        )
        settings |= {"data": {"path": "Data", "validation": 0}, "algorithm__cql": 0}
    if source == "logs":
        settings |= {"train__steps": 400, "algorithm__lr": {"start": 2e-2, "steps": 400}}
    else:
        env = {"command": [sys.executable, "-S", cue.__file__]} if source == "live" else {"factory": f"{__name__}:Cue"}
        base["env"] = env
        settings |= {"log__info": ["cue"], "algorithm__epsilon": 1.0, "algorithm__epsilon_repeat": 1}
        settings |= {"algorithm__learning_starts": 100, "algorithm__train_freq": 2}
    return small_config(base=base, **settings | overrides)


def munchausen_values():
    """Solves q = r + alpha * tau * log(pi) + gamma * tau * logsumexp(q' / tau). The bonus stays above its floor.

    The policy is the softmax of r / ((1 - alpha) * tau) in the second state, and uniform in the first.
    """
    rewards = np.array([1, 0, 0])
    logits = rewards / ((1 - ALPHA) * TAU)
    second = rewards + ALPHA * TAU * (logits - np.log(np.exp(logits).sum()))
    return ALPHA * TAU * np.log(0.5) + GAMMA * TAU * np.log(np.exp(second / TAU).sum()), second


def on(backend, source, *settings, is_slow=False):
    overrides = {key: value for own in settings for key, value in own.items()} | {"backend": backend}
    name = "-".join([source, backend, *(next(iter(own)).split("__")[1] for own in settings)])
    return pytest.param(source, overrides, id=name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        on("fused", "live", DUELING, OVERLAP),
        on("fused", "discrete", MUNCHAUSEN, OVERLAP),
        on("fused", "logs", DUELING, MUNCHAUSEN),
        on("fused", "both", DUELING, is_slow=True),
        on("torch", "live", MUNCHAUSEN, is_slow=True),
        on("torch", "discrete", DUELING, OVERLAP, is_slow=True),
        on("torch", "logs", DUELING, MUNCHAUSEN),
    ],
)
def test_the_values_of_the_cue_task(source, settings):
    rlrun.train(cue_config(source, **settings), out="run")
    first, second = munchausen_values() if "algorithm__munchausen" in settings else (GAMMA, np.array([1, 0, 0]))
    policy = rlrun.load("run/last.safetensors")
    for shown in (0, 1):
        policy.reset()
        assert policy.q_values(one_hot(shown), actions=FIRST_IDS) == pytest.approx([first] * 2, abs=0.03)
        policy.act(one_hot(shown), actions=FIRST_IDS)
        assert policy.q_values(one_hot(HIDDEN), actions=SECOND_IDS) == pytest.approx(np.roll(second, shown), abs=0.03)
        assert policy.act(one_hot(HIDDEN), actions=SECOND_IDS) == shown
        if source == "discrete":
            policy.act(shown, mask=[1, 1, 0])
            assert policy.q_values(HIDDEN) == pytest.approx(np.roll(second, shown), abs=0.03)
    if source != "logs":
        assert rlrun.evaluate("run", episodes=6).mean_return == 1
        assert {row["cue"] for row in episodes_of("run")} == {0, 1}


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        on("fused", "live", DUELING, MUNCHAUSEN, OVERLAP),
        on("fused", "discrete", DUELING, OVERLAP),
        on("fused", "logs", DUELING, MUNCHAUSEN),
        on("torch", "live", DUELING, MUNCHAUSEN, OVERLAP),
    ],
)
def test_a_resume_is_exact(source, settings):
    steps = 40 if source == "logs" else 200
    config = cue_config(source, train__steps=steps, **settings)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": steps * 3 // 4 + 1}, "parted")
    assert rlrun.resume("parted", {"train.steps": steps}).exact_resume
    assert weights_of("parted") == weights_of("whole")


def test_each_player_of_a_live_game_of_turns_has_its_own_stack():
    config = live_config("sticks", network__frame_stack=2, train__steps=200, **DUELING | MUNCHAUSEN | OVERLAP)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 151}, "parted")
    assert rlrun.resume("parted", {"train.steps": 200}).exact_resume
    assert weights_of("parted") == weights_of("whole")
    policy, state = rlrun.load("whole"), [0, 0, 0, 1, 0, 0, 0]
    fresh = policy.q_values(state, agent=1, actions=[10, 20]).tolist()
    policy.act(state, agent=0, actions=[10, 20])
    assert policy.q_values(state, agent=1, actions=[10, 20]).tolist() == fresh
    assert policy.q_values(state, agent=0, actions=[10, 20]).tolist() != fresh


@pytest.mark.slow
def test_a_memory_in_place_of_the_stack_finds_the_same_values():
    settings = {"network__frame_stack": 1, "network__memory": "gru", "algorithm__sequence_length": 2}
    rlrun.train(cue_config("logs", **settings | DUELING | MUNCHAUSEN), out="run")
    policy = rlrun.load("run/last.safetensors")
    policy.act(one_hot(0), actions=FIRST_IDS)
    assert policy.q_values(one_hot(HIDDEN), actions=SECOND_IDS) == pytest.approx(munchausen_values()[1], abs=0.03)


def test_a_warm_start_keeps_the_values_of_a_dueling_head_over_a_stack():
    rlrun.train(cue_config("logs", train__steps=20, **DUELING), out="first")
    config = cue_config("live", train__steps=4, train__init_from="first/last.safetensors", **DUELING)
    policies = [rlrun.load(f"{run}/last.safetensors") for run in ("first", rlrun.train(config).run)]
    before, after = (policy.q_values(one_hot(1), actions=SECOND_IDS) for policy in policies)
    assert after == pytest.approx(before, abs=1e-5)


def test_dueling_centres_the_values_over_the_list_that_is_asked_about():
    rlrun.train(cue_config("logs", train__steps=20, network__frame_stack=1, **DUELING), out="run")
    policy = rlrun.load("run")
    whole, part, alone = (policy.q_values(one_hot(HIDDEN), actions=ids) for ids in ([0, 1, 2], [2, 0], [1]))
    assert whole.mean() == pytest.approx(alone[0], abs=1e-5) and part.mean() == pytest.approx(alone[0], abs=1e-5)
    assert part[0] - part[1] == pytest.approx(whole[2] - whole[0], abs=1e-5)
    assert np.ptp(whole) > 0.01


def test_dueling_starts_at_initial_q_and_keeps_its_values_in_a_new_unit():
    config = cue_config("logs", train__steps=1, network__initial_q=-50, algorithm__reward_scale=0.5, **DUELING)
    policy = rlrun.load(rlrun.train(config).run)
    before = policy.q_values(one_hot(0), actions=SECOND_IDS)
    policy.network.set_value_unit(8, keeps_values=True)
    assert before == pytest.approx([-50] * 3, abs=2)
    assert policy.q_values(one_hot(0), actions=SECOND_IDS) == pytest.approx(before, abs=1e-4)
