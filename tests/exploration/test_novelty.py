"""The bonus for seldom seen observations: its values, where `auto` takes it, and what it learns."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlrun
from examples.deep_sea import DeepSea
from rlrun.config.settings import Settings
from rlrun.replay.visits import FAMILIAR_FROM
from tests.agents import advance, agent_of, small_agent
from tests.learners.comparison import assert_agree
from tests.support import (
    CARTPOLE,
    DOWN,
    LAKE,
    LEFT,
    RIGHT,
    UP,
    episodes_of,
    game,
    pqn_config,
    slow,
    small_config,
    weights_of,
)

SEA = {"factory": "examples.deep_sea:DeepSea", "kwargs": {"size": 12}}


class Sea(gym.Wrapper):
    """A DeepSea of 12 with a further cost for each step, in other units, and seen in other ways."""

    def __init__(self, view="vector", cost=0.0, unit=1.0):
        super().__init__(DeepSea(12))
        self.view, self.cost, self.unit = view, cost, unit
        is_picture = view == "picture"
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8) if is_picture else spaces.Box(-9, 9, (148,))

    def reset(self, **options):
        return self.show(self.env.reset(**options)[0]), {}

    def step(self, action):
        cell, reward, *rest = self.env.step(action)
        return self.show(cell), (reward - self.cost) * self.unit, *rest

    def show(self, cell):
        flags = np.eye(145, dtype=np.float32)[cell]
        if self.view == "picture":
            return np.kron(flags[:144].reshape(12, 12), np.full((3, 3), 255)).astype(np.uint8)[..., None]
        shows_noise = self.view == "noise" or (self.view == "television" and cell % 12 == 0)
        return np.append(flags, self.np_random.uniform(size=3) * shows_noise).astype(np.float32)


def sea(**kwargs):
    return {"factory": f"{__name__}:Sea", "kwargs": kwargs}


def with_weight(agent, weight=1.0, untried_value=0.0):
    agent.scaling.fit_new_steps()
    replay = agent.source.replay
    replay.visits.weight[0], replay.visits.untried_value[0] = weight, untried_value
    return replay


def walked(actions, **settings):
    """The lake's episodes last four steps."""
    agent = small_agent(LAKE | {"max_episode_steps": 4}, algorithm__novelty=1, algorithm__batch_size=64, **settings)
    return advance(agent, actions=actions)


TWO_EPISODES = [RIGHT, LEFT, DOWN, UP, RIGHT, RIGHT, LEFT, LEFT]  # The cells are 0 1 0 8 0, and 0 1 2 1 0.
BONUS_AT_SLOT = {0: 0.5**0.5, 1: 0, 2: 1, 3: 0, 5: 0.5**0.5, 6: 1, 7: 0, 8: 0}


def test_an_episodes_first_visit_earns_the_weight_over_the_root_of_the_episodes_that_came():
    batch = with_weight(walked(TWO_EPISODES)).sample(0)
    assert dict(zip(batch.slot.tolist(), batch.reward[:, 0].tolist(), strict=True)) == pytest.approx(BONUS_AT_SLOT)


def test_n_step_returns_and_sequences_hold_the_bonus():
    batch = with_weight(walked(TWO_EPISODES, algorithm__n_step=3), 2).sample(0)
    assert batch.reward[batch.slot == 0][0, 0] == pytest.approx(2 * (0.5**0.5 + 0.9 * 0 + 0.81 * 1))
    batch = with_weight(walked(TWO_EPISODES, algorithm__td_lambda=0.5, algorithm__sequence_length=4)).sample(0)
    is_learned = batch.is_learned[:, 0]
    found = zip(batch.frame_indices[is_learned, -1].tolist(), batch.reward[is_learned, 0].tolist(), strict=True)
    assert dict(found) == pytest.approx(BONUS_AT_SLOT)


def test_a_stored_steps_bonus_falls_as_later_episodes_come():
    agent = walked([RIGHT] * 4)
    replay = with_weight(agent)
    assert set(replay.sample(0).reward.ravel()) == {1}
    advance(agent, actions=[RIGHT] * 12)
    assert set(with_weight(agent).sample(0).reward.ravel()) == {0.5}


def test_an_untried_action_gets_a_high_target_once_its_cell_is_familiar():
    for episodes in (FAMILIAR_FROM - 2, FAMILIAR_FROM):
        batch = with_weight(walked([RIGHT] * 4 * episodes), untried_value=7).sample(0)
        is_taught = batch.action[:, 0] != RIGHT
        assert is_taught.any() == (episodes == FAMILIAR_FROM)
        assert (batch.reward[is_taught] == 7).all() and not batch.discount[is_taught].any()
        assert (batch.reward[~is_taught] <= 1).all()


def test_no_illegal_action_is_taught():
    replay = with_weight(
        advance(small_agent({"id": "Taxi-v4", "max_episode_steps": 2}, algorithm__novelty=1), 380), 1, 7
    )
    batches = [replay.sample(update) for update in range(200)]
    assert any((batch.reward == 7).any() for batch in batches)
    assert all(np.take_along_axis(batch.legal[:, 0], batch.action, axis=1).all() for batch in batches)


def test_the_counts_are_those_of_the_episodes_that_the_ring_holds():
    agent = small_agent(LAKE | {"num_envs": 3}, algorithm__novelty=1, replay__capacity=90)
    replay = with_weight(advance(agent, 500, learns=True))
    replay.count_visits()
    visits = replay.visits
    assert np.array_equal(visits.counts, np.bincount(visits.cell[visits.is_first], minlength=len(visits.counts)))
    assert len(set(zip(replay.ring.obs.ravel(), visits.cell, strict=True))) == len(np.unique(replay.ring.obs))


@pytest.mark.parametrize("view", ["vector", "noise", "television", slow("picture")])
def test_noise_makes_no_cells_and_each_place_has_its_own(view):
    agent = advance(small_agent(sea(view=view), algorithm__novelty=1), 480)
    replay = with_weight(agent)
    replay.count_visits()
    stored = replay.ring.obs[: replay.used_slots(), 0]
    places = stored if view == "picture" else stored[:, :145]
    assert np.count_nonzero(replay.visits.counts) == len(np.unique(places, axis=0)) > 20


@pytest.mark.parametrize(
    ("env", "is_rare"),
    [
        (SEA, True),
        (sea(cost=0.001, unit=1000), True),
        ({"id": "MountainCar-v0"}, True),
        (CARTPOLE, False),
        (CARTPOLE | {"kwargs": {"sutton_barto_reward": True}}, False),
        ({"id": "Pendulum-v1"}, False),
        ({"id": "Blackjack-v1"}, False),
    ],
)
def test_auto_takes_it_where_rewards_are_rare(env, is_rare):
    assert bool(agent_of({"env": env, "device": "cpu"}).config.algorithm.novelty) == is_rare


@pytest.mark.parametrize("setting", [{"algorithm.reward_scale": 1}, {"shaping": [{"type": "step", "reward": -1}]}])
def test_auto_leaves_rewards_alone_that_the_user_has_shaped_or_scaled(setting):
    assert agent_of(Settings({"env": SEA, "device": "cpu"}, setting).values).config.algorithm.novelty == 0


def test_it_is_refused_for_a_team():
    with pytest.raises(rlrun.ConfigError, match=r"algorithm\.novelty: cannot apply with a team"):
        small_agent(game("AnyTeam") | {"api": "gymnasium-team"}, algorithm__novelty=0.1)


def test_deep_sea_is_solved_and_the_values_and_returns_are_the_tasks_own():
    run = rlrun.train({"env": SEA, "device": "cpu", "algorithm": {"train_freq": 2}, "train": {"steps": 20_000}}).run
    assert rlrun.evaluate(run).mean_return == pytest.approx(0.99)
    value = 0.995**11 - sum(0.995**step * 0.01 / 12 for step in range(12))
    assert rlrun.load(run).q_values(0).max() == pytest.approx(value, abs=0.03)
    assert max(max(row["return"], row["shaped_return"]) for row in episodes_of(run)) == pytest.approx(0.99)


@pytest.mark.slow
@pytest.mark.parametrize("kwargs", [{"view": "television"}, {"cost": 0.01, "unit": 1000}], ids=str)
def test_neither_noise_nor_a_cost_stops_the_search(kwargs):
    config = {"env": sea(**kwargs), "device": "cpu", "algorithm": {"train_freq": 4}, "train": {"steps": 20_000}}
    assert rlrun.evaluate(rlrun.train(config).run).mean_return > 0.8 * kwargs.get("unit", 1)


class StopAt(rlrun.Callback):
    def on_metrics(self, run, row):
        if 500 <= row["step"] < 600:
            run.stop()


@pytest.mark.parametrize(
    "config",
    [
        small_config({"id": "MountainCar-v0", "num_envs": 2}, algorithm__reward_scale="auto"),
        slow(small_config(SEA, train__overlap=True, replay__prioritized=True)),
        slow(small_config(SEA, network__memory="gru", algorithm__sequence_length=4)),
        slow(small_config(SEA, network__head={"type": "categorical"}, algorithm__loss="mse")),
        slow(small_config(SEA, network__action_ids=True)),
        slow(small_config(SEA | {"num_envs": 2, "workers": 2})),
        slow(small_config({"id": "MountainCarContinuous-v0"})),
        slow(small_config({"factory": "examples.snake:Snake", "num_envs": 2, "max_episode_steps": 50})),
        slow(pqn_config(SEA)),
    ],
)
def test_a_resume_is_exact_and_the_bonus_is_learned(config):
    rlrun.train(config, {"algorithm.novelty": 0}, "plain")
    rlrun.train(config, {"algorithm.novelty": 0.3}, "whole")
    assert rlrun.train(config, {"algorithm.novelty": 0.3}, "parts", callbacks=StopAt()).steps < 700
    rlrun.resume("parts", callbacks=StopAt())
    assert weights_of("parts") == weights_of("whole") != weights_of("plain")


def test_the_learners_agree_under_the_bonus():
    agent = advance(small_agent(SEA, algorithm__novelty=1, algorithm__n_step=2, backend="fused"), 120)
    with_weight(agent, untried_value=2)
    assert_agree(agent, hidden=(7,), double=True)
