"""What a loaded or exported policy needs of its caller: the mask, and the wrappers."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import pytest

import rlrun
from tests.support import run_cli, small_config
from tests.teams.games import NEVER, script, team
from tests.turns.games import game_config, spiel

TAXI = {"id": "Taxi-v4", "max_episode_steps": 20}
BRIEF = {"train.steps": 1, "eval.episodes": 0}


class Mirrored(gym.ObservationWrapper):
    def __init__(self, env, note=""):
        super().__init__(env)

    def observation(self, obs):
        return obs[::-1].copy()


def loaded(config):
    rlrun.train(config, BRIEF, out="run")
    return rlrun.load("run")


@pytest.mark.parametrize(
    ("config", "obs", "agent", "count"),
    [
        (small_config(TAXI), 7, None, 6),
        ({"env": TAXI, "network": {"action_ids": True}}, 7, None, 6),
        (game_config(spiel("tic_tac_toe")), np.zeros(27), 1, 9),
        (small_config(script("pettingzoo", dies=[NEVER] * 2)), None, 0, None),
    ],
)
def test_a_policy_that_learned_with_a_mask_refuses_to_act_without_one(config, obs, agent, count):
    policy = loaded(config)
    task = policy.network.task
    obs, count = np.zeros(task.observation.width) if obs is None else obs, count or task.action.count
    remedy = rf"learned with an action mask.*to allow all actions, pass \[True\] \* {count}"
    with pytest.raises(ValueError, match=remedy):
        policy.act(obs, agent=agent)
    with pytest.raises(ValueError, match=remedy):
        policy.act_batch([obs], agent=agent)
    assert policy.act(obs, [True] * count, agent=agent) == policy.q_values(obs, agent=agent).argmax()


@pytest.mark.parametrize(
    "config",
    [
        small_config(team("TwoStep", "pettingzoo")),
        {"env": {"id": "CartPole-v1"}, "network": {"action_ids": True}},
    ],
)
def test_a_policy_that_learned_without_one_needs_none(config):
    policy = loaded(config)
    observation = policy.network.task.observation
    obs = observation.decode(np.eye(observation.width, dtype=np.float32)[0])
    assert policy.act(obs, agent=0) == policy.q_values(obs, agent=0).argmax()
    assert not any(line.startswith("mask") for line in rlrun.export("run", out="bot.cs").signature)


@pytest.mark.slow
def test_exports_name_the_mask_and_the_wrappers():
    loaded(small_config(TAXI | {"wrappers": ["gymnasium.wrappers:FlattenObservation"]}))
    signature = rlrun.export("run", out="bot.cs").signature
    assert "Bot.Choose(float[] observation, bool[] mask)" in signature
    assert rlrun.export("run", out="bot.onnx").signature[-2:] == signature[-2:]
    metadata = {one.key: one.value for one in onnx.load("bot.onnx").metadata_props}
    assert [f"{key}: {metadata[key]}" for key in ("mask", "wrappers")] == signature[-2:]
    assert metadata["wrappers"].endswith("gymnasium.wrappers:FlattenObservation")


def test_a_weights_file_alone_names_its_wrappers_and_their_text_stays_a_comment():
    wrapper = {"type": f"{__name__}:Mirrored", "kwargs": {"note": "a\nclass B {}\u2028public static int F()"}}
    loaded(small_config({"id": "CartPole-v1", "wrappers": [wrapper]}))
    shutil.copy("run/last.safetensors", "weights.safetensors")
    assert ":Mirrored" in run_cli("export", "weights.safetensors", "--out", "bot.cs").stdout
    (line,) = [line for line in Path("bot.cs").read_text().splitlines() if "Mirrored" in line or "int F()" in line]
    assert line.startswith("// wrappers:") and line.isascii()
