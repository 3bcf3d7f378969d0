import json
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from rlrun import ConfigError, UserError
from rlrun.config import schema, yaml_text
from rlrun.config.other_names import OTHER_NAMES
from rlrun.config.resolve import eval_env, resolve, to_yaml
from rlrun.config.schema import Config, seconds, value_at
from rlrun.config.settings import Settings, shipped_configs
from scripts import config_docs
from tests.support import ROOT, run_cli

YAML_SIGNS = [
    sign.encode() for sign in (*":-?[]{},#&*!|>%@'\"\n\t\\", "!!int ", "!!bool ", "!!float ", "<<: ", "---\n", "~")
]
ENV = "env: {id: CartPole-v1}\n"


def read(text, *overrides):
    Path("my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve(Settings("my.yaml", overrides))


@pytest.mark.parametrize(
    ("written", "steps"), [("1e6", 10**6), ("1.0e6", 10**6), ("100_000", 100_000), ("'500'", 500), ("010", 10)]
)
def test_numbers_as_people_write_them(written, steps):
    config = read(f"{ENV}algorithm: {{lr: 1e-4}}\ntrain: {{steps: {written}}}")
    assert (config.algorithm.lr, config.train.steps, type(config.train.steps)) == (0.0001, steps, int)


def test_an_environments_arguments_keep_their_types_through_config_yaml():
    config = read("env: {id: X-v0, kwargs: {a: 1e-4, b: '1e-4', c: 2024-01-01, d: 1:30, e: [SF, FG], f: '010'}}")
    assert config.env.kwargs == {"a": 1e-4, "b": "1e-4", "c": "2024-01-01", "d": "1:30", "e": ["SF", "FG"], "f": "010"}
    assert read(to_yaml(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  steps: 1.5", "line 3: train.steps: expected a whole number or null, got 1.5"),
        ("train:\n  steps: 20,000", "line 3: train.steps: expected a whole number or null, got '20,000'"),
        ("algorithm:\n  gamma: 2", "line 3: algorithm.gamma: expected a number <= 1.0, got 2"),
        ("algorithm:\n  lr: .nan", "line 3: algorithm.lr: expected a number > 0.0, got nan"),
        ("algorithm:\n  lr: 'inf'", "line 3: algorithm.lr: expected a number <="),
        ("algorithm:\n  epsilon:\n    end: 1.5", "line 4: algorithm.epsilon.end: expected a number <= 1.0"),
        ("algorithm:\n  gamma: 0.9\n  gamma: 0.8", "line 4: algorithm.gamma: given twice, first on line 3"),
        ("algorithm:\n  batchsize: 3", "line 3: algorithm.batchsize: unknown key; did you mean batch_size?"),
        ("algorithm: {learning_rate: 1}", "line 2: algorithm.learning_rate: unknown key; in rlrun, use algorithm.lr"),
        ("buffer_size: 10", "line 2: buffer_size: unknown key; in rlrun, use replay.capacity"),
        ("network: {net_arch: [8]}", "line 2: network.net_arch: unknown key; in rlrun, use network.hidden"),
        ("total-timesteps: 10", "line 2: total-timesteps: unknown key; in rlrun, use train.steps"),
        ("gamma: 0.9", "line 2: gamma: unknown key; did you mean algorithm.gamma?"),
        ("algorithm: {loss: Huber}", "line 2: algorithm.loss: got 'Huber'; did you mean huber?"),
        ("shaping:\n- {type: step, reward: 1}\n- {type: goal}", "line 4: shaping[1].type: got 'goal'; "),
        ("shaping:\n- {type: scale, facter: 1}", "line 3: shaping[0].facter: unknown key; did you mean factor?"),
        ("shaping:\n- {type: scale}", "line 3: shaping[0].factor: is required"),
        ("shaping:\n- {type: clip, low: 2}", "line 3: shaping[0].low: must not exceed `high`"),
        ("shaping:\n- {type: potential, function: a.py}", "line 3: shaping[0].function: expected module:name"),
        ("network:\n  hidden: [64, 0]", "line 3: network.hidden[1]: expected a whole number >= 1, got 0"),
        ("train: {time_limit: soon}", "line 2: train.time_limit: expected a duration"),
        ("device: gpu", "line 2: device: expected auto, cpu, cuda or cuda:N"),
        ("seed: !!python/object/apply:os.getpid []", "line 2: seed: the tag !!python/object/apply:os.getpid is not"),
        ("seed: !!float", "line 2: not valid YAML: this cannot be read as !!float"),
        ("seed: !!int [1]", "line 2: not valid YAML: this cannot be read as !!int"),
        ("train:\n  !!bool steps: 5", "line 3: not valid YAML: this cannot be read as !!bool"),
        ("!!timestamp seed: 5", "line 2: not valid YAML: this cannot be read as !!timestamp"),
        ("train:\n\tsteps: 5", "line 3: not valid YAML"),
        (
            "train:\n  steps:\xa05\n  episodes: 5",
            "line 4: not valid YAML: mapping values are not allowed here; it",
        ),
        ("network: {mixer: qmix}", "line 2: network.mixer: needs a team of agents"),
        ("network: {head: {quantiles: 8}}", "line 2: network.head.quantiles: needs `type: quantile`"),
        ("network: {head: {type: quantile}}\nalgorithm: {loss: mse}", "line 3: algorithm.loss: a quantile head has"),
        ("algorithm: {munchausen_tau: 1}", "line 2: algorithm.munchausen_tau: needs `munchausen: true`"),
        ("device: cuda\nbackend: fused", "line 3: backend: the fused learner runs on the CPU"),
        ("train: {steps: null}", "line 2: train.steps: the run needs a limit"),
        ("eval: {every: null}\ntrain: {stop_at_return: 5}", "line 3: train.stop_at_return: is judged by evaluation"),
        ("eval:\n  env: {kwarg: {}}", "line 3: eval.env.kwarg: unknown key; did you mean kwargs?"),
        ("eval:\n  env: {num_envs: 4}", "line 3: eval.env.num_envs: cannot apply"),
        ("data: {path: Data, validation: 0.2}", "line 2: data.validation: cannot apply with both `env` and `data`"),
    ],
)
def test_errors_name_file_line_and_key(text, message):
    with pytest.raises(ConfigError, match=re.escape(f"my.yaml, {message}")):
        read(ENV + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)), "aliases"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)), "deep"),
        ("a: &a [*a]", "refers to itself"),
        ("a: " + "[" * 2000 + "]" * 2000, "nested more than 32 deep"),
        ("", "expected settings"),
        ("- env", "expected settings"),
        ("seed: 1", "env: needs an `id`"),
        ("# caf\xe9\n".encode("latin-1"), "not UTF-8 text"),
    ],
    ids=range(8),
)
def test_files_that_are_no_config(text, message):
    with pytest.raises(ConfigError, match=f"my.yaml.*{message}"):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding):
    clean = shipped_configs()["frozenlake"].read_text()
    assert read(clean.replace("\n", "\r\n\r\n").encode(encoding)) == read(clean)


def test_a_heading_with_nothing_under_it_is_empty():
    assert read(ENV + "algorithm:\n  # gamma: 0.5\nshaping:\n") == read(ENV)


def test_overrides_are_yaml_and_leave_their_neighbours():
    text = "env: {id: X-v0, kwargs: {a: 1}}\nshaping: [{type: scale, factor: 2}]"
    config = read(text, "algorithm.lr=3e-4", "env.kwargs.b=true", "network.hidden=[64,32]", "shaping.0.factor=5")
    assert (config.algorithm.lr, config.network.hidden, config.shaping[0].factor) == (3e-4, (64, 32), 5)
    assert config.env.kwargs == {"a": 1, "b": True}
    assert read(text, "shaping[0]={type: step, reward: 1}").shaping == (schema.EveryStep(1),)
    assert read(text, "env.kwargs={}").env.kwargs == {}
    assert read(text, "env.kwargs={type: hard}").env.kwargs == {"a": 1, "type": "hard"}
    nested = resolve(Settings("my.yaml", {"env": {"kwargs": {"b": np.arange(2)}}, "train.steps": np.int64(7)}))
    assert (nested.env.kwargs, nested.train.steps) == ({"a": 1, "b": [0, 1]}, 7)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.gamma=7", "override: algorithm.gamma: expected a number <= 1.0"),
        ("trian.steps=7", "trian: unknown key; did you mean train?"),
        ("env.id.name=7", "override: env.id.name: the config has no such entry"),
        ("steps", "'steps' is not an override; write KEY=VALUE"),
    ],
)
def test_faulty_overrides(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(ENV + "algorithm: {gamma: 0.5}", override)


def test_a_schedule_keeps_its_share_of_the_run():
    config = read(ENV + "algorithm: {lr: {start: 1.0, end: 0.5, share: 0.5}}\ntrain: {steps: 4000}")
    assert [value_at(config.schedules["algorithm.lr"], step) for step in (0, 500, 2000, 9000)] == [1, 0.875, 0.5, 0.5]
    assert read(to_yaml(config), "train.steps=9000").schedules["algorithm.lr"].steps == 4500


def test_another_limit_lifts_the_default_step_limit():
    assert [read(ENV + text).train.steps for text in ("", "train: {time_limit: 2h}")] == [100_000, None]


def test_durations():
    limits = [read(f"{ENV}train: {{time_limit: {text}}}").train.time_limit for text in ("90", "90s", "10m", "1.5h")]
    assert list(map(seconds, limits)) == [90, 90, 600, 5400]


def test_eval_env_is_laid_over_env():
    env = eval_env(read("env: {id: X-v0, num_envs: 4, kwargs: {a: 1, b: 2}}\neval: {env: {kwargs: {b: 3}}}"))
    assert (env.id, env.num_envs, env.kwargs) == ("X-v0", 1, {"a": 1, "b": 3})


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_survive_config_yaml(name):
    config = resolve(Settings(name))
    assert read(to_yaml(config)) == config


def all_keys():
    for field in msgspec.structs.fields(Config):
        inner = getattr(field.type, "__struct_fields__", ())
        yield from [f"{field.name}.{name}" for name in inner] or [field.name]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "start", "id", 1]), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("section", [field.name for field in msgspec.structs.fields(Config)])
@given(data=st.data())
def test_any_value_is_taken_or_refused_in_words(section, data):
    key = data.draw(st.sampled_from([section, *(key for key in all_keys() if key.startswith(section))]))
    try:
        config = resolve(Settings({"env": {"id": "X-v0"}}, {key: data.draw(VALUES)}))
    except ConfigError as error:
        assert error.key and error.problem
    else:
        assert to_yaml(read(to_yaml(config))) == to_yaml(config)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, 500), st.integers(0, 9), st.binary(max_size=3) | st.sampled_from(YAML_SIGNS)),
        max_size=4,
    )
)
def test_any_edit_of_a_file_is_taken_or_refused_in_words(edits):
    text = shipped_configs()["cartpole"].read_bytes()
    for at, removed, added in edits:
        text = text[:at] + added + text[at + removed :]
    try:
        config = read(text)
    except ConfigError as error:
        assert "my.yaml" in str(error) and error.problem
    else:
        assert read(to_yaml(config)) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [("Env: {ID: X-v0}", "Env: unknown key; did you mean env?"), ("env: {ID: X-v0}", "did you mean id?")],
)
def test_other_letter_case_is_named(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(text)


def test_a_huge_file_is_refused_under_a_memory_cap():
    with Path("huge.yaml").open("wb") as file:
        file.truncate(20 << 30)
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2); import rlrun.__main__"
    done = subprocess.run([sys.executable, "-c", cap, "train", "huge.yaml"], capture_output=True, text=True)
    assert done.returncode == 2 and "huge.yaml: is over 1 MiB" in done.stderr


def test_the_docs_and_the_json_schema_are_those_of_the_schema():
    assert [path.name for path, text in config_docs.generate().items() if path.read_text("utf-8") != text] == []
    listed = re.findall(r"^\| `([\w.]+)` \|", config_docs.PAGE.read_text("utf-8"), re.MULTILINE)
    of_data = [f"data.{name}" for name in schema.DataConfig.__struct_fields__]
    assert sorted([*listed, "data"]) == sorted(schema.setting_keys() + of_data)
    shaping_page = (ROOT / "docs/shaping.md").read_text("utf-8")
    tags = [term.__struct_config__.tag for term in schema.Term.__subclasses__()]
    assert [tag for tag in tags if f"`{tag}`" not in shaping_page] == []


def test_the_json_schema_takes_what_rlrun_takes():
    run_cli("init", "--schema")
    validator = Draft202012Validator(json.loads(Path("rlrun.schema.json").read_text("utf-8")))
    for name in shipped_configs():
        validator.validate(Settings(name).values)
        validator.validate(yaml_text.parse(to_yaml(resolve(Settings(name))), name)[0])
    for wrong in ({"algorithm": {"gamma": 2}}, {"eval": {"env": {"kwarg": {}}}}, {"shaping": [{"type": "scale"}]}):
        assert not validator.is_valid(wrong)


def test_every_hint_for_another_librarys_name_starts_with_a_real_key():
    values = msgspec.to_builtins(resolve(Settings({"env": {"id": "X-v0"}})))
    for hint in OTHER_NAMES.values():
        *parents, last = re.match(r"[\w.]+", hint)[0].split(".")
        assert last in reduce(dict.get, parents, values), hint


def test_one_override_needs_no_list():
    assert resolve(Settings("cartpole", "algorithm.gamma=0.5")).algorithm.gamma == 0.5


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, ("auto", True, True, "mse", "auto", 0.1)),
        ({"network.hidden": []}, ("auto", False, False, "mse", "auto", 0)),
        ({"network.head": {"type": "quantile"}}, ("auto", True, True, "huber", "auto", 0.1)),
        ({"env": {"id": "ALE/Pong-v5", "api": "atari"}}, (False, False, False, "huber", 1, 0)),
    ],
)
def test_a_default_gives_way_where_it_would_conflict(overrides, expected):
    config = resolve(Settings({"env": {"id": "CartPole-v1"}}, overrides))
    network, algorithm = config.network, config.algorithm
    found = network.standardize, network.layer_norm, network.dueling, algorithm.loss, algorithm.reward_scale
    assert (*found, config.weight_decay) == expected
