"""Training longer, training from a run's config.yaml, and evaluating under other settings."""

import shutil
import signal
from pathlib import Path

import pytest

import rlrun
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.records import Notice
from tests.support import CARTPOLE, ROOT, game, metrics_of, run_cli, save_config, small_config, weights_of

SHORT = {
    "env": CARTPOLE,
    "device": "cpu",
    "network": {"hidden": [8]},
    "train": {"steps": 1500},
    "eval": {"episodes": 0},
}


def rows_of(run):
    return {row["step"]: row for row in metrics_of(run)}


def notices_of(run, overrides):
    events = []
    rlrun.resume(run, overrides, listener=events.append)
    return [event.text for event in events if isinstance(event, Notice)]


def test_more_steps_stretch_the_schedules():
    rlrun.train(SHORT, out="run")
    assert rows_of("run")[1500]["lr"] == 1e-6
    notices = notices_of("run", {"train.steps": 10_000})
    assert "these schedules follow the new limit: algorithm.lr, algorithm.epsilon" in notices
    row = rows_of("run")[1600]
    assert row["lr"] == pytest.approx(1e-3 - 0.16 * (1e-3 - 1e-6))
    assert row["epsilon"] == pytest.approx(1 - 0.95 * 1600 / 2000, abs=1e-3)  # It waited one step for a reward.
    assert rows_of("run")[10_000]["lr"] == 1e-6


def test_another_kind_of_limit_stretches_them_too():
    episodes = rlrun.train(SHORT, out="run").episodes
    rlrun.resume("run", {"train.steps": None, "train.episodes": 2 * episodes})
    row = rows_of("run")[1600]
    assert row["lr"] == pytest.approx(1e-3 - row["episodes"] / (2 * episodes) * (1e-3 - 1e-6))


def test_a_length_that_was_given_stays_and_is_named_once_it_has_run_out():
    rlrun.train(SHORT, {"algorithm.lr.steps": 1500}, "run")
    assert any("algorithm.lr has a fixed length" in text for text in notices_of("run", {"train.steps": 2000}))
    assert rows_of("run")[1600]["lr"] == 1e-6


@pytest.mark.slow
def test_a_stretched_run_that_is_killed_resumes_to_the_same_bits():
    config = SHORT | {"env": game("Faulty", fault="SIGKILL", at=1000), "checkpoint": {"every": 0}}
    Path("mended").touch()
    rlrun.train(config, out="whole")
    shutil.copytree("whole", "killed")
    rlrun.resume("whole", {"train.steps": 4000})
    Path("mended").unlink()
    run_cli("resume", "killed", "train.steps=4000", status=-signal.SIGKILL)
    Path("mended").touch()
    result = rlrun.resume("killed")
    assert result.exact_resume and result.steps == 4000
    assert weights_of("killed") == weights_of("whole")


def test_a_runs_config_with_more_steps_trains_as_the_short_config_does():
    rlrun.train(SHORT, out="first")
    rlrun.train("first/config.yaml", {"train.steps": 4000}, "from the run")
    rlrun.train(save_config(SHORT, "short.yaml"), {"train.steps": 4000}, "from the start")
    assert weights_of("from the run") == weights_of("from the start")
    assert Path("from the run/config.yaml").read_text() == Path("from the start/config.yaml").read_text()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_old_folder_whose_rate_ends_at_its_limit_stretches(version):
    shutil.copytree(ROOT / "tests/formats" / version, ".", dirs_exist_ok=True)
    config = Path("offline/config.yaml")
    config.write_text(config.read_text().replace("steps: 130", "steps: 400"))  # Its rate goes from 0.01 to 5e-5 in 400.
    rlrun.resume("offline", {"train.steps": 800}, listener=print)
    assert rows_of("offline")[400]["lr"] == pytest.approx((0.01 + 5e-5) / 2)
    assert Path("offline/config.yaml").read_text().startswith("format: 3\n")


@pytest.mark.parametrize("limit", [100_000, 300_000], ids=["as written", "raised since"])
def test_an_old_config_follows_its_limit_again(limit):
    """These are the values that format 2 wrote for 100,000 steps."""
    old = {
        "format": 2,
        "env": CARTPOLE,
        "algorithm": {"lr": {"steps": 100_000}, "epsilon": {"steps": 20_000}, "epsilon_wait": 40_000},
        "replay": {"beta": {"steps": 100_000}},
        "train": {"steps": limit},
        "eval": {"every": 5000},
        "log": {"every": 1000},
    }
    longer = {"train.steps": 600_000}
    assert resolve(Settings(old, longer)) == resolve(
        Settings(
            {"env": CARTPOLE, "network": {"image_size": None}, "algorithm": {"novelty": 0, "hindsight": 0}}, longer
        )
    )
    old["algorithm"]["lr"]["steps"] = 70_000
    assert resolve(Settings(old, longer)).schedules["algorithm.lr"].steps == 70_000


def test_an_edited_schedule_is_refused_in_an_old_folder_too():
    config = Path(shutil.copytree(ROOT / "tests/formats/v2/single", "run"), "config.yaml")
    config.write_text(config.read_text().replace("start: 0.003", "start: 0.004"))
    with pytest.raises(
        rlrun.ConfigError, match=r"algorithm\.lr\.start: is 0\.004, and the checkpoint was trained with"
    ):
        rlrun.resume("run")


@pytest.mark.parametrize(
    ("in_eval", "overrides", "length"),
    [
        ({"max_episode_steps": 3}, [], 3),
        ({"max_episode_steps": 3}, ["env.max_episode_steps=5"], 5),
        ({"max_episode_steps": 3}, ["env.max_episode_steps=5", "eval.env.max_episode_steps=4"], 4),
        ({"kwargs": {"max_episode_steps": 3}}, ["env.kwargs.max_episode_steps=5"], 5),
        ({"kwargs": {"max_episode_steps": 3}}, ["env.kwargs={}", "eval.max_episode_steps=6"], 6),
        ({"id": "tests.games:Missing-v0", "max_episode_steps": 3}, ["env.id=CartPole-v1"], 3),
    ],
)
def test_the_command_line_wins_over_eval_env(in_eval, overrides, length):
    rlrun.train(small_config(train__steps=10, eval={"episodes": 0, "env": in_eval}), out="run")
    assert rlrun.evaluate("run", overrides, episodes=1).mean_length == length


def test_it_wins_in_a_run_from_logs_too():
    rlrun.train(small_config(train__steps=10), out="player")
    rlrun.collect("player", out="Data", episodes=3)
    settings = {"train.steps": 5, "eval": {"episodes": 0, "env": CARTPOLE | {"max_episode_steps": 3}}}
    rlrun.train({"data": {"path": "Data"}, "device": "cpu"}, settings, "run", listener=print)
    assert rlrun.evaluate("run", ["env.max_episode_steps=5"], episodes=1).mean_length == 5
    assert rlrun.evaluate("run", ["env.id=CartPole-v1"], episodes=1).mean_length == 3


def test_the_export_of_an_old_run_names_the_wrappers_of_its_config():
    config = Path(shutil.copytree(ROOT / "tests/formats/v2/single", "run"), "config.yaml")
    config.write_text(config.read_text().replace("wrappers: []", "wrappers: [mygame:Mirrored]"))
    rlrun.export("run", out="Bot.cs")
    assert "mygame:Mirrored" in Path("Bot.cs").read_text()
