"""The former place of `EnvSource`."""

from rlrun.training.sources.env import EnvSource as EnvSource
