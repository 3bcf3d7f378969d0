"""Hindsight replay: rewards, endings and returns for new goals, worked by hand."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlrun
from tests.agents import advance, agent_of, small_agent
from tests.learners.comparison import assert_agree
from tests.support import CARTPOLE, assert_resume_is_exact, slow, small_config

BITS = {"factory": "examples.goals:Bits", "kwargs": {"count": 8}}
FORWARD, BACK, JUMP = range(3)


class Line(gym.Env):
    """Each step costs 1 unless it reaches the goal, cell 4. A jump moves on too, costs 5 more, and ends the episode.

    `compute_reward` takes one pair of goals at a time.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, ends_at_goal=True, is_discrete=False):
        self.ends_at_goal = ends_at_goal
        cell = spaces.Discrete(20, start=-9) if is_discrete else spaces.Box(-9, 10, ())
        self.observation_space = spaces.Dict(achieved_goal=cell, desired_goal=cell)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.5)

    def reset(self, *, seed=None, options=None):
        self.cell = self.steps = 0
        return {"achieved_goal": 0, "desired_goal": 4}, {}

    def step(self, action):
        self.cell += -1 if action == BACK else 1
        self.steps += 1
        reward = -(self.cell != 4) - 5 * (action == JUMP)
        is_over = action == JUMP or (self.cell == 4 and self.ends_at_goal)
        return {"achieved_goal": self.cell, "desired_goal": 4}, reward, is_over, self.steps == 5, {}


class LineWithEndings(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends_at_goal and not self.compute_reward(achieved_goal, desired_goal, info)


class LineInOtherUnits(Line):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, 10 * reward, *rest


class LineThatNeedsInfo(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["hit"]


def line(name="Line", **kwargs):
    return {"factory": f"{__name__}:{name}", "kwargs": kwargs}


def relabelled(env, actions, **settings):
    """Gives each drawn pair of a cell and a goal its return, its discount and the cell that it bootstraps from."""
    agent = small_agent(env, algorithm__hindsight=1, algorithm__batch_size=256, **settings)
    batch = advance(agent, actions=actions).source.replay.sample(0)
    decode = agent.source.spec.observation.decode
    found = {}
    for now, then, reward, discount in zip(batch.obs, batch.next_obs, batch.reward, batch.discount, strict=True):
        now, then = ([int(value) for value in decode(row[0]).values()] for row in (now, then))
        assert now[1] == then[1]
        found[tuple(now)] = (round(float(reward[0]), 4), round(float(discount[0]), 4), then[0])
    return found


@pytest.mark.parametrize("env", [line(), line("LineWithEndings"), line(is_discrete=True)], ids=str)
def test_two_step_returns_end_at_the_new_goal(env):
    assert relabelled(env, [FORWARD] * 4, algorithm__n_step=2) == {
        **{(cell, cell + 1): (0, 0, cell + 1) for cell in range(4)},
        **{(cell, cell + 2): (-1, 0, cell + 2) for cell in range(3)},
        (0, 3): (-1.9, 0.81, 2),
        (0, 4): (-1.9, 0.81, 2),
        (1, 4): (-1.9, 0.81, 3),
    }


@pytest.mark.parametrize("name", ["Line", "LineWithEndings"])
def test_a_goal_ends_nothing_where_the_task_goes_on_at_its_own(name):
    found = relabelled(line(name, ends_at_goal=False), [FORWARD] * 5, algorithm__n_step=2)
    assert found[0, 1] == (-0.9, 0.81, 2)
    assert found[3, 5] == (-1, 0.81, 5)  # The step onto the old goal costs 1 now.
    assert found[4, 5] == (0, 0.9, 5)


@pytest.mark.parametrize("name", ["Line", "LineWithEndings"])
def test_a_crash_keeps_its_penalty_and_its_ending_and_no_goal_comes_from_another_episode(name):
    assert relabelled(line(name), [FORWARD, JUMP, BACK]) == {
        (0, 1): (0, 0, 1),
        (0, 2): (-1, 0.9, 1),
        (1, 2): (-5, 0, 2),
        (0, -1): (0, 0, -1),
    }


def test_its_share_of_a_batch_gets_new_goals_in_every_frame_and_the_ring_keeps_its_own():
    agent = small_agent(line(), algorithm__hindsight=0.25, algorithm__batch_size=200, network__frame_stack=2)
    replay = advance(agent, actions=[BACK] * 5).source.replay
    batch = replay.sample(0)
    goals, has_two_frames = batch.obs[:, 0, 1::2], batch.slot > 0
    assert np.count_nonzero(goals[:, 1] != 4) == 50
    assert np.array_equal(goals[:, 0], goals[:, 1] * has_two_frames)
    assert (replay.ring.obs[:6, 0, 1] == 4).all()


def test_a_goal_that_never_varies_is_scaled_as_the_achieved_one():
    agent = advance(small_agent(line(), network__standardize="auto"), 200, learns=True)
    achieved, desired = agent.learner.network.torso.standardizer.scale.tolist()
    assert achieved == desired > 0


@pytest.mark.parametrize(
    ("name", "cause"), [("LineInOtherUnits", "pay other rewards than compute_reward"), ("LineThatNeedsInfo", "hit")]
)
def test_auto_says_why_it_cannot_use_compute_reward(name, cause, capsys):
    assert agent_of({"env": line(name), "device": "cpu"}).config.algorithm.hindsight == 0
    assert cause in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [
        (CARTPOLE, {}, "it needs a Dict with `achieved_goal`"),
        (BITS, {"network__memory": "gru"}, "cannot apply with network.memory"),
        (BITS, {"shaping": [{"type": "step", "reward": -1}]}, "cannot apply with shaping"),
    ],
)
def test_what_it_cannot_serve_is_refused_by_name(env, settings, problem):
    assert small_agent(env, **settings).config.algorithm.hindsight == 0
    with pytest.raises(rlrun.ConfigError, match=f"algorithm.hindsight: .*{problem}"):
        small_agent(env, algorithm__hindsight=0.5, **settings)


@pytest.mark.parametrize(
    "config",
    [
        small_config(BITS, algorithm__n_step=3),
        slow(small_config(BITS | {"num_envs": 2, "workers": 2}, replay__prioritized=True, train__overlap=True)),
        slow(small_config({"factory": "examples.goals:Reach"}, backend="torch")),
    ],
)
def test_a_resume_is_exact(config):
    assert_resume_is_exact(config)


def test_the_learners_agree_on_new_goals():
    assert_agree(advance(small_agent(BITS, algorithm__n_step=2, backend="fused"), 60), hidden=(7,), double=True)


@pytest.mark.slow
@pytest.mark.parametrize("env", [BITS | {"kwargs": {"count": 10}}, {"factory": "examples.goals:Reach"}], ids=str)
def test_goal_tasks_are_learned_on_the_defaults(env):
    run = rlrun.train({"env": env, "device": "cpu", "algorithm": {"train_freq": 2}, "train": {"steps": 15_000}}).run
    assert rlrun.evaluate(run, episodes=50).success_rate >= 0.8
