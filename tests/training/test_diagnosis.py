"""Each finding on a real run that has the fault, healthy runs, and the rules on figures that are made by hand."""

import json
import math
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.evaluation.loops import Trace
from rlrun.evaluation.selection.baseline import Baseline
from rlrun.evaluation.selection.best import Endings
from rlrun.records import Notice
from rlrun.training.diagnosis.figures import Figures, Rewards, Series, series_of
from rlrun.training.diagnosis.rules import _has_learned, diagnose, value_range
from tests.support import CARTPOLE, LAKE, game, run_cli, save_config, small_config, weights_of
from tests.training.judged_tasks import config_of, task

NEVER = (math.inf, -math.inf)


class Quiz(gym.Env):
    """Pays `prize` for each answer that is the question's last bit. A table has to learn them one by one."""

    action_space = spaces.Discrete(2)

    def __init__(self, questions, prize=1.0):
        self.observation_space, self.prize = spaces.Discrete(questions), prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = int(self.np_random.integers(self.observation_space.n))
        return self.question, {}

    def step(self, action):
        reward = self.prize * (action == self.question % 2)
        return self.reset()[0], reward, False, False, {}


def quiz(questions, prize=1.0, **overrides):
    env = {"factory": f"{__name__}:Quiz", "kwargs": {"questions": questions, "prize": prize}, "max_episode_steps": 50}
    table = {"network": {"hidden": [], "layer_norm": False, "dueling": False}, "replay__capacity": 200}
    learning = {"algorithm__gamma": 0, "algorithm__epsilon": 0.1, "algorithm__lr": 0.003, "algorithm__train_freq": 2}
    return small_config(
        env, **table | learning | {"train__steps": 3000, "eval": {"every": 300, "episodes": 10}} | overrides
    )


def trained(config, out=None):
    events = []
    result = rlrun.train(config, out=out, listener=events.append)
    return result, [event.text for event in events if isinstance(event, Notice) and event.is_warning]


def codes(findings):
    return [finding.code for finding in findings]


TAXI = {"id": "Taxi-v4"}
FAULTY = {
    "a goal that is never found": ("no_reward", "gave 0", small_config(LAKE | {"max_episode_steps": 10})),
    "a cost that never ends": ("no_reward", "gave -1, and no", small_config({"id": "MountainCar-v0"})),
    "a high rate": ("dead_units", "algorithm.lr", small_config(algorithm__lr=3.0, network__layer_norm=False)),
    "optimism": ("values_too_large", "at most 10. Bring network.initial_q", small_config(network__initial_q=300)),
    # A linear model bootstraps from a state with twice the input, which it never trains on.
    "divergence": (
        "values_too_large",
        "at most 10. Lower algorithm.lr",
        small_config(
            game("Counter", lengths=[2], ending="truncated"),
            network={"hidden": [], "layer_norm": False, "dueling": False},
            algorithm__lr=0.3,
        ),
    ),
    "a long schedule": ("epsilon_high", "epsilon.steps (1,000,000)", small_config(algorithm__epsilon__steps=10**6)),
    "a constant epsilon": ("epsilon_high", "ended at 0.90", small_config(algorithm__epsilon=0.9)),
    "a loop in a table": ("stuck_in_loop", "even the best weights", small_config(TAXI, algorithm__lr=1e-9)),
    "a loop in play": (
        "stuck_in_loop",
        "even the best weights",
        small_config(TAXI, network__frame_stack=2, algorithm__epsilon=1.0, train__steps=4000, algorithm__lr=1e-9),
    ),
    "another task": ("eval_below_training", "Check eval.env", quiz(8, eval__env={"kwargs": {"prize": 0.1}})),
    "too few steps": (
        "still_rising",
        "Raise train.steps",
        quiz(40_000, train__steps=30_000, algorithm__train_freq=10, algorithm__batch_size=64, eval__every=3000),
    ),
    "a goal out of reach": (
        "no_better_than_random",
        "earn -15, and random play -15.",
        config_of(task("Bits"), 4000, eval__episodes=50),
    ),
    "nothing to see": ("no_better_than_random", "Check that the", config_of(task("Quiz", blind=True), 4000)),
    "a table that is not learned": ("no_better_than_random", "shaping", small_config(LAKE, algorithm__lr=1e-9)),
    "only the warm-up": ("no_updates", "learning_starts (100)", small_config(train__steps=90)),
}


@pytest.mark.parametrize("fault", FAULTY)
def test_a_fault_is_named_with_a_setting_to_try(fault):
    code, words, config = FAULTY[fault]
    result, _ = trained(config)
    assert words in {finding.code: finding.text for finding in result.diagnosis}[code]
    saved = json.loads(Path(result.run, "summary.json").read_text())["diagnosis"]
    assert saved == [vars(finding) for finding in result.diagnosis]


@pytest.mark.parametrize(
    "config",
    [
        quiz(8),
        quiz(8, prize=-1000.0, algorithm__lr=1.0),
        quiz(8, prize=0.001, algorithm__lr=1e-3),
        quiz(8, prize=0.0, shaping=[{"type": "function", "function": f"{__name__}:own_reward"}]),
        quiz(8, algorithm__munchausen=True, algorithm__gamma=0.9),
        config_of(task("Quiz", noise=3), 10_000),
        config_of({"id": "Blackjack-v1"}, 10_000, algorithm__lr=0.003, algorithm__gamma=0.99),
        "frozenlake",
    ],
)
def test_a_healthy_run_says_nothing(config):
    result, warnings = trained(config)
    assert result.diagnosis == [] and warnings == []


def own_reward(obs, action, reward, next_obs, terminated):
    return float(action == obs % 2)


def test_a_warning_comes_once_and_a_resumed_run_has_the_same_findings(monkeypatch):
    lake = LAKE | {"max_episode_steps": 10}
    config = small_config(lake, train__steps=20_000, algorithm__train_freq=50, replay__prioritized=True)
    whole, warnings = trained(config, "whole")
    assert len(warnings) == 1 and warnings[0].startswith("No reward was ever seen: each of 10,000 steps gave 0")

    rlrun.train(config, {"train.steps": 12_345}, "pieces", listener=print)
    events = []
    assert rlrun.resume("pieces", {"train.steps": 20_000}, listener=events.append).diagnosis == whole.diagnosis
    assert not any(isinstance(event, Notice) and event.is_warning for event in events)

    monkeypatch.setattr("rlrun.training.hooks.diagnosis.FIRST_INTERVAL", 10**9)
    trained(config, "unwatched")
    assert weights_of("whole") == weights_of("pieces") == weights_of("unwatched")


@pytest.mark.parametrize("fault", ["optimism", "another task", "too few steps"])
def test_stops_between_rows_change_no_figure(fault):
    config = FAULTY[fault][2]
    rlrun.train(config, {"train.steps": 333}, "pieces")
    for steps in (config["train"]["steps"] - 77, config["train"]["steps"]):
        result = rlrun.resume("pieces", {"train.steps": steps})
    assert result.diagnosis == rlrun.train(config).diagnosis != []


def test_sampling_inputs_does_not_disturb_the_torch_learner(monkeypatch):
    config = small_config(backend="torch", replay__prioritized=True, train__steps=500)
    rlrun.train(config, out="plain")
    monkeypatch.setattr("rlrun.training.hooks.diagnosis.FIRST_INTERVAL", 70)
    trained(config, "watched")
    assert weights_of("plain") == weights_of("watched")


def test_the_command_the_sweep_and_the_report_show_it(trials_in_process):
    config = save_config(FAULTY["a long schedule"][2])
    assert "diagnosis   Epsilon never fell" in run_cli("train", config).stdout
    swept = run_cli("sweep", config, "--seeds", 2, "--jobs", 1, "--out", "sweep")
    assert "rank 1, 2 of 2 seeds: Epsilon never fell" in swept.stdout
    assert "<td>0, 1</td><td>Epsilon never fell" in rlrun.report("sweep", "report.html", listener=print).read_text()


def series(means):
    return Series(np.linspace(0, 100_000, len(means) + 1)[1:], np.full(len(means), 10), np.array(means, float))


def figures(returns=(5,) * 100, evaluations=None, settings=None, **changes):
    """By default, a run that has long been at a plateau."""
    evaluations = returns[4::5] if evaluations is None else evaluations
    config = resolve(Settings(small_config(CARTPOLE, algorithm__munchausen=False), settings))
    rewards = Rewards((-1.0, 1.0), (-3.0, 20.0))
    usual = {"steps": 100_000, "updates": 9, "episodes": 1000, "final_epsilon": 0.1, "value_unit": 1.0, "agents": 1}
    usual |= {"raw_rewards": rewards, "shaped_rewards": rewards, "actions": 2, "dead_share": 0.5, "endings": Endings()}
    usual |= {"returns": series(returns), "evaluations": series(evaluations), "values": series([1] * 100)}
    return Figures(config, "steps", 1.0, best_return=max(evaluations), has_exact_returns=False, **usual | changes)


def test_the_bounds_of_values_by_hand():
    # With gamma 0.9, going on for ever is worth ten rewards.
    assert value_range(figures()) == pytest.approx((-10, 20))
    assert value_range(figures(shaped_rewards=Rewards((0, 0), (0, 1)))) == (0, 1)
    munchausen = {"munchausen": True, "munchausen_alpha": 0.5, "munchausen_tau": 1.0, "munchausen_floor": -1.0}
    shifted = figures(settings={"algorithm": munchausen}, value_unit=2.0)
    assert value_range(shifted) == pytest.approx((-20, 10 + 20 * math.log(2)))
    team = figures(settings={"env.api": "pettingzoo", "network.mixer": "vdn"}, agents=3)
    assert value_range(team) == pytest.approx((-90, 600))
    assert [codes(diagnose(figures(values=series([q] * 10)))) for q in (29, 31, -21)] == [
        [],
        *[["values_too_large"]] * 2,
    ]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (0.001, 0), (1, -200)])
def test_curves_are_read_alike_in_any_units(scale, shift):
    def found(returns, evaluations):
        noise = random.normal(0, 3, 120)
        both = (np.concatenate((returns, evaluations)) + noise) * scale + shift
        return codes(diagnose(figures(both[:100], both[100:])))

    random, line = np.random.default_rng(0), np.arange(100.0)
    plateau, dip = np.minimum(line * 1.5, 100), np.where((line > 60) & (line < 85), 10, np.minimum(line * 4, 100))
    for _ in range(50):
        assert found(line * 0 + 50, np.full(20, 50)) == found(plateau, plateau[4::5]) == found(dip, dip[4::5]) == []
        assert found(plateau, np.append(plateau[4:95:5], 0)) == []  # The last evaluation dipped.
        assert found(line, np.full(20, 100)) == []  # Only exploration held training back.
        assert found(plateau, np.zeros(20)) == ["eval_below_training"]
    assert sum(found(line, line[4::5]) == ["still_rising"] for _ in range(50)) >= 40


def test_what_cannot_be_beaten_is_healthy():
    balancing = figures(np.arange(100.0), raw_rewards=Rewards((1, 1), (1, 1)), dead_share=0.95)
    assert codes(diagnose(balancing)) == ["dead_units", "still_rising"]
    assert diagnose(replace(balancing, endings=Endings(lasting_reward=1.0))) == []
    assert diagnose(replace(balancing, optimal_return=100.0)) == diagnose(replace(balancing, stopped="return")) == []
    assert [len(diagnose(replace(balancing, reward_threshold=value))) for value in (99.0, 99.5)] == [0, 2]
    assert diagnose(figures(raw_rewards=Rewards((1, 1), NEVER))) == []


def test_a_lead_over_random_play_is_believed_if_it_is_clear_or_training_bears_it_out():
    def found(returns, best, random, **changes):
        return codes(diagnose(figures(returns, [best] * 20, random_play=Baseline(*random), **changes)))

    wobble, alarm = np.tile([-0.001, 0.001], 50), ["no_better_than_random"]
    foraging = np.minimum(np.linspace(0, 0.05, 100), 0.02) + wobble
    assert found(foraging, 0.02, (0.095, 0.015)) == found(foraging, 0.11, (0.095, 0.015), best_error=0.05) == alarm
    assert found(foraging, 0.2, (0.095, 0.015)) == found(foraging + 0.13, 0.14, (0.095, 0.015), best_error=0.05) == []
    # A bot at Leduc poker, whose training says nothing. Its lead is in doubt, and that is no clear case.
    poker = {"settings": {"env.api": "turn-based"}, "best_error": 0.5}
    assert (found(wobble, 1.18, (-0.13, 0.4), **poker), found(wobble, -0.2, (-0.13, 0.4), **poker)) == ([], alarm)
    assert found([5] * 100, 5, (5, 0)) == [] and found([5] * 100, 5, (5, 0), best_success=0.0) == alarm


def test_a_few_episodes_of_random_play_do_not_make_a_short_run_a_failure():
    returns = Series(np.arange(1, 11) * 100.0, np.full(10, 12.0), np.array([0.5, 0.5, *[0.6] * 6, 0.6, 0.7]))
    assert _has_learned(returns, 1000, Baseline(0.25, 0.25)) is None
    assert _has_learned(returns, 1000, Baseline(0.6, 0.25)) is False


def test_a_lucky_evaluation_does_not_hide_a_rise():
    # Each tenth of a run of 2048, with the scatter of its rows, and its evaluations of ten games.
    tenths = [1089, 1116, 1316, 1502, 1707, 1915, 2062, 2090, 2213, 2328]
    early, late = [985, 1025, 1177, 1266, 1443, 1374, 1564, 1220, 2138, 1621], [1652, 2928, 2745, 2935, 2658]
    evaluations, random = [*early, *late, 2896, 2966, 2297, 2361, 2766], np.random.default_rng(0)

    def alarms(means):
        runs = (figures(np.repeat(means, 10) + random.normal(0, 200, 100), evaluations) for _ in range(100))
        return sum("still_rising" in codes(diagnose(replace(run, evaluation_error=500))) for run in runs)

    assert alarms(tenths) >= 60 and alarms(np.minimum(tenths, 1707)) <= 3


def test_a_rise_that_has_slowed_is_healthy():
    # Each tenth of a run of minatar-breakout, with its evaluations.
    returns = np.repeat([0.76, 3.66, 6.22, 7.03, 7.79, 8.69, 9.12, 9.46, 9.83, 11.3], 10)
    assert diagnose(figures(returns, [6.5, 8.2, 10.2, 10.1, 14.7, 13.2])) == []


def test_staying_put_is_a_fault_only_where_an_ending_pays_more():
    def found(terminal):
        return codes(diagnose(figures(endings=Endings(1.0, 0.0), raw_rewards=Rewards((-1, 0), terminal))))

    assert (found((0, 1)), found((-1, -1)), found(NEVER)) == (["stuck_in_loop"], [], [])


def test_a_loop_is_a_repeated_cycle_of_observations():
    def loop_reward(observations):
        trace = Trace()
        trace.observations.extend(bytes([one]) for one in observations)
        trace.rewards = [-float(one) for one in observations]
        return trace.loop_reward()

    assert loop_reward([9, 8, 7] + [1, 2, 3] * 6) == -2
    assert loop_reward([1, 2, 3] * 6 + [4]) is loop_reward([5] * 10) is loop_reward(range(100)) is None


def test_the_row_of_a_stop_joins_the_next():
    rows = [{"step": 100, "episodes": 2, "return": 1}, {"step": 130, "episodes": 3, "return": 8}]
    rows += [{"step": 200, "episodes": 6, "return": 4}, {"step": 300, "episodes": 6}]
    joined = series_of(rows, "return", "episodes", lambda step: step // 100 * 100 + 100)
    assert np.array(joined).tolist() == [[100, 200], [2, 4], [1, 5]]
