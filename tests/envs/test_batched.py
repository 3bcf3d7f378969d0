"""Factories of Gymnasium vector environments, and EnvPool's tasks, against single copies."""

from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import NormalizeObservation

import rlrun
from tests.agents import advance, agent_of, small_agent, stored
from tests.support import episodes_of, pqn_config, slow, small_config, weights_of

MODES = [mode.value for mode in AutoresetMode]


class Walk(gym.Env):
    """Terminates or is truncated at random, and keeps each transition that it makes. Its mask follows the step."""

    observation_space = spaces.Dict({"at": spaces.Box(0, 1, (1,)), "step": spaces.Discrete(99, start=1)})
    action_space = spaces.Discrete(3)
    made: ClassVar = []

    def show(self):
        self.obs = {"at": self.np_random.random(1, np.float32), "step": self.count + 1}
        return self.obs, {"action_mask": np.arange(3) != self.count % 3}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show()

    def step(self, action):
        assert action != self.count % 3, "an illegal action"
        before, self.count = self.obs["at"].item(), self.count + 1
        (obs, info), (terminated, truncated) = self.show(), self.np_random.random(2) < 0.15
        self.made.append((before, action, obs["at"].item(), self.count, terminated))
        if terminated:
            del info["action_mask"]
        return obs, float(self.count), terminated, truncated, info | {"is_success": terminated, "count": self.count}


def walks(num_envs, mode="NextStep"):
    return SyncVectorEnv([Walk] * num_envs, autoreset_mode=AutoresetMode(mode))


def three_walks(mode="NextStep"):
    return walks(3, mode)


def cart_poles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs)


def normalized(num_envs):
    return NormalizeObservation(cart_poles(num_envs))


def masked_by_method(num_envs):
    class Masked(gym.Wrapper):
        def action_masks(self):
            return np.array([True, False])

    return SyncVectorEnv([lambda: Masked(gym.make("CartPole-v1"))] * num_envs)


def env_of(name, mode=None, **settings):
    return {"factory": f"{__name__}:{name}", "kwargs": {"mode": mode} if mode else {}, **settings}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("limit", [None, 3])
def test_the_replay_holds_just_what_the_single_copies_did(mode, limit):
    agent = small_agent(env_of("walks", mode, num_envs=4, max_episode_steps=limit), log__info=["count"])
    Walk.made.clear()
    ring, (slots, following) = advance(agent, 80).source.replay.ring, stored(agent)
    columns = (ring.obs[slots, 0, 0], ring.action[slots], ring.obs[following, 0, 0], ring.reward[slots])
    rows = zip(*(column.ravel().tolist() for column in (*columns, ring.terminal[slots])), strict=True)
    assert sorted(rows) == sorted(Walk.made) and len(slots) == agent.counters.steps
    counts, goes_on = ring.reward[slots, 0].astype(int), ~ring.terminal[slots, 0]
    assert (ring.obs[slots, 0, 1:].argmax(axis=1) == counts - 1).all()
    np.testing.assert_array_equal(ring.legal[following, 0][goes_on], (np.arange(3) != counts[:, None] % 3)[goes_on])
    episodes, info = agent.source.take_episodes()
    lengths = episodes[:, 2]
    assert (info["count"] == lengths).all() and (episodes[:, 3] == lengths * (lengths + 1) / 2).all()
    assert 0 < info["success"].sum() == ring.terminal.sum() < len(episodes)
    assert lengths.max() == limit if limit else lengths.max() > 3
    assert agent.source.task.config.stepping == "native"


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_environment_of_a_fixed_size_trains_resumes_and_is_evaluated(mode):
    config = small_config(env_of("three_walks", mode), train__steps=300)
    assert not rlrun.check(config).problems
    rlrun.train(config, out="run")
    with pytest.warns(RuntimeWarning, match="not exact"):
        assert rlrun.resume("run", {"train.steps": 400}).steps in (400, 401, 402)
    assert {row["lane"] for row in episodes_of("run")} == {0, 1, 2}
    assert rlrun.evaluate("run", episodes=20).mean_return > 1


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_in_one_lane_gives_a_single_copys_returns(mode):
    rlrun.train(small_config({"factory": f"{__name__}:Walk"}, train__steps=5, log__info=["count"]), out="run")
    single = rlrun.evaluate("run", episodes=20)
    for name in ("walks", "three_walks"):
        lane = rlrun.evaluate("run", {"env.factory": f"{__name__}:{name}", "env.kwargs.mode": mode}, episodes=20)
        assert (lane.returns, lane.info, lane.success_rate) == (single.returns, single.info, single.success_rate)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_make_vec_serves_as_the_factory(mode):
    env = {"factory": "gymnasium:make_vec", "kwargs": {"id": "CartPole-v1", "vectorization_mode": mode}, "num_envs": 2}
    assert rlrun.train(small_config(env, train__steps=300), out="run").updates == 50
    if mode != "async":
        assert Path(rlrun.evaluate("run", episodes=1, video="cart.gif").video).stat().st_size > 1000


def test_pqn_learns_from_every_step_under_next_step_autoreset():
    agent = agent_of(pqn_config(env_of("walks"), algorithm__batch_size=32))
    seen = set()
    for _ in range(60):
        before = agent.learner.updates
        if advance(agent, learns=True).learner.updates > before:
            seen |= set(agent.learner._batch.slot.tolist())
            assert seen == set(stored(agent)[0].tolist())
    assert len(seen) > 100


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (env_of("three_walks", num_envs=2), "env.num_envs: is 2, and .* has 3"),
        (env_of("cart_poles", max_episode_steps=9), "env.max_episode_steps: cannot cut one lane"),
        (env_of("normalized"), "keeps statistics of the observations"),
        (env_of("masked_by_method"), "action_masks looks like a mask"),
        ({"id": "envpool:CartPol-v1"}, "did you mean envpool:CartPole-v1"),
        ({"id": "envpool:TicTacToe-v1"}, "has several players"),
        ({"id": "envpool:CartPole-v1", "kwargs": {"size": 1}}, "env.kwargs.size: is no setting"),
        ({"id": "envpool:CartPole-v1", "kwargs": {"batch_size": 1}}, "env.kwargs.batch_size: is set by rlrun"),
    ],
)
def test_what_cannot_be_stepped_is_refused(env, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.train(small_config(env))


def test_envpools_cart_pole_stores_gymnasiums_transitions():
    agent = small_agent({"id": "envpool:CartPole-v1", "max_episode_steps": 20}, replay__capacity=10_000)
    lengths = advance(agent, 100).source.take_episodes()[0][:, 2]
    ring, (slots, following), world = agent.source.replay.ring, stored(agent), gym.make("CartPole-v1").unwrapped
    assert len(slots) == agent.counters.steps < 1600 and lengths.max() == 20
    assert ring.terminal.sum() == (lengths < 20).sum() > 0
    for slot, next_slot in zip(slots, following, strict=True):
        world.reset(seed=0)
        world.state = ring.obs[slot, 0].astype(float)
        obs, reward, terminated, *_ = world.step(int(ring.action[slot, 0]))
        np.testing.assert_allclose(ring.obs[next_slot, 0], obs, atol=1e-5)
        assert ring.reward[slot, 0] == reward and ring.terminal[slot, 0] <= terminated


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["LunarLander-v3", *map(slow, ("MiniGrid-DoorKey-5x5-v0", "Game2048-v1", "Play2048-v1", "Taxi-v3"))]
)
def test_an_envpool_task_follows_its_seed(name):
    config = small_config({"id": f"envpool:{name}", "max_episode_steps": 40}, train__steps=300)
    checked = rlrun.check(config)
    assert checked.follows_seed and not checked.problems and "mission" not in checked.spaces["observation"]
    assert ("mask" in checked.spaces["actions"]) == ("2048" in name)
    results = [rlrun.train(config, {"seed": seed}, out) for seed, out in ((0, "a"), (0, "b"), (1, "c"))]
    assert weights_of("a") == weights_of("b") != weights_of("c") and results[0].last_return == results[1].last_return


@pytest.mark.slow
def test_envpool_in_single_copies_resumes_exactly_and_draws():
    config = small_config({"id": "envpool:CartPole-v1", "stepping": "each", "num_envs": 2})
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 300}, out="pieces")
    assert rlrun.resume("pieces", {"train.steps": 1000}).exact_resume and weights_of("whole") == weights_of("pieces")
    assert Path(rlrun.evaluate("whole", episodes=1, video="cart.gif").video).stat().st_size > 1000
