import json
import shutil
import signal
from contextlib import chdir
from pathlib import Path
from statistics import median_high
from types import SimpleNamespace

import psutil
import pytest

import rlrun
from rlrun.experiments.events import SearchTrialEnded
from tests.experiments.support import held, hold, wage_config, weights_alone, write_project
from tests.experiments.test_report import section, text_of
from tests.offline.logs import CHAIN, offline_config, save_log
from tests.support import has_ended, metrics_of, run_cli, save_config, small_config, start_cli, wait_until, weights_of

WAGES = "env.kwargs.wage=uniform(2,9)"


def trials_of(study):
    return json.loads(Path(study, "study.json").read_text())["trials"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    with chdir(home := tmp_path_factory.mktemp("tuned")):
        flags = ("--search", WAGES, "--trials", 9, "--seeds", 2, "--jobs", 2, "--out", "study", "--json")
        done = run_cli("tune", save_config(wage_config()), *flags, env={"FORCE_COLOR": "1", "TERM": "xterm"})
    out = home / "study"
    return SimpleNamespace(out=out, result=json.loads(done.stdout), shown=done.stderr, trials=trials_of(out))


def test_the_best_trial_wins_on_fresh_seeds_and_its_config_trains(tuned):
    result, wage = tuned.result, max(trial["overrides"]["env.kwargs.wage"] for trial in tuned.trials)
    assert (result["best"], result["score"], result["baseline"]) == ({"env.kwargs.wage": wage}, wage, 1)
    assert (result["config"], result["trials"], result["failed"]) == ("study/best.yaml", 9, [])
    assert [finalist["seeds"] for finalist in result["finalists"]] == [[1_000_000, 1_000_001]] * 4
    assert rlrun.train(tuned.out / "best.yaml").best_return == wage
    assert not list(tuned.out.rglob("checkpoints"))
    for expected in ("\x1b[2K", WAGES, "9 of 9 trials", f"best {wage}", "pruned at step", "8 of 8 trials"):
        assert expected in tuned.shown


def test_pruned_trials_end_at_an_evaluation_and_the_steps_are_those_really_run(tuned):
    steps = [metrics_of(tuned.out / f"trials/{number:03}")[-1]["step"] for number in range(9)]
    assert [trial["state"] for trial in tuned.trials] == ["complete" if step == 200 else "pruned" for step in steps]
    assert set(steps) <= {50, 100, 150, 200} and tuned.result["steps"] == sum(steps)
    assert tuned.result["pruned"] == sum(step < 200 for step in steps) > 0


def test_the_report_shows_the_finalists_the_trials_and_what_mattered(tuned):
    markup, winner = rlrun.report(tuned.out, "study.html").read_text(encoding="utf-8"), tuned.result["finalists"][0]
    assert f"1 {winner['name']} {winner['iqm']}" in text_of(section(markup, "ranking"))
    assert "4 starting config 1 " in text_of(section(markup, "ranking"))
    share = tuned.result["importance"]["env.kwargs.wage"]
    assert f"env.kwargs.wage {share:.0%}" in text_of(section(markup, "importance"))
    table = text_of(section(markup, "trials"))
    assert f"{winner['name'].split()[1]} {winner['iqm']} 200 {winner['iqm']}" in table
    assert table.count("pruned with") == tuned.result["pruned"]


def test_other_settings_never_mix_into_a_study(tuned):
    shutil.copytree(tuned.out, "study")
    for changes, message in (
        ({"overrides": "algorithm.gamma=0.5"}, "algorithm.gamma is 0.9 there and 0.5 here"),
        ({"overrides": "seed=1"}, "seed is 0 there and 1 here"),
        ({"search": "env.kwargs.wage=int(2,9)"}, r"wage is uniform\(2,9\) there and int\(2,9\) here"),
        ({"episodes": 5}, "--episodes is - there and 5 here"),
        ({"out": "study/trials"}, "exists and is not a tuning folder"),
    ):
        with pytest.raises(rlrun.UserError, match=message):
            rlrun.tune(wage_config(), **{"search": WAGES, "out": "study"} | changes)
    assert trials_of("study") == tuned.trials


@pytest.mark.usefixtures("trials_in_process")
def test_trials_are_pruned_and_ranked_by_eval_metric():
    config = wage_config(log__info=["thrift"], eval__metric="thrift")
    result = rlrun.tune(config, "env.kwargs.wage=9", search=WAGES, trials=6, seeds=1, jobs=1)
    wages = [trial["overrides"]["env.kwargs.wage"] for trial in trials_of(result.study)]
    assert (result.best, result.score, result.baseline) == ({"env.kwargs.wage": min(wages)}, -min(wages), -9)
    complete = wages[:3]
    for wage in wages[3:]:
        complete += [wage] * (wage <= median_high(complete))
    assert [trial["steps"] for trial in trials_of(result.study)] == [200 if wage in complete else 50 for wage in wages]
    assert result.pruned > 0


@pytest.mark.usefixtures("trials_in_process")
def test_luck_failures_and_invalid_combinations_do_not_win_or_end_the_study():
    search = {"env.kwargs.wage": [13, 99], "network.mixer": ["none", "vdn"]}
    with pytest.warns(RuntimeWarning, match="trial . failed"):
        result = rlrun.tune(wage_config(), search=search, trials=8, seeds=1, jobs=1, out="study")
    assert max(trial["value"] or 0 for trial in trials_of("study")) == 99
    assert (result.best, result.score, result.baseline, result.trials) == ({}, 1, 1, 8)
    assert [finalist.returns for finalist in result.finalists] == [[1], [0]]
    errors = " ".join(failure.error for failure in result.failed)
    assert "the simulator broke" in errors and "network.mixer: needs a team" in errors
    assert not list(Path("study").rglob("checkpoints"))


@pytest.mark.usefixtures("trials_in_process")
def test_a_search_in_which_nothing_builds_is_refused_before_any_training():
    with pytest.raises(rlrun.RlrunError, match=r"unexpected keyword argument 'wag'.*\(with env.kwargs.wag=\d\)"):
        rlrun.tune(wage_config(), search="env.kwargs.wag=[1,2]")
    assert not Path("runs").exists()


@pytest.mark.usefixtures("trials_in_process")
def test_the_default_search_tunes_logged_episodes_and_best_yaml_trains_from_another_folder():
    save_log(CHAIN)
    config, events = offline_config(eval__scorer="tests.offline.logs:lowest_start_value", train__steps=20), []
    result = rlrun.tune(config, "algorithm.gamma=0.5", trials=2, seeds=1, jobs=1, listener=events.append)
    assert any("`--keep algorithm.gamma` fixes it" in getattr(event, "text", "") for event in events)
    assert result.failed == [] and all("algorithm.cql" in trial["overrides"] for trial in trials_of(result.study))
    best = Path(result.config).resolve()
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        again = rlrun.train(best, {"seed": 1_000_000})
        assert rlrun.evaluate(again.run).score == result.score


@pytest.mark.usefixtures("trials_in_process")
def test_the_time_limit_ends_the_search_and_leaves_a_winner(monkeypatch):
    events, clock = [], "rlrun.experiments.tuning.tuner.monotonic"
    monkeypatch.setattr(clock, lambda: 40 * len(list(Path().glob("runs/*/trials/*/final.json"))))
    result = rlrun.tune(wage_config(), search=WAGES, time_limit="1m", seeds=2, jobs=1, listener=events.append)
    assert (result.trials, len(result.finalists[0].seeds)) == (1, 2)  # The other half is for the fresh seeds.

    events.clear()
    monkeypatch.setattr(clock, lambda: 40 * sum(isinstance(event, SearchTrialEnded) for event in events))
    result = rlrun.tune(wage_config(), search=WAGES, time_limit=30, seeds=5, jobs=1, listener=events.append)
    assert (result.trials, [len(finalist.seeds) for finalist in result.finalists]) == (2, [1, 1, 1])
    assert events[-1].text == "--time-limit left room for 1 of the 5 fresh seeds"


@pytest.mark.slow
def test_the_same_command_goes_on_after_ctrl_c_and_after_a_kill_and_more_trials_extend_it(tmp_path):
    gate = tmp_path / "gate"
    config = small_config(write_project(gate), train__steps=600)
    flags = ("--search", "algorithm.gamma=uniform(0.5,1)", "--seeds", 1, "--jobs", 1, "--json")
    command = ("tune", save_config(config), *flags, "--trials")
    study = json.loads(run_cli(*command, 1).stdout)["study"]
    (first,) = trials_of(study)

    hold(gate)
    interrupted = start_cli(*command, 2)
    for process in (*held(gate, interrupted, 1), interrupted):
        process.send_signal(signal.SIGINT)
    stdout, stderr = interrupted.communicate()
    assert (interrupted.returncode, json.loads(stdout)["trials"]) == (130, 1) and "Traceback" not in stderr
    rows = metrics_of(midway := Path(study, "trials/001"))

    hold(gate)
    killed = start_cli(*command, 2)
    held(gate, killed, 1)
    family = psutil.Process(killed.pid).children(recursive=True)
    for process in (killed, *family):
        process.kill()
    killed.communicate()
    wait_until(lambda: all(map(has_ended, family)))
    assert "unfinished" in section(rlrun.report(study, "study.html").read_text(encoding="utf-8"), "trials")

    (gate / "hold").unlink()
    result = json.loads(run_cli(*command, 2).stdout)
    kept, second = trials_of(study)
    assert (result["trials"], result["steps"], result["failed"], kept) == (2, 1200, [], first)
    assert metrics_of(midway)[: len(rows) - 1] == rows[:-1]
    assert weights_of(midway) == weights_alone(config, {"seed": 1, **second["overrides"]})
