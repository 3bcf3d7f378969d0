"""Configs for the games of tests/habits.py and tests/envs/quirks.py."""

import rlrun
from rlrun.records import Notice
from tests import habits
from tests.support import small_config


def lamps(name, kwargs=None, **overrides):
    module = "tests.habits" if hasattr(habits, name) else "tests.envs.quirks"
    learning = {"algorithm__gamma": 0, "algorithm__lr": 0.02, "algorithm__train_freq": 1, "algorithm__epsilon": 0.5}
    settings = learning | {"train__steps": 400, "eval__every": 155} | overrides
    return small_config({"factory": f"{module}:{name}", "kwargs": kwargs or {}}, **settings)


def why_not_exact(*arguments):
    """Trains, and returns the notices of a run that must report `exact_resume: false`."""
    events = []
    assert not rlrun.train(*arguments, listener=events.append).exact_resume
    return "\n".join(event.text for event in events if isinstance(event, Notice))
