"""Classes and functions in place of `module:name`, and the display for Python callers."""

import builtins
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import gymnasium as gym
import pytest

import rlrun
from rlrun import ConfigError
from rlrun.config import objects
from rlrun.config.settings import Settings
from rlrun.records import Progress
from tests.habits import Lamps
from tests.networks.torsos import Anything
from tests.offline.logs import CHAIN, offline_config, save_log
from tests.support import ROOT, episodes_of, metrics_of, run_cli, small_config, weights_of
from tests.training.games import Levels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CELL = """
import gymnasium as gym, rlrun, torch
from tests.training.games import Levels

class Game(Levels):
    pass

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

class Encoder(torch.nn.Linear):
    def __init__(self, space, width):
        super().__init__(space.shape[0], width)

class Harder(rlrun.Callback):
    def on_metrics(self, run, row):
        run.call_envs("set_level", 2)

def always_one(obs, action, reward, next_obs, terminated):
    return 1

parts = {
    "env": {"factory": Game, "wrappers": [Doubled]},
    "network.torso": {"type": Encoder, "kwargs": {"width": 3}},
    "shaping": [{"type": "function", "function": always_one}],
    "train.callbacks": [Harder],
}
"""
CONFIG = small_config({"max_episode_steps": 50}, backend="torch", train__steps=200, log__info=["level"])


@pytest.fixture
def kernel(monkeypatch):
    """Starts a notebook's kernel anew, and runs a cell in it: its `__main__` has no file."""

    def start(cell=""):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        monkeypatch.setattr(objects, "_UNNAMED", {})
        exec(cell, vars(main))
        return main

    return start


def test_what_a_module_defines_is_saved_by_its_name():
    values = Settings({"env": {"factory": Lamps}}, {"env.wrappers": [gym.wrappers.FlattenObservation]}).values
    assert values["env"] == {
        "factory": "tests.habits:Lamps",
        "wrappers": ["gymnasium.wrappers.transform_observation:FlattenObservation"],
    }


def test_a_notebooks_parts_apply_and_are_found_after_a_restart(kernel):
    whole = rlrun.train(CONFIG, kernel(CELL).parts).run
    last = episodes_of(whole)[-1]
    assert Path(whole).name.startswith("Game") and (last["level"], last["shaped_return"]) == (2, last["length"])
    assert max(episode["return"] / episode["length"] for episode in episodes_of(whole)[:9]) > 1
    rlrun.train(CONFIG, kernel(CELL).parts | {"train.steps": 150}, out="run")

    kernel()
    with pytest.raises(ConfigError, match=r"env.factory: __main__:Game belongs to a script or a notebook"):
        rlrun.resume("run", {"train.steps": 200})
    with pytest.raises(ConfigError, match=r"__main__:Encoder .* torso="):
        rlrun.load("run", trust_code=True)

    kernel(CELL)
    assert rlrun.resume("run", {"train.steps": 200}).exact_resume and weights_of("run") == weights_of(whole)
    assert rlrun.evaluate("run").info == {"level": 2}
    assert rlrun.load("run", trust_code=True).act([1, 0]) in (0, 1)


def test_a_run_follows_its_code_into_a_module(kernel):
    rlrun.train(CONFIG, kernel(CELL).parts, out="whole")
    rlrun.train(CONFIG, kernel(CELL).parts | {"train.steps": 150}, out="run")
    Path("moved.py").write_text(CELL)
    kernel()
    assert "MODULE:Game" in run_cli("resume", "run", status=2).stderr
    moved = ["env.factory=moved:Game", "env.wrappers=[moved:Doubled]", "network.torso.type=moved:Encoder"]
    assert rlrun.evaluate("run", moved).info == {"level": 2}
    moved += ["shaping.0.function=moved:always_one", "train.callbacks=[moved:Harder]", "train.steps=200"]
    with pytest.raises(ConfigError, match=r"network.torso.kwargs.width: cannot change here"):
        rlrun.resume("run", [*moved, "network.torso.kwargs.width=4"])
    assert rlrun.resume("run", moved).exact_resume and weights_of("run") == weights_of("whole")
    assert rlrun.load("run", trust_code=True).act([1, 0]) == rlrun.load("whole", torso="moved:Encoder").act([1, 0])
    with pytest.raises(ConfigError, match=r"env.factory: cannot change here"):
        rlrun.resume("run", {"env.factory": Lamps})
    with pytest.raises(ConfigError, match=r"shaping: is .* trained with"):
        rlrun.resume("whole", [*moved[:3], "shaping=[{type: clip}]"])


def test_what_has_no_name_must_be_given_again_in_another_process(kernel):
    parts = {"env.factory": lambda: Levels(2), "network.torso": partial(Anything, dropout=0.1)}
    with pytest.warns(RuntimeWarning, match=r"env.factory(, network.torso.type)?: no import can find"):
        rlrun.train(CONFIG, parts, out="whole")
        rlrun.train(CONFIG, parts | {"train.steps": 120}, out="run")
        rlrun.train(CONFIG, {"env.factory": lambda: Levels(3), "train.steps": 5}, out="other")
    assert [rlrun.evaluate(run).info["level"] for run in ("run", "other")] == [2, 3]
    rlrun.resume("run", {"train.steps": 150})

    kernel()
    with pytest.raises(ConfigError, match=r"env.factory: .*lambda@\w+ was given as an object in another process"):
        rlrun.resume("run", {"train.steps": 200})
    assert rlrun.resume("run", parts | {"train.steps": 200}).exact_resume and weights_of("run") == weights_of("whole")
    assert rlrun.load("whole", torso=parts["network.torso"]).act([1, 0]) in (0, 1)
    with pytest.raises(rlrun.UserError, match="without a torso of your own"):
        rlrun.load("other", torso=Anything)
    with pytest.raises(rlrun.UserError, match=r"those weights need network\.torso"):
        rlrun.train(CONFIG, {"env.factory": Levels, "train.init_from": "whole"})


def test_a_scorer_and_a_potential_of_a_notebook(kernel):
    save_log(CHAIN)
    main = kernel("def score(policy): return policy.act([0], actions=[7])\ndef height(obs): return obs[0]")
    config = offline_config(eval__scorer=main.score, shaping=[{"type": "potential", "function": main.height}])
    assert rlrun.train(config, {"train.steps": 5}, listener=[].append).best_return == 7


def test_other_processes_that_cannot_find_it_are_refused_at_once(kernel):
    main = kernel(CELL)
    for factory in (main.Game, lambda: Levels()):
        with pytest.raises(ConfigError, match=r"env.factory: .* a worker of env.workers cannot find it; define it"):
            rlrun.train(CONFIG, {"env": {"factory": factory, "workers": 1}})
    with pytest.raises(ConfigError, match=r"train.callbacks\[0\]: __main__:Harder .* a trial's process"):
        rlrun.sweep(CONFIG, {"env.factory": Levels, "train.callbacks": [main.Harder]})
    assert not Path("runs").exists()


@pytest.mark.slow
def test_workers_start_from_code_on_stdin():
    config = small_config({"factory": "tests.habits:Lamps", "workers": 1}, backend="torch", train__steps=20)
    code = f"import rlrun; print(rlrun.train({config}).steps)"
    done = subprocess.run([sys.executable, "-"], input=code, capture_output=True, text=True)
    assert done.stdout == "20\n", done.stderr


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"env": Lamps()}, "env: a Lamps .* class, or a function that builds one, as env.factory"),
        ({"env": Lamps}, "env.factory"),
        ({"env.id": Lamps, "env.factory": None}, "env.factory"),
        ({"env.kwargs.level": int}, "env.kwargs.level: .* functools.partial"),
        ({"train.callbacks": [rlrun.Callback()]}, r"callbacks=\[...\]"),
        ({"network.torso": Anything(Lamps.observation_space)}, "built already; give its class"),
    ],
)
def test_an_object_in_the_wrong_place(overrides, words):
    with pytest.raises(ConfigError, match=words):
        rlrun.train(small_config({"factory": Levels}), overrides)


def test_progress_is_shown_only_on_request_and_a_listener_still_hears(capsys):
    rlrun.train(CONFIG, {"env.factory": Levels, "train.steps": 50}, out="run")
    assert capsys.readouterr() == ("", "")
    rlrun.resume("run", {"train.steps": 100}, progress=True, listener=(events := []).append)
    printed, shown = capsys.readouterr()
    assert not printed and "resuming at step 50" in shown and re.search("step 100 .* eval_level 1", shown)
    assert [event.steps for event in events if isinstance(event, Progress)][-1] == 100


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch):
    outputs = []

    def display(picture, display_id=False):
        outputs.append(versions := [])
        handle = SimpleNamespace(update=lambda new: versions.append(new._repr_mimebundle_([], [])["text/html"]))
        return handle.update(picture) or handle

    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    rlrun.train(CONFIG, {"env.factory": Levels}, progress=True)
    (panel,) = (versions for versions in outputs if "steps/s" in versions[0])
    assert "100%" in panel[-1] and "100%" not in panel[0]


def test_the_example_of_the_docs(kernel):
    (cell,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text("utf-8"), re.S)
    main = kernel(cell)
    assert metrics_of(main.result.run)[-1]["eval_return"] == 1 and main.actions.tolist() == [0, 1, 2, 3]
