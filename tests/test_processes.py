"""Tests of worker processes as a user's script meets them."""

import errno
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

import rlrun
from tests.support import has_ended, small_config, wait_until
from tests.teams.games import team

SWEEP_SCRIPT = """
import rlrun

print("the script runs")
result = rlrun.sweep({config}, seeds=1)
print(result.failed, result.groups[0].seeds)
"""

OWN_CLASS_SCRIPT = """
from gymnasium.envs.classic_control import CartPoleEnv

import rlrun


class Pole(CartPoleEnv):
    pass


if __name__ == "__main__":
    print(rlrun.train({config}, dict(env=dict(factory=Pole))).steps)
"""

# A worker imports the script too, so both processes take the paths that they take on Windows.
WINDOWS_SCRIPT = """
import os, signal, sys
from types import SimpleNamespace

import rlrun.cli.app, rlrun.envs.workers.vector_env, rlrun.training.run

kept = "SIGABRT SIGFPE SIGILL SIGINT SIGSEGV SIGTERM SIG_DFL SIG_IGN signal getsignal raise_signal strsignal Signals"
kept += " set_wakeup_fd default_int_handler"
missing = "setsid killpg fork sched_setscheduler sched_getaffinity".split()
stand_ins = dict(
    signal=SimpleNamespace(**dict((name, getattr(signal, name)) for name in kept.split())),
    os=SimpleNamespace(**dict(item for item in vars(os).items() if item[0] not in missing) | dict(name="nt")),
    sys=SimpleNamespace(**vars(sys) | dict(platform="win32")),
)
# rlrun is imported a second time, so that its modules miss the signals' names while they load too.
for name in [name for name in sys.modules if name.startswith("rlrun")]:
    del sys.modules[name]
sys.modules["signal"] = stand_ins["signal"]
import rlrun.cli.app, rlrun.envs.workers.vector_env, rlrun.training.run
sys.modules["signal"] = signal
for name, module in list(sys.modules.items()):
    if name.startswith("rlrun."):
        vars(module).update((key, value) for key, value in stand_ins.items() if key in vars(module))

if __name__ == "__main__":
    try:
        rlrun.train({config}, "env.worker_timeout=2")
    except rlrun.RunError as error:
        print(error)
"""


def output_of(script, env):
    config = small_config(env | {"num_envs": 2, "workers": 1}, train__steps=120)
    Path("script.py").write_text(script.format(config=config))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
def test_a_sweep_does_not_run_the_script_again_and_its_trials_may_have_workers():
    assert output_of(SWEEP_SCRIPT, {"id": "CartPole-v1"}) == "the script runs\n[] [0]\n"


@pytest.mark.slow
def test_an_environment_worker_finds_a_class_of_the_script():
    assert output_of(OWN_CLASS_SCRIPT, {}) == "120\n"


@pytest.mark.slow
def test_a_hung_worker_is_ended_without_the_signals_that_windows_lacks():
    assert "gave no answer for 2 s" in output_of(WINDOWS_SCRIPT, team("Troubled", "gymnasium", fault="hang", at=20))
    (simulator,) = Path().glob("*.simulator")
    wait_until(lambda: has_ended(int(simulator.stem)))


def test_a_dead_workers_pipe_may_fail_as_on_windows(monkeypatch):
    def failing_with_einval(method):
        def call(*arguments):
            try:
                return method(*arguments)
            except (EOFError, ConnectionError):
                raise OSError(errno.EINVAL, "Invalid argument") from None

        return call

    for name in ("send", "recv"):
        monkeypatch.setattr(Connection, name, failing_with_einval(getattr(Connection, name)))
    env = team("Troubled", "gymnasium", fault="exit", at=20) | {"workers": 1}
    try:
        with pytest.raises(rlrun.RunError, match="the worker of lane 0 exited with status 3"):
            rlrun.train(small_config(env))
    finally:
        wait_until(lambda: all(has_ended(int(path.stem)) for path in Path().glob("*.simulator")))
