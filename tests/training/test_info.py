"""`success` and the keys of `log.info`, from an episode's last step to every place that shows them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlrun
from tests.support import LAKE, ROOT, episodes_of, game, metrics_of, run_cli, save_config, small_config, weights_of
from tests.teams.games import script

SCORED, KEYS = {"factory": "tests.training.games:Scored"}, ["misses", "rare"]


@pytest.mark.parametrize(
    "env",
    [
        SCORED,
        pytest.param(SCORED | {"num_envs": 2, "workers": 2}, marks=pytest.mark.slow),
        {"id": "tests.training.games:Scored-v0", "stepping": "native", "num_envs": 2},
    ],
    ids=["each", "workers", "native"],
)
def test_the_values_reach_the_logs_and_eval(env):
    config = small_config(env, log__info=KEYS, eval={"epsilon": 0.6, "episodes": 6, "num_envs": 2}, train__steps=600)
    rlrun.train(config, out="run")
    episodes, before = episodes_of("run"), 0
    for episode in episodes:
        won = (1, episode["return"]) if episode["return"] >= 7 else (None, None)
        assert (episode["misses"], episode["success"], episode["rare"]) == (10 - episode["return"], *won)
    for row in metrics_of("run"):
        own, before = [one for one in episodes if before < one["step"] <= row["step"]], row["step"]
        wins = [one["return"] for one in own if one["success"]]
        assert row["misses"] == pytest.approx(10 - row["return"]) and row.get("success", 0) == len(wins) / len(own)
        assert row.get("rare") == (pytest.approx(np.mean(wins)) if wins else None)
    assert row["eval_misses"] == pytest.approx(10 - row["eval_return"]) and 0 < row["eval_success"] <= 1
    for lanes in (1, 2):
        result = rlrun.evaluate("run", {"eval.num_envs": lanes}, episodes=20)
        wins = [value for value in result.returns if value >= 7]
        assert 0 < result.success_rate == len(wins) / 20 < 1
        assert result.info == pytest.approx({"misses": 10 - result.mean_return, "rare": np.mean(wins)})


@pytest.mark.parametrize(
    ("api", "spoil"),
    [
        ("mappo", {"at3": [{"kills": 1, "is_success": True}, {"kills": 4, "is_success": False}]}),
        ("gymnasium-team", {"at4": {"kills": [1, 4], "is_success": [True, False]}}),
        ("pettingzoo", {"at4": {"a": {"kills": 1, "is_success": True}, "b": {"kills": 4, "is_success": False}}}),
    ],
)
def test_a_team_has_the_mean_of_its_agents(api, spoil):
    env = script(api, dies=(2, 2), spoil=spoil)
    rlrun.train(small_config(env, log__info=["kills"], train__steps=4), out="run")
    assert [(one["kills"], one["success"]) for one in episodes_of("run")] == [(2.5, 0.5)] * 2
    assert (metrics_of("run")[-1]["eval_kills"], metrics_of("run")[-1]["eval_success"]) == (2.5, 0.5)


def test_the_metric_chooses_the_best_weights():
    """The most misses come from the worst weights."""
    config = small_config(SCORED, log__info=KEYS, eval={"every": 100, "metric": "misses"})
    result = rlrun.train(config, out="run")
    worst = max(metrics_of("run"), key=lambda row: (row["eval_misses"], row["step"]))
    assert (result.best_step, result.best_metric) == (worst["step"], worst["eval_misses"])
    assert result.best_return == worst["eval_return"] < result.last_return
    again = rlrun.resume("run", {"eval.metric": "success"})
    assert (again.metric, again.best_metric, again.best_step) == ("success", 1, 1000)


def test_a_column_that_comes_late_resumes_to_the_same_file():
    config = small_config(SCORED | {"kwargs": {"enough": 10}}, log__info=KEYS, eval__episodes=0)
    rlrun.train(config, out="whole")
    with pytest.warns(RuntimeWarning, match="'rare'"):
        rlrun.train(config, {"train.steps": 100}, out="pieces")
    assert "success" not in episodes_of("pieces")[0]
    shutil.copytree("pieces/checkpoints", "early")
    for _ in range(2):  # The second time is as after a kill, with a file that is ahead of the checkpoint.
        rlrun.resume("pieces", {"train.steps": 1000})
        assert Path("pieces/episodes.csv").read_text() == Path("whole/episodes.csv").read_text()
        assert [row.get("success") for row in metrics_of("pieces")] == [
            row.get("success") for row in metrics_of("whole")
        ]
        shutil.rmtree("pieces/checkpoints")
        shutil.copytree("early", "pieces/checkpoints")
    assert weights_of("pieces") == weights_of("whole") and episodes_of("whole")[0]["success"] is None


def test_an_old_folder_gains_the_column():
    shutil.copytree(ROOT / "tests/formats/v1/team", "run")
    before = episodes_of("run")
    rlrun.resume("run", {"train.steps": 400})
    after = episodes_of("run")
    assert after[: len(before)] == [one | {"success": None} for one in before] and after[-1]["success"] in (0, 1)


def test_a_key_that_never_comes_is_named():
    config = small_config(game("Counter", info={"success": 1}), log__info=["fil_rate", "success"], train__steps=200)
    with pytest.warns(RuntimeWarning, match="no episode has had 'fil_rate'") as warned:
        rlrun.train(config, out="run")
    assert len(warned) == 1
    with pytest.warns(RuntimeWarning, match="no episode has had 'fil_rate'"):
        assert rlrun.evaluate("run").success_rate == 1
    with pytest.raises(rlrun.ConfigError, match=r"eval\.metric: no episode has had 'is_success'") as error:
        rlrun.train(small_config(LAKE, eval__metric="success"), out="lake")
    assert "step 500 is saved" in error.value.__notes__[0]


@pytest.mark.parametrize("value", ["high", "3", [1, 2], {"a": 1}, [1, [2]]])
def test_a_value_that_is_no_number_is_shown(value):
    with pytest.raises(rlrun.RunError, match=r"step 3 of episode 0: info\['cost'\] is .* needs one finite number"):
        rlrun.train(small_config(game("Counter", info={"cost": value}), log__info=["cost"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"log.info": ["length"]}, "use the name length already"),
        ({"log.info": ["a,b"]}, "without commas"),
        ({"log.info": ["a", "a"]}, "listed twice"),
        ({"log.info": ["a"], "env.stepping": "table"}, "has no info"),
        ({"eval.metric": "fill_rate"}, "a key that log.info lists"),
        ({"eval.metric": "success", "eval.scorer": "a:b"}, "cannot apply with eval.scorer"),
    ],
)
def test_what_cannot_apply_is_refused(overrides, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.train(small_config(LAKE), overrides)


def test_the_commands_show_them():
    config = small_config(game("Counter", info={"<b>": 0.25, "is_success": True}), log__info=["<b>"], train__steps=200)
    shown = run_cli("train", save_config(config), "eval.metric=<b>", "--out", "run")
    assert "eval_<b> 0.25" in shown.stderr and "success 1" in shown.stderr and "<b>, 0.25 at best" in shown.stdout
    played = json.loads(run_cli("eval", "run", "--json").stdout)
    assert (played["success_rate"], played["info"]) == (1, {"<b>": 0.25})
    page = rlrun.report("run", "report.html").read_text("utf-8")
    assert "&lt;b&gt; in evaluation" in page and "Mean &lt;b&gt;" in page and "<b>0.25</b>" in page
