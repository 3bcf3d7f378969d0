from contextlib import ExitStack
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from ale_py import AtariVectorEnv

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.seeds import episode_seed
from tests.agents import advance, small_agent, stored
from tests.support import small_config

CLASSIC = {"network__image_size": 84}


def atari(name, **settings):
    return {"id": name, "api": "atari", "num_envs": 1, **settings}


def test_lives_and_clipping_are_for_learning_and_scores_are_whole_raw_games():
    agent = small_agent(atari("SpaceInvaders"), replay__capacity=3000, algorithm__n_step=3, **CLASSIC)
    own = AtariVectorEnv("space_invaders", 1, reward_clipping=False)
    own.reset(seed=episode_seed(0, "train", 0, 0))
    rewards, stacks, ended, random = [], [], False, np.random.default_rng(0)
    while not ended:
        obs, reward, ended, _, _ = own.step(action := random.integers(6, size=1))
        advance(agent, actions=action)
        rewards.append(reward.item())
        stacks.append(obs.ravel().copy())
    finished = agent.source.returns.take_finished()[0].tolist()
    ring, (slots, _) = agent.source.replay.ring, stored(agent)
    assert max(rewards) > 1 and ring.reward[slots, 0].tolist() == np.sign(rewards).tolist()
    assert finished == [[len(rewards), 0, len(rewards), sum(rewards), np.count_nonzero(rewards)]]
    assert ring.terminal[slots].sum() == 3 and ring.terminal[slots[-1]]
    assert ring.obs[0].nbytes == 7056
    np.testing.assert_array_equal(ring.obs[len(rewards), 0], stacks[-1][-7056:])
    batch = agent.source.replay.sample(0)
    np.testing.assert_array_equal(batch.next_obs[:, 0], [stacks[slot - 1] for slot in batch.next_frame_indices[:, -1]])


@pytest.mark.parametrize(("is_terminal", "terminals"), [(True, 5), (False, 1)])
def test_a_game_of_five_lives_has_five_terminal_steps_or_one(is_terminal, terminals):
    agent = small_agent(
        atari("breakout", life_loss_is_terminal=is_terminal), replay__capacity=3000, algorithm__epsilon=1
    )
    while not agent.counters.episodes:
        advance(agent)
    assert agent.source.replay.ring.terminal.sum() == terminals


def test_a_step_limit_truncates():
    agent = advance(small_agent(atari("pong", max_episode_steps=20)), 19)
    assert (agent.counters.episodes, advance(agent).counters.episodes, agent.source.replay.ring.terminal.any()) == (
        0,
        1,
        False,
    )


@pytest.mark.parametrize(("name", "is_sticky"), [("ALE/Pong-v5", True), ("PongNoFrameskip-v4", False), ("pong", False)])
def test_an_id_brings_its_sticky_actions(name, is_sticky):
    def frames(env):
        return advance(small_agent(env), actions=[2, 3] * 30).source.replay.ring.obs

    assert (
        np.array_equal(frames(atari(name)), frames(atari("pong", kwargs={"repeat_action_probability": 0.25})))
        == is_sticky
    )


def test_the_drawn_game_is_the_played_one():
    config = resolve(Settings({"env": atari("ALE/Breakout-v5")})).env
    envs, random = (
        open_vector_env(open_task(config, 0, ExitStack(), print), 1, 0, "score", "rgb_array"),
        np.random.default_rng(0),
    )
    envs.restart({0: 0})
    for _ in range(100):
        envs.rollout.action[:] = random.integers(4)
        envs.step(0)
        # The paddle's place on either screen; the median passes over the ball.
        played = 5 + np.median(np.flatnonzero(envs.rollout.obs[1].reshape(84, 84)[76, 5:80] > 30))
        drawn_at = 8 + np.median(np.flatnonzero(envs.render()[190, 8:152, 0] > 100))
        assert drawn_at == pytest.approx(played * 160 / 84, abs=4)


@pytest.mark.slow
def test_pong_end_to_end_with_resume_and_video():
    brief = {"algorithm.learning_starts": 160, "train.steps": 192, "eval.episodes": 1, "eval.max_episode_steps": 30}
    first = rlrun.train("pong", {**brief, "device": "cpu"}, out="run")
    assert (first.backend, first.updates, first.exact_resume) == ("fused", 2, False)
    with pytest.warns(RuntimeWarning, match="in 16 of 16 lanes the open episode cannot be rebuilt"):
        assert rlrun.resume("run", {"train.steps": 240}).updates == 5
    assert rlrun.evaluate("run", render=True).capped == 1
    assert imageio.imread(Path("run/eval.gif")).shape[1:3] == (210, 160)
    policy, frames = rlrun.load("run"), np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    for frame in frames[:3]:
        policy.act(frame)
    halved = (frames.reshape(4, 42, 2, 42, 2).sum(axis=(2, 4)) + 2) // 4
    values = policy.network.q_values(halved.astype(np.uint8).reshape(1, -1))[0]
    assert (policy.q_values(frames[3]).tolist(), policy.act(frames[3])) == (values.tolist(), values.argmax())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["breakout", "minatar-breakout", "cartpole-rainbow"])
def test_shipped_configs_train_and_film(name):
    brief = {"algorithm.learning_starts": 160, "train.steps": 256, "eval.episodes": 0, "replay.capacity": 1000}
    assert rlrun.train(name, brief, out="run").updates >= 5
    rlrun.evaluate("run", {"eval.max_episode_steps": 5}, video="film.gif")
    frame = imageio.imread("film.gif")[0]
    assert min(frame.shape[:2]) >= 160 and np.ptp(frame) > 100


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (atari("CartPole-v1"), "env.id: CartPole-v1 is no Atari game"),
        (atari("ALE/Pnog-v5"), "env.id: .*Did you mean"),
        (atari("pong", kwargs={"episodic_life": True}), "env.kwargs.episodic_life: is set by rlrun"),
        (atari("pong", kwargs={"frames": 2}), "env.kwargs: .*unexpected keyword argument 'frames'"),
        (atari("pong", wrappers=["a:B"]), "env.wrappers: cannot apply"),
    ],
)
def test_atari_settings_that_cannot_apply(env, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.train(small_config(env))
