import csv
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest

import rlrun
from rlrun import ConfigError, RunError, UserError
from rlrun.spaces.id_lists import IdLists
from tests.live.game import HIGH
from tests.live.support import command, live_config
from tests.support import (
    ROOT,
    episodes_of,
    has_ended,
    run_cli,
    save_config,
    small_config,
    start_cli,
    wait_until,
    weights_of,
)

GRU = {"network__memory": "gru", "network__memory_size": 4, "algorithm__sequence_length": 4}
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize("backend", ["fused", slow("torch")])
def test_the_values_of_a_chain_whose_ids_differ_in_their_last_bit(backend):
    result = rlrun.train(live_config("chain", backend=backend, algorithm__train_freq=1, algorithm__n_step=1), out="run")
    values = [rlrun.load("run", last=True).q_values([cell], actions=[HIGH, HIGH + 1]) for cell in range(3)]
    assert np.array(values) == pytest.approx(np.array([[0, 0.81], [0, 0.9], [0, 1]]), abs=0.03)
    assert result.best_return == 1 and result.backend == backend and result.exact_resume
    assert "Shop 1.0, loading" in Path("run/game.log").read_text()


def test_the_docs_show_the_python_example_and_it_is_learned():
    example = ROOT / "examples/corridor.py"
    code = example.read_text().split("\n\n", 1)[1]
    assert code in (ROOT / "docs/live.md").read_text() and len(example.read_text().splitlines()) < 30
    config = {"env": {"command": [sys.executable, str(example)], "num_envs": 2}, "train": {"steps": 6000}}
    assert "rlrun export run --out" in run_cli("train", save_config(config), "--out", "run").stdout
    found = json.loads(run_cli("eval", "run", "--json").stdout)
    assert found["mean_return"] == 1 and found["mean_length"] <= 9


@pytest.mark.parametrize(
    "settings",
    [
        {},
        slow({"env__num_envs": 3, "algorithm__n_step": 3, "replay__prioritized": True, "eval__num_envs": 2}),
        slow({"backend": "torch", "network__head": {"type": "quantile", "quantiles": 3}, "network__dueling": True}),
        slow({"env__max_episode_steps": 4, "eval__shared_env": True}),
        slow({"algorithm__td_lambda": 0.5, "train__overlap": True}),
        slow(GRU | {"env__num_envs": 2}),
    ],
)
def test_a_resume_is_exact(settings):
    config = live_config("shop", train__steps=702, **settings)
    rlrun.train(config, out="whole")
    rlrun.train(config, {"train.steps": 402}, "parts")
    assert rlrun.resume("parts", {"train.steps": 702}).exact_resume
    assert weights_of("parts") == weights_of("whole") and episodes_of("parts") == episodes_of("whole")


def test_the_info_of_an_episodes_last_answer_is_logged_and_evaluated():
    rlrun.train(live_config("miner", log__info=["gold"], train__steps=100, eval__episodes=10), out="run")
    with Path("run/episodes.csv").open() as file:
        assert {(float(row["success"]), float(row["gold"])) for row in csv.DictReader(file)} == {(0, 3), (1, 4)}
    result = rlrun.evaluate("run")
    assert 0 < result.success_rate < 1 and result.info == pytest.approx({"gold": 3 + result.success_rate})


def test_an_info_is_refused_only_where_log_info_needs_a_number_from_it():
    for game in ("wordy_miner", "miner_with_text"):
        assert rlrun.train(live_config(game, train__steps=10), out=game).episodes == 5
    with pytest.raises(RunError, match=r"lane 0, step 2 of episode 0: info\['gold'\] is 'much', and log.info needs"):
        rlrun.train(live_config("wordy_miner", log__info=["gold"]), out="run")


def test_a_discrete_environment_with_action_ids_gives_its_info():
    env = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    rlrun.train(small_config(env, network__action_ids=True, log__info=["prob"], train__steps=100), out="run")
    with Path("run/episodes.csv").open() as file:
        assert {float(row["prob"]) for row in csv.DictReader(file)} == {1}
    assert rlrun.evaluate("run").info == {"prob": 1}


def test_a_run_without_a_saved_replay_goes_on():
    rlrun.train(live_config("shop", checkpoint__replay=False, train__steps=300), out="run")
    with pytest.warns(RuntimeWarning, match="holds no replay"):
        assert rlrun.resume("run", {"train.steps": 600}).updates > 50


def test_a_game_that_ignores_its_seed_is_found_out():
    assert rlrun.check(live_config("unseeded")).follows_seed is False
    assert not rlrun.train(live_config("unseeded", train__steps=200)).exact_resume


def test_lanes_are_all_asked_before_any_is_waited_for():
    config = live_config("shop", "meet", 5, env__num_envs=2, train__steps=20, eval__episodes=0)
    assert rlrun.train(config).steps == 20


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("half", r'did not finish its line within env.worker_timeout(?s:.*)the game wrote: \{"State":\[0.5'),
        ("hang", "did not answer within env.worker_timeout, 5 s"),
        ("exit", "exited with status 3"),
        ('{"State":[1],"Actions":[1],"Reward":0,"Done":false}', "State has 1 values, and must have 2"),
        ('{"State":[1,2],"Actions":[],"Reward":0,"Done":false}', "Actions is missing or empty"),
        ('{"State":[1,2],"Actions":[1.8e19],"Reward":0,"Done":false}', "written as a float"),
        ('{"State":[1,NaN],"Actions":[1],"Reward":0,"Done":false}', "must be a finite number"),
        ('{"Done":true}', "Reward is missing"),
        ('{"Reward":0,"Truncated":true}', "State is missing"),
    ],
)
def test_a_fault_names_the_lane_the_line_and_stderr_after_a_checkpoint(fault, message):
    config = live_config("shop", fault, 150, env__worker_timeout=5, train__steps=200, eval__episodes=0)
    with pytest.raises(RunError, match=message) as raised:
        rlrun.train(config, out="run")
    assert all(part in str(raised.value) for part in ("lane 0", '{"SelectedAction":', "the dragon ate the save file"))
    assert "step 149 is saved" in raised.value.__notes__[0]
    rlrun.resume("run"), rlrun.train(config, out="whole")
    assert weights_of("run") == weights_of("whole")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_no_process_outlives_the_run(ending):
    config = live_config("shop", "child", env__num_envs=2, train__steps=10**8)
    process = start_cli("train", save_config(config), "--out", "run")
    wait_until(lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size)
    started = psutil.Process(process.pid).children(recursive=True)
    assert sum("time.sleep(600)" in " ".join(one.cmdline()) for one in started) == 3
    getattr(process, ending)()
    process.communicate()
    wait_until(lambda: all(map(has_ended, started)), 60)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env__command": "python game.py"}, "env.command"),
        ({"env__command": ["touch made; python game.py"]}, "no shell runs it"),
        ({"env__workers": 1}, "env.workers: cannot apply with env.command"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ConfigError, match=message):
        rlrun.train(live_config("shop", **settings))
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_check_eval_collect_and_sweep():
    checked = rlrun.check(live_config("shop"))
    assert checked.follows_seed and checked.copies_agree and not checked.problems and checked.reward_range == [0, 15]
    assert checked.spaces["actions"] == "a list of ids at each step"
    run = rlrun.sweep(live_config("shop"), seeds=1, out="sweep").groups[0].runs[0]
    alone, together = (rlrun.evaluate(run, {"eval.num_envs": lanes}, episodes=7).returns for lanes in (1, 3))
    assert alone == together
    collected, policy = rlrun.collect(run, out="Data", episodes=9), rlrun.load(run)
    lines = [json.loads(line) for file in Path("Data").iterdir() for line in file.read_text("utf-8-sig").splitlines()]
    steps = [line for line in lines if "SelectedAction" in line]
    assert len(lines) > len(steps) == collected.steps and not rlrun.inspect("Data").problems
    for line in steps:
        assert (
            line["SelectedAction"] == policy.act(line["State"], actions=line["Actions"]) == HIGH + int(line["Reward"])
        )


def test_a_shaping_function_gets_the_id():
    shaping = [{"type": "function", "function": "tests.live.test_protocol:low_bits"}]
    rlrun.train(live_config("shop", shaping=shaping, train__steps=200), out="run")
    assert all(one["shaped_return"] == -one["return"] for one in episodes_of("run"))


def low_bits(obs, action, reward, next_obs, terminated):
    return -(action - HIGH)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_a_bit_that_first_varies_late_is_learned(backend):
    rlrun.train(live_config("late", backend=backend, train__steps=2500, algorithm__lr=1e-2), out="run")
    assert rlrun.load("run", last=True).q_values([1], actions=[0, 1, 2**40]) == pytest.approx([0, 1, 2], abs=0.1)


@pytest.mark.slow
def test_onnx_gives_the_policys_values():
    rlrun.train(live_config("shop", train__steps=300), out="run"), rlrun.export("run", out="policy.onnx")
    state, ids = [0.3, 40], [HIGH, HIGH + 9, 15]
    given = {"state": np.array([state], np.float32), "actions": np.array([ids], np.uint64)}
    (values,) = onnxruntime.InferenceSession("policy.onnx").run(None, given)[0]
    assert values == pytest.approx(rlrun.load("run").q_values(state, actions=ids), rel=1e-4)


def test_lists_that_nothing_names_are_dropped():
    lists, rows = IdLists(), np.zeros((2, 2), np.int64)
    lists.keep(rows)
    for number in range(10_000):
        lists.write(np.array([number, 7], np.uint64).tobytes(), rows[min(number, 1)])
    assert [lists.ids(row).tolist() for row in rows] == [[0, 7], [9999, 7]] and len(lists._lists) < 5000


@pytest.mark.slow
@pytest.mark.parametrize("target", ["own_turns", "negamax"])
def test_self_play_finds_the_winning_moves(target):
    config = live_config("sticks", self_play__target=target, train__steps=3000, algorithm__train_freq=2)
    rlrun.train(config, {"algorithm.lr.steps": 3000}, "run")
    policy = rlrun.load("run", last=True)
    moves = [policy.act(np.arange(1, 8) == left, actions=[10, 20]) for left in (2, 4, 5, 7)]
    assert moves == [20, 10, 20, 10]
    assert rlrun.match("run", "tests.live.game:take_one", games=10).by_seat[0].score == 1
    with pytest.raises(ConfigError, match="cannot search a live game"):
        rlrun.match("run", "mcts:5")
    with pytest.raises(UserError, match="cannot show a live game"):
        rlrun.play("run")


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"env__num_envs": 2}, GRU])
def test_a_game_that_names_a_player_is_turn_based_and_resumes_exactly(settings):
    config = live_config("sticks", train__steps=1400, **settings)
    assert rlrun.check(config).spaces["players"] == "0, 1"
    rlrun.train(config, out="whole"), rlrun.train(config, {"train.steps": 1102}, "parts")
    assert rlrun.resume("parts", {"train.steps": 1400}).exact_resume and weights_of("parts") == weights_of("whole")
    assert "api: turn-based" in Path("whole/config.yaml").read_text()


def test_the_game_may_move_before_a_resume():
    rlrun.train(live_config("shop", train__steps=200), out="run")
    assert rlrun.resume("run", {"train.steps": 300, "env.command": command("shop", "none")}).exact_resume
