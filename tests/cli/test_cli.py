import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

import rlrun
from rlrun.cli.app import app
from rlrun.cli.display import sparkline
from rlrun.config.settings import shipped_configs
from tests.support import game, run_cli, save_config, small_config, spawn_cli, start_cli, weights_of

CP1252 = {"PYTHONIOENCODING": "cp1252"}


def test_train_then_watch_without_a_display(real_curve):
    trained = run_cli("train", "frozenlake", "device=cpu")
    assert "with the fused learner on cpu" in trained.stderr and "step 20,000" in trained.stderr
    assert "20,000 steps, 19,800 updates" in trained.stdout and "learn" in trained.stdout
    (curve,) = Path("runs").glob("*/curve.png")
    colours = {colour[:3] for _, colour in Image.open(curve).getcolors(1 << 16)}
    assert {(0x4C, 0x8F, 0xD0), (0xD9, 0x54, 0x1E)} <= colours  # the lines of training and of evaluation
    watched = run_cli("eval", "--render")
    assert "the latest run, runs/frozenlake-" in watched.stderr
    for expected in (
        "episode 1, step 14",
        "policy",
        "value, in shaped reward",
        "actions (14)",
        "the best possible is 1",
    ):
        assert expected in watched.stdout
    scored = json.loads(
        run_cli("eval", "env.kwargs.is_slippery=true", "--render", "--episodes", 2, "--last", "--json").stdout
    )
    assert {"episodes", "mean_return", "std_return", "mean_length", "capped", "exact_return"} < scored.keys()
    assert scored["optimal_return"] == pytest.approx(0.913220, abs=1e-6) and scored["weights"].endswith(
        "last.safetensors"
    )


@pytest.mark.slow
def test_a_stdout_that_is_cp1252_as_on_windows_takes_any_output():
    rlrun.train("frozenlake", {"device": "cpu"}, "雪")
    process = start_cli("eval", "雪", "--render", env=CP1252, encoding="cp1252")
    text = process.communicate()[0]
    assert process.returncode == 0 and re.search(r"actions \(14\):( [>v]){14}", text) and "\\u96ea" in text


def test_json_is_alone_on_stdout_whatever_the_environment_prints():
    done = run_cli("train", save_config(small_config(game("Faulty", fault="print", at=5))), "--json")
    summary = json.loads(done.stdout)
    assert {"run", "steps", "updates", "episodes", "seconds", "steps_per_second", "device", "backend"} < summary.keys()
    assert {"env", "act", "learn", "eval", "checkpoint"} < summary["timing"].keys()
    assert (summary["stopped"], summary["exact_resume"]) == ("steps", True)
    assert "chatter from Python" in done.stderr and "chatter from C" in done.stderr
    assert json.loads(run_cli("resume", "train.steps=1200", "--json").stdout)["steps"] == 1200


def test_a_terminal_gets_the_live_display():
    shown = run_cli("train", save_config(small_config()), env={"FORCE_COLOR": "1", "TERM": "xterm"}).stderr
    for expected in ("\x1b[2K", "100%", "left", "steps/s", "return", "loss", "epsilon", "█"):
        assert expected in shown


def test_sparkline():
    assert [sparkline([], 4), sparkline([5], 4), sparkline([0, 0, 2, 4, 7, 7], 3)] == ["", "▁", "▁▄█"]


HELP_AND_ERRORS = [
    (["--help"], 0, "resume"),
    (["train", "--help"], 0, "--out"),
    (["train", "cartpole", "algorithm.batchsize=[bold]"], 2, "did you mean batch_size?"),
    (["train", "cartpole", "device='[bold]x'"], 2, "got '[bold]x'"),
    (["train", "nothing.yaml"], 2, "nothing.yaml: no such config file; the shipped configs are"),
    (["eval"], 2, "there is no run under"),
    (["resume", "nowhere"], 2, "nowhere is not a run"),
]


@pytest.mark.parametrize(("arguments", "status", "message"), HELP_AND_ERRORS)
def test_help_and_errors(arguments, status, message):
    done = run_cli(*arguments, status=status)
    assert message in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_help_and_errors_come_without_torch():
    script = f"""
import contextlib, sys
from rlrun.cli.app import app
for arguments, _, _ in {HELP_AND_ERRORS}:
    with contextlib.suppress(SystemExit):
        app(arguments)
print(*sys.modules)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split())
    assert "typer" in imported and not imported & {"torch", "numba", "gymnasium", "matplotlib"}


def test_each_argument_and_option_has_a_help_text():
    commands = get_command(app).commands
    assert [(name, one.name) for name, command in commands.items() for one in command.params if not one.help] == []


def test_an_error_found_late_still_names_its_line():
    Path("swing.yaml").write_text("seed: 1\nnetwork:\n  action_bins: 5\nenv:\n  id: CartPole-v1\n")
    done = run_cli("train", "swing.yaml", "--json", status=2)
    assert json.loads(done.stdout)["error"].startswith("swing.yaml, line 3: network.action_bins: cannot apply")
    assert "Traceback" not in done.stderr and not Path("runs").exists()


@pytest.mark.slow
def test_the_users_own_code_is_found_here_and_its_traceback_shown():
    Path("mygame.py").write_text("from tests.games import Faulty\ndef make():\n    return Faulty('raise', 50)\n")
    done = spawn_cli("train", save_config(small_config({"factory": "mygame:make"})), status=1, python=["-P"])
    assert 'raise ZeroDivisionError("the simulator broke")' in done.stderr
    assert "error: mygame:make, lane 0" in done.stderr


def test_debug_shows_any_traceback():
    assert "Traceback" in run_cli("train", "nothing", "--debug", status=2).stderr


def test_init_lists_copies_and_never_overwrites():
    assert json.loads(run_cli("init", "--json").stdout)["configs"].keys() == shipped_configs().keys()
    run_cli("init", "taxi")
    assert Path("taxi.yaml").read_bytes() == shipped_configs()["taxi"].read_bytes()
    Path("taxi.yaml").write_text("mine")
    assert "File exists" in run_cli("init", "taxi", status=2).stderr
    assert Path("taxi.yaml").read_text() == "mine"


@pytest.mark.slow
def test_a_live_run_refuses_a_second_trainer_and_can_be_evaluated():
    process = start_cli("train", save_config(small_config(game("Counter"), train__steps=10**9)), "--out", "live")
    try:
        assert any(line.startswith("step ") for line in process.stderr)
        assert "being trained by another process" in run_cli("resume", "live", status=2).stderr
        assert rlrun.evaluate("live").returns == [3, 3]
    finally:
        process.send_signal(signal.SIGTERM)
        stdout = process.communicate()[0]
    assert process.returncode == 143 and "rlrun resume live" in stdout


@pytest.mark.slow
def test_only_the_first_run_compiles_and_the_cache_changes_no_bit(tmp_path):
    config, cache = save_config(small_config()), {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    notices = ["compiling" in spawn_cli("train", config, "--out", out, env=cache).stderr for out in ("cold", "warm")]
    assert notices == [True, False]
    assert weights_of("cold") == weights_of("warm")
