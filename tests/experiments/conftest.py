import json
from contextlib import chdir
from types import SimpleNamespace

import pytest

from tests.support import run_cli, save_config, small_config


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A finished sweep of two points and two seeds, from a terminal. One grid value is as awkward as can be."""
    home, awkward = tmp_path_factory.mktemp("swept"), "../<script>alert('é&雪')</script>[bold]/$x$"
    (home / "named.py").write_text(
        "import gymnasium as gym\n"
        "def make(name, render_mode=None):\n"
        "    print('chatter')\n"
        "    return gym.make('CartPole-v1', render_mode=render_mode, max_episode_steps=5 if name == 'short' else 30)\n"
    )
    config, grid = small_config({"factory": "named:make"}), f"env.kwargs.name={json.dumps(['short', awkward])}"
    with chdir(home):
        flags = ("--grid", grid, "--seeds", 2, "--jobs", 2, "--out", home / "sweep", "--json")
        done = run_cli("sweep", save_config(config), *flags, env={"FORCE_COLOR": "1", "TERM": "xterm"})
    return SimpleNamespace(
        home=home,
        out=home / "sweep",
        config=config,
        awkward=awkward,
        grid={"env.kwargs.name": ["short", awkward]},
        result=json.loads(done.stdout),
        shown=done.stderr,
    )
