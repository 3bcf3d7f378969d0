import os
import subprocess
import sys
from pathlib import Path

from rlrun.records import Notice, Waiting
from tests.support import small_config


def command(*arguments):
    return [sys.executable, "-S", str(Path(__file__).with_name("game.py")), *map(str, arguments)]


def live_config(*arguments, **overrides):
    """Keyword `a__b` sets `a.b`."""
    base = {
        "device": "cpu",
        "env": {"command": command(*arguments)},
        "network": {"hidden": [32]},
        "algorithm": {
            "gamma": 0.9,
            "batch_size": 32,
            "learning_starts": 100,
            "lr": {"start": 1e-2, "steps": 1000},
            "epsilon": {"end": 0.3, "steps": 500},
            "target_tau": 0.1,
            "munchausen": False,
            "weight_decay": 0,
        },
        "replay": {"capacity": 500, "beta": {"steps": 1000}},
        "train": {"steps": 1000},
        "eval": {"every": 250, "episodes": 3},
        "log": {"every": 100},
    }
    return small_config(base=base, **overrides)


class Developer:
    """A listener that starts the next of its games whenever rlrun waits for one. A game is `command`'s arguments."""

    def __init__(self, *games):
        self.games = list(games)
        self.processes = []
        self.notices = []

    def __call__(self, event):
        if isinstance(event, Notice):
            self.notices.append(event.text)
        if isinstance(event, Waiting) and not event.is_warning:
            self.press_play(event.port)

    def press_play(self, port):
        variables = os.environ | {"RLRUN_PORT": str(port)}
        self.processes.append(subprocess.Popen(command(*self.games.pop(0)), env=variables, stdout=subprocess.DEVNULL))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
