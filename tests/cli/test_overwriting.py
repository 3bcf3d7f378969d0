"""No command overwrites a file that rlrun did not write."""

import re
import shutil
from pathlib import Path

import pytest

import rlrun
from tests.support import small_config

COMMANDS = {
    "Policy.cs": lambda out: rlrun.export("run", out=out),
    "policy.onnx": lambda out: rlrun.export("run", out=out),
    "index.html": lambda out: rlrun.report("run", out),
    "film.gif": lambda out: rlrun.evaluate("run", video=out),
    "film.mp4": lambda out: rlrun.evaluate("run", video=out),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = small_config(train__steps=1, eval__episodes=1, eval__max_episode_steps=3)
    return rlrun.train(config, out=tmp_path_factory.mktemp("trained")).run


@pytest.fixture(autouse=True)
def run(trained, in_scratch_folder):
    shutil.copytree(trained, "run")


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("theirs", [b"someone's own, which mentions rlrun", None], ids=["a file", "weights"])
def test_someone_elses_file_is_refused_by_name(name, theirs):
    Path(name).write_bytes(contents := theirs or Path("run/best.safetensors").read_bytes())
    with pytest.raises(rlrun.UserError, match=f"{re.escape(name)} exists .* not overwritten"):
        COMMANDS[name](name)
    assert Path(name).read_bytes() == contents


@pytest.mark.parametrize("name", ["Policy.cs", "index.html", "film.gif", "film.mp4"])
def test_a_command_writes_over_its_own_file(name):
    COMMANDS[name](name)
    first = Path(name).stat().st_ino
    COMMANDS[name](name)
    assert Path(name).stat().st_ino != first


def test_a_runs_own_gif_is_replaced_and_another_file_of_that_name_is_kept():
    Path("run/eval.gif").write_bytes(b"the user's")
    with pytest.raises(rlrun.UserError, match="lacks rlrun's mark"):
        rlrun.evaluate("run", render=True)
    assert Path("run/eval.gif").read_bytes() == b"the user's"
    Path("run/eval.gif").unlink()
    for _ in range(2):
        assert Path(rlrun.evaluate("run", render=True).video).read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("out", ["run", "Data", "Data/episode_00000.jsonl"])
def test_collect_and_sweep_leave_a_folder_with_other_files_alone(out):
    Path("Data").mkdir()
    shutil.copy("run/config.yaml", "Data/episode_00000.jsonl")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for command in (lambda: rlrun.collect("run", out=out), lambda: rlrun.sweep(small_config(), out=out)):
        with pytest.raises(rlrun.UserError, match=f"{out} exists and is not"):
            command()
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
