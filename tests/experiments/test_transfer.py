"""Tests of the files that go to a cluster and back. None of this starts Ray; on_ray.py does."""

from pathlib import Path

import pytest

import rlrun
from rlrun import UserError
from rlrun.config.schema import Config, DataConfig, EnvConfig
from rlrun.data.files import episode_files
from rlrun.experiments.executors.resources import cluster_address, resources_for
from rlrun.experiments.executors.transfer import (
    input_overrides,
    inputs_of,
    pack_input,
    paths_under,
    replace_run,
    rewrite_paths,
    unpack,
    upload_excludes,
)
from rlrun.experiments.results import config_of, summary_of
from tests.support import small_config


def test_data_reaches_a_node_from_folders_files_and_globs_anywhere(tmp_path, monkeypatch):
    home = tmp_path / "home [1]"
    names = ["home [1]/Data/episode_1", "home [1]/Data/episode_2", "home [1]/logs/episode_3.gz", "far/episode_4"]
    for name in [*names, "home [1]/logs/episode_5.txt", "far/episode_6"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(home)
    config = Config(data=DataConfig(("Data", "logs/*.gz", "../far/episode_4")))

    inputs = inputs_of(config)
    for pattern in inputs.values():
        unpack(pack_input(pattern), tmp_path / "node")
    on_node = input_overrides(config, paths_under(tmp_path / "node", inputs))

    found = [episode_files([path]) for path in on_node["data.path"]]
    assert [[path.read_text() for path in paths] for paths in found] == [names[:2], names[2:3], names[3:]]
    assert {path for paths in found for path in paths} == set((tmp_path / "node").rglob("episode_*"))
    assert {"/logs/episode_*", "/runs", r"/my\ \[sweep\]"} < set(upload_excludes([config], Path("my [sweep]")))


def test_a_run_takes_a_nodes_paths_and_gets_its_own_back():
    rlrun.train(small_config(train__steps=1), out="donor")
    rlrun.train(small_config(train__steps=1, train__init_from="donor"), out="run")
    config = config_of(Path("run"))
    written = Path("run/config.yaml").read_text()
    on_node = input_overrides(config, paths_under(Path("node"), inputs_of(config)))
    rewrite_paths(Path("run"), on_node, "there")
    assert config_of(Path("run")).train.init_from == f"node{Path.cwd()}/donor/best.safetensors"
    assert summary_of(Path("run"))["run"] == "there"
    rewrite_paths(Path("run"), input_overrides(config, {}), "run")
    assert Path("run/config.yaml").read_text() == written


def test_a_run_that_comes_back_takes_the_place_of_the_old_one():
    replace_run(Path("point/run"), {"config.yaml": b"old", "checkpoints/step-1": b""})
    replace_run(Path("point/run"), {"config.yaml": b"new"})
    assert sorted(map(str, Path("point").rglob("*"))) == ["point/run", "point/run/config.yaml"]
    assert Path("point/run/config.yaml").read_text() == "new"


@pytest.mark.parametrize(
    ("config", "cluster_has_gpus", "share", "expected"),
    [
        (Config(), False, None, (1, 0)),
        (Config(), True, None, (1, 0.25)),
        (Config(backend="fused"), True, None, (1, 0)),
        (Config(device="cpu", threads=2, env=EnvConfig(workers=3)), True, 0.5, (5, 0)),
        (Config(device="cuda"), False, 0.5, (1, 0.5)),
    ],
)
def test_what_a_trial_asks_for(config, cluster_has_gpus, share, expected):
    needs = resources_for(config, cluster_has_gpus, share)
    assert (needs["CPU"], needs["GPU"]) == expected


@pytest.mark.parametrize("address", ["local", "", "auto", "ray://127.0.0.1:10001"])
def test_no_address_makes_ray_start_a_cluster(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(UserError, match="expected `auto` or the HOST:PORT"):
        cluster_address(address, [Config()])
