"""Small episode files for the tests."""

import json
from pathlib import Path

from rlrun.config.schema import DataConfig
from rlrun.data.read import read_dataset


def step(x=0.5, done=False, **changes):
    """Returns one line of an episode file. Setting a field to `...` removes it."""
    fields = {"State": [x, 1e-5], "Actions": [7, 3], "SelectedAction": 3, "Reward": x, "Done": done} | changes
    return json.dumps({name: value for name, value in fields.items() if value is not ...}) + "\n"


def cut(x=0.5, **changes):
    return step(x, **{"SelectedAction": ..., "Reward": ..., "Done": ..., "Truncated": True} | changes)


def episode(*xs, **changes):
    return "".join(step(x, place == len(xs), **changes) for place, x in enumerate(xs, 1))


def save(content, name="episode_1.jsonl"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(path=".", events=None, **settings):
    return read_dataset(DataConfig(path, **settings), ([] if events is None else events).append)


def read_text(content, **settings):
    return read(save(content), **settings)
