"""Every kind of source trains, resumes, is evaluated and is exported on a CUDA device, real or stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlrun
from tests.gpu.marks import slow_but
from tests.live.game import HIGH
from tests.live.support import live_config
from tests.networks.torsos import torso
from tests.offline.logs import offline_config, save_log, step
from tests.support import game, pqn_config, run_cli, small_config
from tests.turns.games import spiel

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error:.*runs eagerly", "ignore:the predicted start value", "ignore:all 3 agents"),
]

BRIEF = {"train.steps": 128, "algorithm.batch_size": 8, "eval.episodes": 2, "device": "cuda"}
DRAGON = {"factory": "examples.dragon:Dragon", "api": "mappo"}
TAXI = {"id": "Taxi-v4", "max_episode_steps": 7}
GRU = {"network__memory": "gru", "algorithm__sequence_length": 3, "algorithm__burn_in": 1}
LOGS = {"path": "Data", "validation": 0.3}
SOURCES = {
    "default agent": lambda: {"env": {"id": "CartPole-v1"}, "algorithm": {"learning_starts": 100, "train_freq": 4}},
    "overlap": lambda: small_config(network__standardize="auto", train__overlap=True),
    "workers": lambda: small_config(env__num_envs=2, env__workers=1, eval__num_envs=2),
    "table": lambda: small_config(TAXI | {"stepping": "table", "num_envs": 2}, network__noisy=True),
    "images": lambda: small_config(game("AnySpace", observation="mixed_frames"), network__frame_stack=2),
    "separate networks": lambda: small_config(DRAGON, network__share=False, network__mixer="vdn"),
    "qmix": lambda: small_config(DRAGON, network__mixer="qmix", network__standardize="auto"),
    "memory": lambda: small_config(TAXI, **GRU),
    "pqn": lambda: pqn_config(TAXI, network__frame_stack=2),
    "pqn with memory": lambda: pqn_config(DRAGON, network={"memory": "gru", "memory_size": 4, "mixer": "qmix"}),
    "negamax": lambda: small_config(spiel("tic_tac_toe"), self_play__target="negamax"),
    "own turns": lambda: small_config(spiel("tic_tac_toe"), self_play={"target": "own_turns", "past_opponents": 0.5}),
    "own torso": lambda: small_config(network__torso=torso("Anything")),
    "action ids": lambda: small_config(TAXI, network__action_ids=True),
    "live game": lambda: live_config("shop", algorithm__train_freq=4),
    "live game with memory": lambda: live_config("shop", algorithm__train_freq=4, **GRU),
    "logs beside a game": lambda: live_config("chain", data={"path": "Data", "pretrain_updates": 2}),
    "logs": lambda: offline_config(data=LOGS),
    "logs with memory": lambda: offline_config(data=LOGS, **GRU),
}


def save_chain_log():
    ids = [HIGH, HIGH + 1]
    walk = [step([0], ids, ids[1]), step([1], ids, ids[1]), step([2], ids, ids[1], 1, True)]
    save_log(*[walk, *([*walk[:cell], step([cell], ids, HIGH, 0, True)] for cell in range(3))] * 3)


def arrays_of(run):
    return rlrun.load(run, last=True, trust_code=True).network.arrays()


@pytest.mark.parametrize("source", slow_but(SOURCES, "default agent", "overlap", "live game", "logs"))
def test_a_source_trains_and_resumes_as_on_the_cpu(source, on_stand_in):
    """The stand-in has the CPU's arithmetic, so there a resumed run of graphs must equal an unbroken eager one."""
    save_chain_log()
    config = SOURCES[source]()
    is_offline = "env" not in config
    first, total = (6, 12) if is_offline else (128, 152)
    brief = BRIEF | {"algorithm.lr": 1e-3, "algorithm.epsilon": 0.5} if not is_offline else BRIEF
    rlrun.train(config, brief | {"train.steps": first}, "run")
    result = rlrun.resume("run", {"train.steps": total})
    reference = rlrun.train(config, brief | {"train.steps": total, "device": "cpu", "backend": "torch"}, "reference")
    assert (result.device, result.exact_resume, result.updates) == ("cuda", False, reference.updates)
    assert result.updates >= 12 and all(not np.isnan(array).any() for array in arrays_of("run").values())
    if on_stand_in:
        np.testing.assert_equal(arrays_of("run"), arrays_of("reference"))
        assert (result.last_return, result.validation) == (reference.last_return, reference.validation)
    if not is_offline:
        on_gpu, on_cpu = (rlrun.evaluate("run", {"device": device}, episodes=2) for device in ("cuda", "cpu"))
        assert on_gpu.episodes == 2 and (on_gpu.returns == on_cpu.returns or not on_stand_in)


@pytest.mark.slow
def test_a_run_is_collected_exported_and_started_from():
    rlrun.train(small_config(TAXI), BRIEF, "run")
    assert rlrun.collect("run", out="Data", episodes=3, epsilon=1).steps == 21
    assert rlrun.export("run", out="Taxi.cs").signature and Path("Taxi.cs").is_file()
    mixed = live_config(data={"path": "Data"}, algorithm__train_freq=4) | {"env": TAXI}
    assert rlrun.train(mixed, BRIEF).updates == 7
    rlrun.train(small_config(TAXI), BRIEF | {"train.init_from": "run", "train.steps": 1}, "again")
    np.testing.assert_equal(arrays_of("again"), rlrun.load("run").network.arrays())


def outcome_of(done):
    assert done.returncode == 0 and "runs eagerly" not in done.stderr, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


@pytest.mark.slow
def test_the_command_line_solves_the_lake(on_stand_in):
    module, until_solved = ("tests.gpu.stand_in", ["train.stop_at_return=1"]) if on_stand_in else ("rlrun", [])
    command = [sys.executable, "-m", module, "train", "frozenlake", "device=cuda", *until_solved, "--json"]
    summary, messages = outcome_of(subprocess.run(command, capture_output=True, text=True))
    assert (summary["device"], summary["best_return"]) == ("cuda", 1) and "torch learner on cuda" in messages


@pytest.mark.slow
def test_a_short_pong_run_takes_the_gpu():
    brief = ["algorithm.learning_starts=160", "train.steps=200", "eval.episodes=1", "eval.max_episode_steps=30"]
    brief += ["replay.capacity=2000", "algorithm.batch_size=4", "algorithm.train_freq=4", "env.num_envs=8"]
    summary, messages = outcome_of(run_cli("train", "pong", *brief, "--out", "run", "--json"))
    assert (summary["device"], summary["updates"]) == ("cuda", 10)
    assert messages.count("device: auto takes the GPU, because the observations are images") == 1
    with pytest.warns(RuntimeWarning, match="cannot be rebuilt"):
        assert rlrun.resume("run", {"train.steps": 224}).device == "cuda"
