"""Schedules and intervals of a run whose limit is episodes or time."""

from pathlib import Path

import numpy as np
import pytest

import rlrun
from rlrun.config.resolve import resolve, to_yaml
from rlrun.config.schema import EpsilonSchedule, value_at
from rlrun.config.settings import Settings
from rlrun.training.hooks.base import Timer
from tests.support import CARTPOLE, metrics_of, small_config, weights_of

LINES = {"algorithm.epsilon": {"start": 1.0, "end": 0.1}, "algorithm.lr": {"start": 3e-3, "end": 1e-3}}


def limited(**train):
    config = small_config(replay__prioritized=True, log__every=20)
    config["algorithm"] |= {key.partition(".")[2]: line for key, line in LINES.items()}
    config["replay"].pop("beta")
    return config | {"train": train}


def lengths(config, overrides=None):
    return [schedule.lengths for schedule in resolve(Settings(config, overrides)).schedules.values()]


@pytest.mark.parametrize(
    ("train", "unit", "whole"),
    [
        ({"episodes": 200}, "episodes", 200),
        ({"time_limit": "10m"}, "seconds", 600),
        ({"episodes": 200, "time_limit": "10m"}, "episodes", 200),
        ({"steps": 5000, "episodes": 200, "time_limit": "10m"}, "steps", 5000),
        ({"steps": None, "stop_at_return": 100}, "steps", 100_000),
    ],
)
def test_a_schedule_takes_its_share_of_the_first_limit(train, unit, whole):
    share = pytest.approx(whole * 0.2)
    assert lengths(limited(**train)) == [{unit: whole}, {unit: share}, {unit: whole}]
    Path("saved.yaml").write_text(to_yaml(resolve(Settings(limited(**train)))))
    assert lengths("saved.yaml", {"train.steps": 75}) == [{"steps": 75}, {"steps": 15}, {"steps": 75}]


def test_a_length_that_is_given_stays():
    assert lengths(limited(time_limit=60), {"algorithm.epsilon.steps": 500})[:2] == [{"seconds": 60}, {"steps": 500}]
    assert lengths(limited(steps=900), {"algorithm.epsilon.episodes": 50})[:2] == [{"steps": 900}, {"episodes": 50}]


def test_an_overridden_length_replaces_the_one_that_was_there():
    assert lengths(small_config(), {"algorithm.epsilon.share": 0.5})[1] == {"steps": 500}
    assert lengths(small_config(), {"algorithm.epsilon.episodes": 9})[1] == {"episodes": 9}
    assert lengths(small_config(algorithm__epsilon__share=0.5), {"algorithm.epsilon.steps": 9})[1] == {"steps": 9}


def test_a_schedule_goes_by_its_own_unit():
    lines = [EpsilonSchedule(1.0, 0.0, **{unit: 100}) for unit in ("steps", "episodes", "seconds")]
    assert [value_at(line, 25, 50, 75.0) for line in lines] == [0.75, 0.5, 0.25]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"env": CARTPOLE, "algorithm": {"lr": {"steps": 5, "seconds": 5}}}, "lr: takes one length, and has steps and"),
        ({"env": CARTPOLE, "algorithm": {"lr": {"steps": 5, "share": 0.5}}}, "lr: takes one length, and has steps and"),
        ({"data": {"path": "Data"}, "algorithm": {"lr": {"episodes": 5}}}, "lr.episodes: cannot apply with `data`"),
        ({"env": CARTPOLE, "eval": {"every": "often"}}, "eval.every: expected a number or auto, got 'often'"),
        ({"env": CARTPOLE, "log": {"every": 0}}, "log.every: expected a whole number >= 1, got 0"),
    ],
)
def test_faulty_lengths_are_refused(config, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        resolve(Settings(config))


@pytest.mark.parametrize("overlap", [False, True])
def test_by_episodes_a_run_is_the_same_however_it_is_cut(overlap):
    config = Settings(limited(episodes=60, overlap=overlap), {"env.num_envs": 3, "algorithm.train_freq": 48}).values
    config["algorithm"]["epsilon"]["episodes"] = 40
    whole = rlrun.train(config, {"log.every": 10**6}, "whole")
    rlrun.train(config, {"log.every": 1}, "single steps")
    rlrun.train(config, {"train.steps": 257, "algorithm.lr.episodes": 60, "replay.beta.episodes": 60}, "resumed")
    resumed = rlrun.resume("resumed", {"train.steps": None})
    assert whole.exact_resume and resumed.exact_resume and resumed.stopped == "episodes"
    assert weights_of("whole") == weights_of("single steps") == weights_of("resumed")
    for row in metrics_of("single steps"):
        assert row["epsilon"] == pytest.approx(1 - 0.9 * min(row["episodes"] / 40, 1))
        assert row["lr"] == pytest.approx(3e-3 - 2e-3 * min(row["episodes"] / 60, 1))


def test_by_time_epsilon_falls_and_a_resume_goes_on_from_there():
    first = rlrun.train(limited(time_limit=0.5), out="run")
    rows = metrics_of("run")
    assert rows[-1]["epsilon"] == 0.1 and rows[-1]["lr"] < 1.5e-3 and not first.exact_resume
    assert all(row["lr"] >= 3e-3 - 2e-3 * (row["seconds"] + 1e-3) / 0.5 for row in rows)

    rlrun.resume("run", {"train.time_limit": 0.1})
    later = metrics_of("run")[len(rows) :]
    assert later and {row["epsilon"] for row in later} == {0.1}
    assert 1e-3 <= later[-1]["lr"] <= later[0]["lr"] <= 3e-3 - 2e-3 * 0.45 / 0.55  # the line now ends 0.1 s later


def test_a_time_limit_with_schedules_in_steps_stays_exact():
    assert rlrun.train(small_config(train__steps=None, train__time_limit=0.05)).exact_resume


def test_offline_the_rate_follows_the_time_limit():
    data = {"path": str(Path(__file__).parent.parent / "formats/v1/Data")}
    config = {"data": data, "backend": "torch", "algorithm": {"lr": {"start": 3e-3, "end": 1e-3}}}
    assert not rlrun.train(config, {"train.time_limit": 0.3}, "run", listener=print).exact_resume
    assert metrics_of("run")[-1]["lr"] < 1.5e-3


def test_intervals_double_with_the_steps_where_those_are_unknown():
    config = resolve(Settings({"env": CARTPOLE, "train": {"episodes": 9}}))
    assert config.eval.every == config.log.every == "auto"
    timer, steps = Timer("auto"), [0]
    while steps[-1] < 80_000:
        steps.append(timer.step_after(steps[-1]))
    assert np.diff(steps).tolist() == [1000] * 10 + [2000] * 5 + [4000] * 5 + [8000] * 5
    # A resume may plan from any step.
    assert all(timer.step_after(step - 1) == step for step in steps[1:])

    rlrun.train(small_config(eval__every="auto", log__every="auto", train__steps=2100), out="run")
    assert [row["step"] for row in metrics_of("run")] == list(range(100, 2101, 100))
    assert [row["step"] for row in metrics_of("run") if "eval_return" in row] == [1000, 2000, 2100]
