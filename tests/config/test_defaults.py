"""The table of defaults, and the limits on sizes."""

import re
import shutil
from pathlib import Path

import pytest

import rlrun
from rlrun.config.defaults import PROFILES
from rlrun.config.facts import Facts
from rlrun.config.resolve import resolve, to_values
from rlrun.config.schema import DataConfig, setting_keys
from rlrun.config.settings import Settings
from rlrun.spaces.actions import ActionSpec
from rlrun.spaces.observations import ObservationSpec
from rlrun.spaces.task import TaskSpec
from tests.support import CARTPOLE, ROOT, run_cli

DONOR = str(ROOT / "tests/formats/v2/memory")
VECTORS = TaskSpec(ObservationSpec.of_floats(4), ActionSpec((2,), (0,)), False)
SOURCES = {
    "plain": {"env": CARTPOLE},
    "atari": {"env": {"id": "ALE/Pong-v5", "api": "atari"}},
    "game": {"env": {"id": "classic/tictactoe-v3", "api": "turn-based"}},
    "live": {"env": {"command": ["game"]}},
    "offline": {"data": {"path": "Data"}},
    "mixed": {"env": CARTPOLE, "data": {"path": "Data"}},
    "memory": {"env": CARTPOLE, "network": {"memory": "gru"}},
    "noisy quantiles": {"env": CARTPOLE, "network": {"noisy": True, "head": {"type": "quantile"}}},
    "by episodes": {"env": CARTPOLE, "train": {"episodes": 9}},
    "warm start": {"env": CARTPOLE, "train": {"init_from": DONOR}},
}


def leaves(values, prefix=""):
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@pytest.mark.parametrize("name", SOURCES)
def test_writing_a_defaults_value_changes_nothing(name):
    given = SOURCES[name]
    facts = Facts(logged_length=9 if "data" in given else None, task=VECTORS if "env" in given else None)
    facts = facts._replace(hides_nothing=True)
    config = resolve(Settings(given), facts)
    written = [*leaves(to_values(config)), *leaves(to_values(resolve(Settings(given))))]
    assert len(written) > 100
    assert [key for key, value in written if resolve(Settings(given, {key: value}), facts) != config] == []


@pytest.mark.parametrize("name", SOURCES)
def test_nothing_in_config_yaml_follows_from_the_runs_length(name):
    short = to_values(resolve(Settings(SOURCES[name], {"train.steps": 5000})))
    longer = {"train.steps": 600_000}
    assert resolve(Settings(short, longer)) == resolve(Settings(SOURCES[name], longer))


def test_the_task_settles_what_was_left_open():
    config = resolve(Settings(SOURCES["memory"], {"algorithm.td_lambda": None}), Facts(task=VECTORS, categorical=False))
    network = config.network
    assert (network.branching, network.categorical, network.last_action) == (False, False, True)
    assert config.algorithm.n_step == 3
    for length, expected in ((50, (1, 0.003)), (51, (3, 0.03))):
        algorithm = resolve(Settings(SOURCES["offline"]), Facts(logged_length=length)).algorithm
        assert (algorithm.n_step, algorithm.cql) == expected
    assert resolve(Settings(SOURCES["mixed"]), Facts(logged_length=51)).algorithm.cql == 0


def test_every_profile_sets_real_settings():
    known = {*setting_keys(), *(f"data.{name}" for name in DataConfig.__struct_fields__)}
    used = {key for profile in PROFILES for key in profile.values}
    assert {key for key in used if key not in known and key.rpartition(".")[0] not in known} == set()


@pytest.mark.parametrize(
    ("key", "line"),
    [
        ("network.hidden", "in a turn-based game: `[256, 256]`"),
        ("algorithm.batch_size", "in a turn-based game: 256"),
        ("network.standardize", "for Atari: `false`"),
    ],
)
def test_the_docs_have_the_defaults_of_games_and_atari(key, line):
    assert re.search(rf"^\| `{key}` \|[^|]*{re.escape(line)}", (ROOT / "docs/config.md").read_text("utf-8"), re.M)


def test_a_run_without_an_end_keeps_a_rate_that_learns():
    config = resolve(Settings({"env": CARTPOLE, "train": {"steps": None, "stop_at_return": 500}}))
    assert config.algorithm.lr.end == 1e-4


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_copied_config_gets_todays_default_for_a_missing_key(version):
    text = (ROOT / "tests/formats" / version / "single/config.yaml").read_text()
    Path("config.yaml").write_text(text.replace("  mask_method: true\n", ""))
    assert resolve(Settings("config.yaml")).env.mask_method


@pytest.mark.parametrize(("version", "expected"), [("v1", False), ("v2", True)])
def test_in_a_run_folder_the_stated_format_decides(version, expected):
    config = Path(shutil.copytree(ROOT / "tests/formats" / version / "single", "run"), "config.yaml")
    config.write_text(config.read_text().replace("  mask_method: true\n", ""))
    assert resolve(Settings(config)).env.mask_method == expected
    for path in Path("run").glob("*.safetensors"):
        path.write_bytes(b"")
    assert resolve(Settings(config)).env.mask_method == expected  # The checkpoint states it too.


@pytest.mark.parametrize(("stated", "remedy"), [(99, "upgrade rlrun"), ("yaml", "leave the key out")])
def test_an_unknown_format_is_refused_before_its_keys(stated, remedy):
    with pytest.raises(rlrun.ConfigError, match=f"format: is .*{remedy}"):
        resolve(Settings({"format": stated, "env": CARTPOLE, "later_key": 1}))


@pytest.mark.parametrize("name", ["offline.yaml", "frozenlake.yml", "mine/cartpole.yaml"])
def test_a_missing_file_is_not_taken_for_a_shipped_config(name):
    with pytest.raises(rlrun.UserError, match=f"no such config file; for the shipped config, write {Path(name).stem} "):
        rlrun.train(name)
    assert Settings(Path(name).stem).values and not Path("runs").exists()


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ({"network.hidden": [100_000, 100_000]}, "network.hidden"),
        ({"network.hidden": [5000] * 20}, "network.hidden"),
        ({"network": {"memory": "gru", "memory_size": 100_000}}, "network.memory_size"),
        ({"network.head": {"type": "quantile", "quantiles": 100_000}}, "network.head.quantiles"),
        ({"env.api": "pettingzoo", "network": {"mixer": "qmix", "mixer_width": 100_000}}, "network.mixer_width"),
        ({"network.hidden": [4096], "algorithm.batch_size": 10**6}, "algorithm.batch_size"),
        ({"network.memory": "gru", "algorithm.sequence_length": 10**6}, "algorithm.sequence_length"),
    ],
)
def test_sizes_past_the_limits_are_refused_by_name(overrides, key):
    with pytest.raises(rlrun.ConfigError, match=rf"{key}: .* and the limit is [\d,]+$"):
        resolve(Settings({"env": CARTPOLE}, overrides))


def test_the_spaces_count_towards_the_limit():
    wide = TaskSpec(ObservationSpec.of_floats(10**6), ActionSpec((2,), (0,)), False)
    # A million inputs to 256 units, and those to 2 actions.
    with pytest.raises(rlrun.ConfigError, match="256,000,512 weights for 1,000,000 inputs and 2 actions"):
        resolve(Settings({"env": CARTPOLE}, {"network.hidden": [256]}), Facts(task=wide))


def test_the_command_refuses_a_huge_network_and_leaves_nothing():
    error = run_cli("train", "cartpole", "network.hidden=[100000,100000]", status=2).stderr
    assert "network.hidden" in error and "200,000,000" in error and not Path("runs").exists()
