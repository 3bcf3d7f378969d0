import json
import shutil
import signal
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

import rlrun
from rlrun.experiments import sweep
from rlrun.experiments.events import SweepStarted
from tests.experiments.support import held, hold, weights_alone, write_project
from tests.support import (
    game,
    has_ended,
    metrics_of,
    run_cli,
    save_config,
    small_config,
    start_cli,
    wait_until,
    weights_of,
)


def test_the_points_are_ranked_by_their_final_evaluations(swept, monkeypatch):
    monkeypatch.chdir(swept.home)
    best, worst = swept.result["groups"]
    assert (best["overrides"], worst["overrides"]) == ({"env.kwargs.name": swept.awkward}, {"env.kwargs.name": "short"})
    assert best["returns"] == [rlrun.evaluate(run).mean_return for run in best["runs"]]
    middle, half = sum(best["returns"]) / 2, 12.706 * abs(best["returns"][0] - best["returns"][1]) / 2
    assert (best["iqm"], best["ci"]) == (middle, pytest.approx([middle - half, middle + half], abs=0.01))
    assert (worst["seeds"], worst["returns"], worst["ci"]) == ([0, 1], [5, 5], [5, 5])
    assert all(Path(run).resolve().parent.parent == swept.out for run in best["runs"])
    assert swept.result["failed"] == swept.result["unfinished"] == []


def test_a_trial_beside_others_has_the_bits_of_one_alone(swept):
    shutil.copy(swept.home / "named.py", ".")
    first, second = swept.result["groups"][0]["runs"]
    assert weights_of(second) == weights_alone(swept.config, {"env.kwargs.name": swept.awkward, "seed": 1})
    assert weights_of(second) != weights_of(first)


def test_a_terminal_gets_the_live_display_and_what_environments_print(swept):
    for expected in ("\x1b[2K", "4 of 4 trials", "steps/s", f"{swept.awkward} seed=1", "chatter"):
        assert expected in swept.shown


def test_a_finished_sweep_trains_nothing_again_even_after_a_move(swept, capfd):
    shutil.copytree(swept.out, "moved")
    events = []
    result = sweep(swept.config, grid=swept.grid, seeds=2, out="moved", listener=events.append)
    assert events == [SweepStarted("moved", trials=4, finished=4)] and capfd.readouterr() == ("", "")
    assert [asdict(group)["returns"] for group in result.groups] == [g["returns"] for g in swept.result["groups"]]


@pytest.mark.usefixtures("trials_in_process")
def test_a_sweep_of_unlike_figures_says_so():
    with pytest.warns(RuntimeWarning, match=r"may not compare \(return on CartPole-v1; return on FrozenLake-v1\)"):
        sweep(small_config(), "train.steps=1", grid="env.id=[CartPole-v1,FrozenLake-v1]", seeds=1, jobs=1)


def test_other_settings_never_mix_into_a_sweep(swept):
    shutil.copytree(swept.out, "sweep")
    with pytest.raises(rlrun.UserError, match=r"other settings: algorithm\.gamma is 0\.9 there and 0\.5 here"):
        sweep(swept.config, {"algorithm.gamma": 0.5}, grid={"env.kwargs.name": ["new"]}, out="sweep")
    assert len(list(Path("sweep").glob("*/point.yaml"))) == 2

    shutil.copy(swept.home / "named.py", ".")
    rlrun.resume(next(Path("sweep").glob("*/seed-1")), {"train.steps": 1100})
    with pytest.raises(rlrun.UserError, match=r"seed-1 was run with other settings: train\.steps is 1100 there"):
        sweep(swept.config, grid=swept.grid, seeds=2, out="sweep")


@pytest.mark.slow
def test_a_fault_that_only_the_environment_shows_stops_the_sweep_before_it_starts():
    Path("two.yaml").write_text("device: cpu\nnetwork:\n  hidden: [16]\n  standardize: true\n")
    with pytest.raises(rlrun.ConfigError) as refusal:
        sweep("two.yaml", grid={"env.id": ["CartPole-v1", "FrozenLake-v1"]}, jobs=1)
    assert str(refusal.value).startswith("two.yaml, line 4: network.standardize: cannot apply")
    assert str(refusal.value).endswith("(with env.id=FrozenLake-v1)") and not Path("runs").exists()


@pytest.mark.slow
def test_trials_that_crash_or_raise_are_reported_and_stop_no_other():
    config, grid = save_config(small_config(game("Faulty", at=300))), "env.kwargs.fault=[SIGKILL,raise,none]"
    done = run_cli("sweep", config, "--grid", grid, "--seeds", 1, "--jobs", 1, status=1)
    assert 'raise ZeroDivisionError("the simulator broke")' in done.stderr
    ranked, *_, killed, raised, _ = done.stdout.splitlines()[2:]
    assert ranked.split()[:2] == ["1", "env.kwargs.fault=none"]
    assert "fault-SIGKILL" in killed and "ended by signal 9" in killed
    assert "fault-raise" in raised and "the simulator broke" in raised


@pytest.mark.slow
def test_the_same_command_goes_on_after_ctrl_c_and_after_a_kill(tmp_path):
    gate = tmp_path / "gate"
    config = small_config(write_project(gate))
    command = ("sweep", save_config(config), "--jobs", 1, "--json", "--seeds")

    hold(gate)
    interrupted = start_cli(*command, 2)
    for process in (*held(gate, interrupted, 1), interrupted):  # as a terminal would
        process.send_signal(signal.SIGINT)
    stdout, stderr = interrupted.communicate()
    stopped = json.loads(stdout)
    assert (interrupted.returncode, stopped["failed"]) == (130, []) and "Traceback" not in stderr
    midway, never_started = map(Path, stopped["unfinished"])
    first_rows = metrics_of(midway)
    assert 300 < first_rows[-1]["step"] < 1000 and not never_started.exists()

    hold(gate)
    killed = start_cli(*command, 2)
    held(gate, killed, 1)
    family = psutil.Process(killed.pid).children(recursive=True)
    killed.kill()
    killed.communicate()
    wait_until(lambda: all(map(has_ended, family)))
    assert json.loads((midway / "summary.json").read_text())["steps"] > first_rows[-1]["step"]  # The trial saved.

    (gate / "hold").unlink()
    (group,) = json.loads(run_cli(*command, 3).stdout)["groups"]
    assert group["seeds"] == [0, 1, 2] and group["runs"][0] == str(midway)
    # A resume drops the row of the stop. The other rows' seconds show that the trial did not start anew.
    assert metrics_of(midway)[: len(first_rows) - 1] == first_rows[:-1]
    assert weights_of(midway) == weights_alone(config, {"seed": 0})
