"""A user's project, and ways to watch a sweep of it."""

from pathlib import Path

import gymnasium as gym
import psutil

import rlrun
from rlrun.config.settings import laid_over
from tests.support import small_config, wait_until, weights_of

GAME = '''
import os, time
from pathlib import Path

import gymnasium as gym

from rules import reward_from_file


class Held(gym.Wrapper):
    """CartPole that crawls after 300 steps while `gate`/hold exists, and says so in a file there."""

    def __init__(self, gate):
        super().__init__(gym.make("CartPole-v1"))
        self.gate, self.steps, self.reward = Path(gate), 0, reward_from_file()

    def step(self, action):
        self.steps += 1
        if self.steps > 300 and (self.gate / "hold").exists():
            (self.gate / f"held-{os.getpid()}").touch()
            time.sleep(0.1)
        obs, _, *rest = self.env.step(action)
        return obs, self.reward, *rest
'''


class Wage(gym.Env):
    """Pays `wage` for each episode of one step, whatever is done, so that every figure is known beforehand.

    A wage of 13 raises in mid-run, and one of 99 is luck: it pays nothing once the study's fresh seeds begin.
    """

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, wage=1):
        self.wage, self.steps = 0 if wage == 99 and Path("study/final").exists() else wage, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.wage == 13 and self.steps > 50:
            raise ZeroDivisionError("the simulator broke")
        return 0, float(self.wage), True, False, {"thrift": -self.wage}


def wage_config(**overrides):
    env = {"factory": "tests.experiments.support:Wage"}
    settings = {"train__steps": 200, "eval__every": 50, "eval__episodes": 1, "algorithm__learning_starts": 20}
    return small_config(env, **settings | overrides)


def write_project(gate):
    """Writes an environment, a module that it imports and a file that git ignores into the working directory."""
    Path("heldgame.py").write_text(GAME)
    Path("rules.py").write_text("def reward_from_file():\n    return float(open('reward.txt').read())\n")
    Path("reward.txt").write_text("0.5")
    Path(".gitignore").write_text("*.txt\n")
    gate.mkdir()
    return {"factory": "heldgame:Held", "kwargs": {"gate": str(gate)}}


def hold(gate):
    for mark in gate.glob("held-*"):
        mark.unlink()
    (gate / "hold").touch()


def held(gate, sweep, count):
    """Waits until `count` trials are held midway, and returns their processes."""
    wait_until(lambda: len(list(gate.glob("held-*"))) >= count or sweep.poll() is not None)
    assert sweep.poll() is None, sweep.communicate()[1]
    return [psutil.Process(int(mark.name.removeprefix("held-"))) for mark in gate.glob("held-*")]


def weights_alone(config, overrides):
    return weights_of(rlrun.train(laid_over(config, overrides)).run)
