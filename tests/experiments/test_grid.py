import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rlrun import UserError
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.experiments import sweep
from rlrun.experiments.settings import changes
from rlrun.experiments.sweeps.grid import Grid
from tests.support import ROOT


def test_every_combination_is_laid_over_the_config_and_its_overrides():
    written = Grid("cartpole", ["algorithm.gamma=0.5"], ["algorithm.lr=[1e-3,3e-4]", "network.hidden=[[8],[8,8]]"])
    assert [(p.config.algorithm.gamma, p.config.algorithm.lr, p.config.network.hidden) for p in written.points] == [
        (0.5, 1e-3, (8,)),
        (0.5, 1e-3, (8, 8)),
        (0.5, 3e-4, (8,)),
        (0.5, 3e-4, (8, 8)),
    ]
    axes = {"algorithm.lr": np.array([1e-3, 3e-4]), "network.hidden": [(8,), (8, 8)]}
    in_python = Grid("cartpole", {"algorithm.gamma": 0.5}, axes)
    assert (in_python.points, in_python.folder_name) == (written.points, written.folder_name)


def test_the_default_folder_depends_on_the_settings_and_not_on_the_grid_or_the_seed():
    name = Grid("cartpole", None, None).folder_name
    assert Grid("cartpole", ["seed=7"], {"algorithm.n_step": range(1, 4)}).folder_name == name
    assert Grid("cartpole", ["train.steps=7"], None).folder_name != name


def test_any_value_gets_a_plain_folder_name_of_its_own():
    values = ["a/b", "a\\b", "A/B", "../..", "雪", "霧", "<b>", "x" * 300, "x" * 301, "1", 1, "", None, "a\nb"]
    points = Grid("cartpole", None, {"env.kwargs.name": values}).points
    assert [point.config.env.kwargs["name"] for point in points] == values
    assert len({point.folder_name.lower() for point in points}) == len(values)
    assert all(re.fullmatch(r"\w[\w.-]{,70}", point.folder_name, re.ASCII) for point in points)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": ["algorithm.gamma=[0.9,7]"]}, "algorithm.gamma: expected a number <= 1.0, got 7 (with algorithm.g"),
        ({"grid": ["algorithm.gama=[0.9]"]}, "did you mean gamma?"),
        ({"grid": ["network.hidden=[[8],[]]"], "overrides": ["network.layer_norm=true"]}, "needs a hidden layer"),
        ({"grid": ["algorithm.lr=1e-3"]}, "--grid: algorithm.lr: expected a list"),
        ({"grid": ["algorithm.lr=[]"]}, "expected a list"),
        ({"grid": ["algorithm.lr=[1,"]}, "not valid YAML"),
        ({"grid": ["algorithm.lr"]}, "write KEY=[A,B]"),
        ({"grid": ["algorithm.lr=[1]", "algorithm.lr=[2]"]}, "given twice"),
        ({"grid": ["algorithm.lr=[1,1.0]"]}, "give the same config"),
        ({"grid": ["algorithm.lr=[1]"], "overrides": ["algorithm.lr=2"]}, "is in the grid too"),
        ({"grid": ["seed=[1,2]"]}, "use --seeds"),
        ({"seeds": 0}, "--seeds must be at least 1"),
        ({"jobs": 0}, "--jobs must be at least 1"),
        ({"gpu_share": 0.5}, "needs --ray"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_trace(options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        sweep("cartpole", **options)
    assert not list(Path().iterdir())


def test_a_folder_that_holds_other_things_is_left_alone():
    Path("notes").mkdir()
    Path("notes/mine.txt").touch()
    with pytest.raises(UserError, match="not a sweep's folder"):
        sweep("cartpole", out="notes")
    assert [path.name for path in Path("notes").iterdir()] == ["mine.txt"]


def test_logged_episodes_with_memory_need_something_to_evaluate_by():
    config = {"data": {"path": "Data"}, "network": {"memory": "gru"}}
    assert Grid(config, {"eval.scorer": "game:score"}, None).points
    with pytest.raises(UserError, match=r"set eval\.env or eval\.scorer"):
        Grid(config, None, None)


def test_importing_is_cheap():
    program = "import sys, rlrun.experiments; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert "rlrun.experiments" in loaded and not {"torch", "scipy", "matplotlib", "ray", "jinja2"} & set(loaded)


def test_a_length_that_is_written_out_is_no_change_of_a_sweep():
    def config(*overrides):
        return resolve(Settings({"env": {"id": "CartPole-v1"}, "train": {"steps": 40_000}}, overrides))

    assert changes(config(), config("algorithm.lr.steps=40000", "eval.every=2000")) == {}
    assert changes(config(), config("eval.every=3000")) == {"eval.every": ["auto", "3000"]}
