"""Sides in evaluations, matches, exports, checks and reports."""

import json
import runpy
from pathlib import Path

import pytest

import rlrun
from rlrun import ConfigError
from rlrun.errors import UserError
from rlrun.evaluation import check
from rlrun.records import TextFrame
from tests.support import metrics_of, run_cli, small_config, weights_of
from tests.teams.sided import escape, sided, stay

SCRIPTS = "tests.teams.sided"


@pytest.fixture(scope="module")
def tag(tmp_path_factory):
    """A run in which the prey has learned to escape."""
    return rlrun.train(small_config(sided("Tag"), network__mixer="vdn"), out=tmp_path_factory.mktemp("tag") / "run").run


def test_each_side_is_judged_against_random_play(tag):
    """A random prey is caught 7 times in 8, which pays two hunters."""
    result = json.loads(run_cli("eval", tag, "--episodes", 400, "--json").stdout)
    assert result["side_returns"] == {"hunters": pytest.approx(1.75, abs=0.1), "prey": 0}
    assert result["mean_return"] == result["side_returns"]["hunters"]
    assert "by side  hunters 2, prey 0" in run_cli("eval", tag, f"eval.env.played_by.prey={SCRIPTS}:stay").stdout


def test_a_side_that_eval_is_given_a_player_for_is_not_judged(tag):
    assert rlrun.evaluate(tag, {"env.played_by.prey": stay}).side_returns == {"hunters": 2, "prey": -1}
    assert rlrun.evaluate(tag, {"env.played_by.prey": tag}).side_returns == {"hunters": 0, "prey": 0}
    weak = rlrun.evaluate(tag, {"env.played_by.hunters": "random"}, episodes=400, skill=0)
    assert weak.mean_return == weak.side_returns["prey"] == pytest.approx(-7 / 8, abs=0.05)


def test_the_sides_meet_each_other_in_episodes_that_are_shown(tag):
    events = []
    result = rlrun.evaluate(tag, render=True, episodes=20, listener=events.append)
    assert [event.text for event in events if isinstance(event, TextFrame)][1::2] == ["prey 7"] * 20
    assert result.side_returns == {"hunters": 0, "prey": 0}


def test_evaluation_takes_its_opponents_from_eval_env():
    opponents = {"played_by": {"hunters": "random", "prey": f"{SCRIPTS}:escape"}}
    result = rlrun.train(small_config(sided("Tag"), eval__env=opponents, eval__num_envs=2), out="run")
    assert result.side_returns == rlrun.evaluate("run").side_returns == {"hunters": 0, "prey": 0}
    with pytest.raises(ConfigError, match=r"eval.env.played_by.hunters: is the one side that learns"):
        rlrun.train(small_config(sided("Tag", played_by={"prey": "random"}), eval__env=opponents))


def test_the_best_weights_hold_each_sides_own_best():
    """Shaping makes the prey unlearn its start, while the hunters learn from nothing."""
    stakes = {"high": 1, "low": 1}
    rlrun.train(small_config(sided("Stakes", played_by={"hunters": "random"}, **stakes)), out="prey")
    shaping = [{"type": "function", "function": f"{__name__}:against_seven"}]
    config = small_config(sided("Stakes", **stakes), train__init_from="prey", shaping=shaping, algorithm__lr=3e-3)
    result = rlrun.train(config, out="run")
    assert metrics_of("run")[-1]["eval_side_returns"] == {"hunters": 2, "prey": 0}
    assert (result.side_returns, result.best_return, result.last_return) == ({"hunters": 2, "prey": 1}, 3, 2)
    assert rlrun.evaluate("run").side_returns == {"hunters": 2, "prey": 1}

    best = weights_of("run", "best")
    rlrun.resume("run", {"train.steps": 1010, "eval.episodes": 0})
    assert weights_of("run", "best") == best
    assert rlrun.resume("run", {"train.steps": 1020, "eval.episodes": 2}).side_returns == {"hunters": 2, "prey": 1}


def against_seven(obs, action, reward, next_obs, terminated):
    return -1.0 if action == 7 else reward


def test_a_run_stops_at_the_sum_of_the_sides_returns():
    config = small_config(sided("Stakes", high=1, low=1), train__stop_at_return=3, train__steps=5000, eval__every=100)
    result = rlrun.train(config)
    assert (result.stopped, result.best_return) == ("return", 3)


def test_a_confirmed_return_is_that_of_the_side_over_the_same_episodes():
    env = sided("Tag", played_by={"prey": "random"})
    result = rlrun.train(small_config(env, train__stop_at_return=1.4, eval__episodes=10), listener=lambda event: None)
    assert (result.stopped, result.best_episodes > 10) == ("return", True)
    assert result.side_returns == pytest.approx({"hunters": result.best_return, "prey": -result.best_return / 2})


def test_a_scorer_gets_one_policy_for_all_sides():
    assert rlrun.train(small_config(sided("Tag"), eval__scorer=f"{SCRIPTS}:prey_escapes"), out="run").best_return == 9
    assert rlrun.evaluate("run").score == 9


def test_a_match_gives_each_player_each_side(tag):
    """As prey, the run escapes and `stay` is caught. So as hunters, the run earns 2 and `stay` nothing."""
    result = rlrun.match(tag, stay, games=10)
    assert (result.side_returns, result.rival_returns) == ({"hunters": 2, "prey": 0}, {"hunters": 0, "prey": -1})
    assert (result.games, result.wins, result.score, result.mean_return) == (10, 10, 1, 1)
    assert rlrun.match(stay, tag, games=10).losses == 10
    assert rlrun.match(tag, escape, games=10).draws == rlrun.match(tag, tag, games=10).draws == 10
    assert rlrun.match(tag, tag, games=200, skill=0).side_returns["prey"] == pytest.approx(-7 / 8, abs=0.1)
    chance = json.loads(run_cli("match", "random", "random", "--run", tag, "--games", 800, "--json").stdout)
    assert chance["side_returns"] == pytest.approx({"hunters": 1.75, "prey": -7 / 8}, abs=0.1)
    assert "as prey     A earns 0 a game, and B -1" in run_cli("match", tag, f"{SCRIPTS}:stay").stdout


def test_a_run_of_one_side_takes_only_that_side_in_a_match():
    rlrun.train(small_config(sided("Tag", played_by={"hunters": "random"})), out="prey")
    result = rlrun.match("prey", stay, games=4)
    assert (result.side_returns, result.rival_returns, result.wins) == ({"prey": 0}, {"prey": -1}, 4)
    with pytest.raises(UserError, match="A can play prey, and B prey"):
        rlrun.match("prey", "prey")


def test_an_export_holds_one_side(tag):
    with pytest.raises(UserError, match="--side must be one of hunters, prey"):
        rlrun.export(tag, out="bot.py")
    run_cli("export", tag, "--side", "prey", "--out", "prey.py")
    assert runpy.run_path("prey.py")["choose"]([1]) == 7
    assert "agents: 0 is hunter_0, 1 is hunter_1" in rlrun.export(tag, out="hunters.py", side="hunters").signature


def test_an_agents_name_cannot_leave_the_comment_of_an_export():
    rlrun.train(small_config(sided("Named", {"odd": [0, 1], "prey": 2}, {"prey": "random"}), train__steps=4), out="run")
    rlrun.export("run", out="odd.h")
    assert "agents: 0 is %3Da%2C%22b%22, 1 is %3Ci%3E%5B0%5D" in Path("odd.h").read_text()


def test_check_names_the_sides_and_their_returns(monkeypatch):
    monkeypatch.setattr(check, "MOST_STEPS", 30)
    monkeypatch.setattr(check, "SECONDS", 600)
    for played_by, role in (({}, "learns"), ({"prey": "random"}, "played by random")):
        found = rlrun.check(small_config(sided("Ledger", played_by=played_by), network__mixer="vdn"))
        assert (found.problems, found.side_returns) == ([], {"hunters": 7, "prey": -12})
        assert found.spaces["side prey"] == f"prey_0; {role}"
    assert "matches no agent" in rlrun.check(small_config(sided("Tag", {"a": "*", "b": "fox"}))).problems[0]


def test_a_sweep_ranks_by_the_sides_own_returns_and_its_report_shows_them():
    env = sided("Stakes", {"<b>hunters": "hunter_*", "prey": "prey_*"}, high=1, low=1)
    rlrun.sweep(small_config(env), grid={"network.mixer": ["vdn"]}, seeds=1, jobs=1, out="sweep")
    final = json.loads(next(Path("sweep").rglob("final.json")).read_text())
    assert (final["value"], final["evaluation"]["side_returns"]) == (3, {"<b>hunters": 2, "prey": 1})
    run_cli("report", "sweep", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "Return of &lt;b&gt;hunters in evaluation" in page
    assert "Mean side_returns.prey" in page
    assert "<b>hunters" not in page
