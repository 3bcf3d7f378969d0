"""However a run ends, its whole steps are saved, and a resume ends as an unbroken run does."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rlrun
from rlrun.records import Progress
from tests.soak import outcome
from tests.support import CARTPOLE, game, run_cli, save_config, small_config, start_cli, weights_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The values exceed")


def saved_step(run="run"):
    return int(max(Path(run).glob("checkpoints/step-*.safetensors")).stem.removeprefix("step-"))


def assert_resumes_as_unbroken(config, steps=None):
    Path("mended").touch()
    overrides = {"train.steps": steps} if steps else {}
    assert rlrun.resume("run", overrides).exact_resume
    rlrun.train(config, overrides, out="unbroken")
    assert outcome("run") == outcome("unbroken")


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path(folder).rglob("*")}


def test_sighup_saves():
    config = small_config(game("Faulty", fault="SIGHUP", at=630))
    done = run_cli("train", save_config(config), "--out", "run", "--json", status=129)
    assert (json.loads(done.stdout)["stopped"], saved_step()) == ("signal", 632)
    assert_resumes_as_unbroken(config)


def test_under_nohup_sighup_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert rlrun.train(small_config(game("Faulty", fault="SIGHUP", at=630))).stopped == "steps"
    finally:
        signal.signal(signal.SIGHUP, before)


def test_sys_exit_in_a_step_is_a_failure_and_saves_every_whole_step():
    config = small_config(game("Faulty", fault="exit", at=630), algorithm__train_freq=100)
    done = run_cli("train", save_config(config), "--out", "run", status=1)
    assert "sys.exit" in done.stderr and "step 629 is saved" in done.stderr and saved_step() == 629
    assert_resumes_as_unbroken(config)


@pytest.mark.parametrize(("raised", "seen"), [(ValueError, ValueError), (SystemExit, rlrun.RunError)])
def test_what_a_listener_raises_comes_after_a_checkpoint(raised, seen):
    def listener(event):
        if isinstance(event, Progress) and event.steps > 200:
            raise raised(f"enough at {event.steps}")

    config = small_config(train__steps=10**9)
    with pytest.raises(seen, match="enough at") as caught:
        rlrun.train(config, out="run", listener=listener)
    assert f"enough at {saved_step()}" in str(caught.value)
    assert_resumes_as_unbroken(config, saved_step() + 100)


@pytest.mark.slow
@pytest.mark.parametrize("closed", ["stdout", "stderr"])
def test_a_closed_pipe_is_named_on_the_other_stream(closed):
    """The environment prints on stdout, and rlrun's next line of progress goes to stderr."""
    config = small_config(CARTPOLE | {"wrappers": ["tests.games:Chatty"] * (closed == "stdout")}, train__steps=10**9)
    process = start_cli("train", save_config(config), "log.every=10000", "eval.every=10000", "--out", "run")
    assert any(line.startswith("step ") for line in process.stderr)
    getattr(process, closed).close()
    said = (process.stderr if closed == "stdout" else process.stdout).read()
    assert process.wait() == 1 and "Broken pipe" in said and f"step {saved_step():,} is saved" in said
    assert saved_step() >= 1 and "Exception ignored" not in said


@pytest.mark.slow
def test_a_result_that_nobody_reads_is_a_failure_after_the_run_is_saved():
    process = start_cli("train", save_config(small_config()), "--out", "run", "--json")
    process.stdout.close()
    assert "cannot write to stdout" in process.stderr.read() and (process.wait(), saved_step()) == (1, 1000)


@pytest.mark.parametrize("fault", ["SIGTERM", "raise"])
@pytest.mark.parametrize("steps", [1000, 500], ids=["in mid-run", "the closing one"])
def test_an_evaluation_that_was_cut_short_is_done_by_the_resume(fault, steps):
    """Only the evaluation's copy of the environment has the fault, on its third step."""
    config = small_config(
        game("Faulty", fault="none", at=3), eval__env={"kwargs": {"fault": fault}}, train__steps=steps
    )
    with pytest.raises(rlrun.RunError if fault == "raise" else rlrun.Interrupted):
        rlrun.train(config, out="run")
    assert saved_step() == 500
    assert_resumes_as_unbroken(config)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "key"), [("hang", "stopped"), ("hang in C", "error")])
def test_a_second_sigterm_ends_an_environment_that_hangs(fault, key):
    config = small_config(game("Faulty", fault=fault, at=630))
    process = start_cli("train", save_config(config), "--out", "run", "--json")
    assert any(line.startswith("hanging") for line in process.stderr)
    for _ in range(2):
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.6 if fault == "hang in C" else 0.2)
    assert key in json.loads(process.communicate()[0]) and process.returncode == 143
    assert saved_step() == (629 if fault == "hang" else 0)
    assert_resumes_as_unbroken(config)


@pytest.mark.slow
def test_sigterm_inside_a_callback_from_the_compiler_still_ends_the_command(tmp_path):
    """LLVM calls back into Python through ctypes, which drops any exception."""
    script = """
import os, runpy, signal
from numba.core.codegen import CPUCodeLibrary as Library
hook = Library._object_compiled_hook.__func__
def signal_once(cls, *arguments):
    if not hasattr(cls, "has_signalled"):
        cls.has_signalled = True
        os.kill(os.getpid(), signal.SIGTERM)
    hook(cls, *arguments)
Library._object_compiled_hook = classmethod(signal_once)
runpy.run_module("rlrun", run_name="__main__")
"""
    command = [sys.executable, "-c", script, "train", save_config(small_config()), "--out", "run", "--json"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)) == (143, {"error": "interrupted"}), done.stderr
    assert not Path("run").exists()


@pytest.mark.parametrize("holds", ["best weights", "logs", "a config of one's own", "a commented copy"])
def test_resume_without_a_checkpoint_touches_nothing(holds):
    rlrun.train(small_config(train__steps=200), out="donor")
    Path("run").mkdir()
    written = Path("donor/config.yaml").read_text()
    own = {"a config of one's own": "env:\n  id: CartPole-v1\n", "a commented copy": f"# mine\n{written}"}
    Path("run/config.yaml").write_text(own.get(holds, written))
    if name := {"best weights": "best.safetensors", "logs": "metrics.jsonl"}.get(holds):
        Path("donor", name).rename(Path("run", name))
    before = files_in("run")
    with pytest.raises(rlrun.UserError, match="run holds no checkpoint, and starting over"):
        rlrun.resume("run")
    assert files_in("run") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gamma: 0.9", "gamma: 0.5", r"line \d+: algorithm\.gamma: is 0\.5, and the checkpoint was trained with 0\.9"),
        ("hidden: [16]", "hidden: [8]", r"network\.hidden: is \[8\], and the checkpoint was trained with \[16\]"),
        ("num_envs: 1", "num_envs: 2", r"env\.num_envs: is 2, and the checkpoint was trained with 1"),
    ],
)
def test_resume_names_a_setting_that_was_edited(old, new, message):
    rlrun.train(small_config(train__steps=200), out="run")
    config, before = Path("run/config.yaml"), weights_of("run")
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.resume("run", {"train.steps": 300})
    config.write_text(config.read_text().replace(new, old).replace("steps: 200", "steps: 300"))
    assert weights_of("run") == before and rlrun.resume("run").steps == 300


@pytest.mark.parametrize(("first", "message"), [(True, "gives no action mask"), (False, "gives an action mask")])
def test_resume_names_a_mask_that_came_or_went(first, message):
    Path("masked" if first else "unmasked").touch()
    rlrun.train(small_config(game("masked_if_a_file_says_so"), train__steps=200), out="run")
    Path("masked").unlink() if first else Path("masked").touch()
    with pytest.raises(rlrun.ConfigError, match=f"now {message}"):
        rlrun.resume("run", {"train.steps": 300})


def test_a_resume_with_other_threads_is_not_called_exact():
    rlrun.train(small_config(train__steps=200), out="run")
    assert not rlrun.resume("run", {"train.steps": 300, "threads": 2}).exact_resume
    assert not rlrun.resume("run", {"train.steps": 400}).exact_resume


def test_a_checkpoint_grows_with_the_steps_stored_and_not_with_the_capacity():
    rlrun.train(small_config(replay={"prioritized": True, "capacity": 20_000_000}, train__steps=200), out="run")
    assert max(path.stat().st_size for path in Path("run/checkpoints").iterdir()) < 30_000
