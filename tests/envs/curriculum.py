"""A curriculum whose calls show in every later observation."""

import gymnasium as gym

import rlrun


class Drifting(gym.Wrapper):
    """CartPole whose observations are shifted by `drift`. `add_drift` fails before the first reset."""

    def __init__(self, env=None):
        super().__init__(env or gym.make("CartPole-v1"))

    def add_drift(self):
        self.drift += 1

    def reset(self, *, seed=None, options=None):
        self.drift = vars(self).get("drift", 0)
        obs, info = self.env.reset(seed=seed)
        return obs + self.drift / 100, info

    def step(self, action):
        obs, *outcome, _ = self.env.step(action)
        return obs + self.drift / 100, *outcome, {"drift": self.drift}


class MoreDrift(rlrun.Callback):
    def on_metrics(self, run, row):
        run.call_envs("add_drift")
