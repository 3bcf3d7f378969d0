"""Each term by hand, as the replay stores it. gamma is 0.9."""

import csv
from pathlib import Path

import pytest

import rlrun
from tests.agents import advance, small_agent, stored
from tests.support import CARTPOLE, DOWN, LAKE, LEFT, RIGHT, UP, game, small_config

TO_THE_GOAL = [RIGHT] * 7 + [DOWN] * 7
INTO_HOLE_19 = [RIGHT] * 3 + [DOWN] * 2
OUTCOME = {"type": "outcome", "success": 100, "failure": -10}


def stored_rewards(terms, actions, env=LAKE):
    agent = advance(small_agent(env, shaping=terms), actions=actions)
    return agent.source.replay.ring.reward[stored(agent)[0], 0].tolist()


def own_lake(*rows, **settings):
    return {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False, "desc": rows}, **settings}


@pytest.mark.parametrize(
    ("env", "actions", "expected"),
    [
        (LAKE, [RIGHT], 0.0643),
        (LAKE, [LEFT], 0),
        (LAKE, INTO_HOLE_19, -0.2857),
        (LAKE, TO_THE_GOAL, 0.0714),
        ({**LAKE, "max_episode_steps": 2}, [RIGHT, RIGHT], 0.9 * 2 / 14 - 1 / 14),
        (own_lake("SFFF", "FHFH", "FFFH", "HFFG"), [RIGHT], 0.9 / 6),
        (own_lake("SFFFF", "FFFGF", "FFFFF"), [DOWN], 0.9 / 4),
        (own_lake("GFSFFG"), [RIGHT, RIGHT], 0.9 / 2),
        ({"id": "CliffWalking-v1"}, [0], -1 + 0.9 * 2 / 14 - 3 / 14),
    ],
)
def test_goal_distance(env, actions, expected):
    assert stored_rewards([{"type": "goal_distance"}], actions, env)[-1] == pytest.approx(expected, abs=5e-5)


def test_goal_distance_scales():
    assert stored_rewards([{"type": "goal_distance", "scale": 14}], [RIGHT]) == pytest.approx([0.9])


def test_grid_progress_skips_steps_that_pay_or_terminate_and_counts_each_episode_anew():
    terms = [{"type": "grid_progress"}]
    assert stored_rewards(terms, [RIGHT, DOWN])[-1] == pytest.approx(0.0046875)
    assert stored_rewards(terms, TO_THE_GOAL)[-1] == 1
    assert stored_rewards(terms, [*INTO_HOLE_19, RIGHT, DOWN])[-3::2] == pytest.approx([0, 0.0046875])
    assert stored_rewards(terms, [DOWN], own_lake("SFFFF", "FFFGF", "FFFFF")) == pytest.approx([0.1 * 1.5 / 15])


@pytest.mark.parametrize(
    ("actions", "last", "raw"), [(TO_THE_GOAL, 101, 1), (INTO_HOLE_19, -10, 0), ([UP] * 200, 0, 0)]
)
def test_outcome_is_stored_once_and_never_reported(actions, last, raw):
    agent = small_agent(LAKE, shaping=[OUTCOME])
    finished = advance(agent, actions=[*actions, UP]).source.returns.take_finished()[0].tolist()
    assert agent.source.replay.ring.reward[stored(agent)[0], 0].tolist() == [0] * (len(actions) - 1) + [last, 0]
    assert finished == [[len(actions), 0, len(actions), raw, last]]


@pytest.mark.parametrize(("reward", "said", "expected"), [(1, False, -9), (-1, True, 99)])
def test_is_success_overrules_the_reward(reward, said, expected):
    env = game("Counter", lengths=[1], rewards=[reward], info={"is_success": said})
    assert stored_rewards([OUTCOME], [0], env) == [expected]


@pytest.mark.parametrize(("ending", "expected"), [("terminated", [1, -4]), ("truncated", [1, 1])])
def test_terminal(ending, expected):
    assert (
        stored_rewards([{"type": "terminal", "reward": -5}], [0, 0], game("Counter", lengths=[2], ending=ending))
        == expected
    )


def test_stall_compares_with_the_final_observation_and_not_the_reset():
    lake = {**LAKE, "max_episode_steps": 2}
    assert stored_rewards([{"type": "stall", "reward": -1}], [RIGHT, UP, RIGHT, LEFT], lake) == [0, -1, 0, 0]


def test_terms_apply_in_order():
    step, scale, clip = (
        {"type": "step", "reward": 2},
        {"type": "scale", "factor": 10},
        {"type": "clip", "low": 0, "high": 4},
    )
    assert stored_rewards([step, scale], [0], CARTPOLE) == [30]
    assert stored_rewards([scale, step], [0], CARTPOLE) == [12]
    assert stored_rewards([scale, clip, step], [0], CARTPOLE) == [6]


def test_a_users_potential():
    terms = [{"type": "potential", "function": "tests.games:row_potential"}]
    assert stored_rewards(terms, INTO_HOLE_19) == pytest.approx([0, 0, 0, 0.9, -1])


def test_a_users_function_gets_the_move_and_the_reward_so_far():
    terms = [{"type": "step", "reward": 0.25}, {"type": "function", "function": "tests.games:describe_move"}]
    rewards = stored_rewards(terms, INTO_HOLE_19)
    assert (rewards[0], rewards[-1]) == (200 + 10 + 0.25, 11000 + 100 + 190 + 0.25 + 0.5)


def test_a_users_function_that_raises_is_named():
    with pytest.raises(rlrun.RunError, match=r"tests\.games:broken_term raised KeyError"):
        stored_rewards([{"type": "function", "function": "tests.games:broken_term"}], [0])


@pytest.mark.parametrize(
    "env", [CARTPOLE, {"id": "Taxi-v4"}, {**LAKE, "wrappers": ["gymnasium.wrappers:FlattenObservation"]}]
)
@pytest.mark.parametrize("term", ["goal_distance", "grid_progress"])
def test_map_terms_need_a_map(env, term):
    with pytest.raises(rlrun.ConfigError, match=r"shaping\[0\]: needs a map"):
        small_agent(env, shaping=[{"type": term}])


def test_logs_and_evaluation_report_raw_returns():
    result = rlrun.train(
        small_config(game("Counter"), shaping=[{"type": "scale", "factor": -2}], train__steps=300), out="run"
    )
    with Path("run/episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 100 and result.best_return == 3
    assert rows[1] == {"step": "6", "lane": "0", "length": "3", "return": "3", "shaped_return": "-6"}
