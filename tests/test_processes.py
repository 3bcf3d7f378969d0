"""Tests of worker processes as a user's script meets them."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, small_config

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
    print(rlrun.train({config}).steps)
"""


def output_of(script, env):
    config = small_config(env | {"num_envs": 2, "workers": 1}, train__steps=120)
    Path("script.py").write_text(script.format(config=config))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_a_sweep_does_not_run_the_script_again_and_its_trials_may_have_workers():
    assert output_of(SWEEP_SCRIPT, {"id": "CartPole-v1"}) == "the script runs\n[] [0]\n"


def test_an_environment_worker_finds_a_class_of_the_script():
    assert output_of(OWN_CLASS_SCRIPT, {"factory": "__main__:Pole"}) == "120\n"
