"""`rlrun.CompiledEnv`: its lanes against single copies, its loop against Python's, and its errors."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlrun
from examples.cart_pole import CartPole
from examples.snake import CELLS, LENGTH, Snake
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings
from rlrun.envs.probes.encoding import settle_encoding
from rlrun.envs.registry import open_task
from rlrun.envs.single.compiled import CompiledVectorEnv
from rlrun.envs.single.sync import SyncVectorEnv
from rlrun.envs.vector_env import VectorEnvSetup
from rlrun.records import Notice, Rollout
from tests.envs import compiled
from tests.support import DEFAULT_AGENT, metrics_of, pqn_config, run_cli, save_config, slow, small_config, weights_of


def env_of(name, **settings):
    return {"factory": f"tests.envs.compiled:{name}", "max_episode_steps": 7, **settings}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [compiled.Corridor, slow(compiled.Dials), slow(Snake)])
def test_it_is_a_gymnasium_environment(kind):
    check_env(kind(), skip_render_check=True)
    env = kind()
    assert env.reset(seed=0)[0] in env.observation_space and env.state.shape == (env.state_size,)


def test_uniform_by_hand():
    """SplitMix64's second output from the state 0 is 0x6E789E6AA1B965F4."""
    rng = np.zeros(2, np.uint64)
    assert rlrun.uniform(rng) == (0x6E789E6AA1B965F4 >> 11) / 2**53
    draws = [rlrun.uniform(rng) for _ in range(4000)]
    assert np.histogram(draws, 4, (0, 1))[0] == pytest.approx([1000] * 4, abs=100)


def test_the_cart_and_pole_move_as_gymnasiums():
    ours, theirs = CartPole(), gym.make("CartPole-v1").unwrapped
    for seed in range(5):
        ours.reset(seed=seed)
        theirs.reset(seed=0)
        theirs.state, terminated = ours.state.copy(), False
        while not terminated:
            action = int(ours.np_random.integers(2))
            obs, reward, terminated, *_ = ours.step(action)
            expected = theirs.step(action)
            assert obs == pytest.approx(expected[0], abs=1e-6) and (reward, terminated) == expected[1:3]


@pytest.mark.slow
def test_the_snake_grows_by_each_apple():
    env, apples = Snake(), 0
    obs, terminated = env.reset(seed=1)[0], False
    while not terminated:
        ahead, right = obs[-4:-2]
        obs, reward, terminated, *_ = env.step(1 if ahead > 0 else 2 if right > 0 else 0)
        apples += reward
        assert np.count_nonzero(env.state[:CELLS]) == env.state[LENGTH] == apples + 1
    assert apples >= 3 and env.render().shape == (240, 240, 3)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("Corridor", {}),
        ("Maze", {}),
        ("Maze", {"env__limit_is_truncation": True}),
        slow("Dials", {}),
        slow("Dials", {"network__branching": True}),
        slow("Screen", {}),
        slow("FloatScreen", {}),
    ],
)
def test_compiled_lanes_play_the_episodes_of_single_copies(name, overrides):
    config, rollouts = resolve(Settings(small_config(env_of(name, num_envs=3), **overrides))), []
    with ExitStack() as closers:
        _, task = settle_encoding(config, open_task(config.env, 0, closers, print))
        spec = task.spec
        for kind in (CompiledVectorEnv, SyncVectorEnv):
            widths = (spec.action.count if spec.masked else None, 0, len(spec.action.branches))
            rollout = Rollout.empty(60, 3, 1, spec.observation.width, spec.observation.dtype, *widths)
            envs, random = kind(task, VectorEnvSetup(rollout, 5, "train")), np.random.default_rng(0)
            envs.restart({0: 0, 1: 4, 2: 0})
            for t in range(60):
                rollout.action[t] = random.integers(spec.masked, spec.action.branch_sizes, rollout.action[t].shape)
                envs.step(t)
            rollouts.append(rollout)
    for field, ours, theirs in zip(Rollout._fields, *rollouts, strict=True):
        np.testing.assert_array_equal(ours, theirs, field)
    assert 0 < rollout.terminal.sum() < rollout.episode_end.sum()


TERMS = [
    {"type": "outcome", "success": 0.3, "failure": -0.7},
    {"type": "terminal", "reward": 0.1},
    {"type": "step", "reward": -0.03},
    {"type": "stall", "reward": -0.2},
    {"type": "scale", "factor": 0.7},
    {"type": "clip", "low": -0.1, "high": 0.9},
]
BY_EPISODES = {"algorithm__epsilon": {"start": 1, "end": 0.1, "steps": None, "episodes": 90}, "train__episodes": 150}
LOOPS = {
    "plain": small_config(env_of("Corridor", num_envs=3)),
    "defaults": small_config(env_of("Corridor", num_envs=8), **DEFAULT_AGENT, algorithm__epsilon_wait=500),
    "shaped": small_config(env_of("Maze"), shaping=TERMS, algorithm__train_freq=7, **BY_EPISODES),
    "pqn": pqn_config(env_of("Maze")),
    "rainbow": small_config(
        env_of("Maze", num_envs=2),
        network={"noisy": True, "frame_stack": 2, "last_action": True},
        algorithm__n_step=3,
        replay__prioritized=True,
    ),
    "memory": small_config(env_of("Corridor", num_envs=2), network={"memory": "gru", "memory_size": 4}),
    "table": small_config({"id": "Taxi-v4", "stepping": "table", "num_envs": 5}),
    "many episodes": small_config(env_of("Maze", num_envs=900), train__steps=90_000, algorithm__train_freq=900)
    | {"replay": {}, "log": {"every": 10**6}, "eval": {"every": 0}},
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", [name if name in ("plain", "shaped") else slow(name) for name in LOOPS])
def test_the_compiled_loop_gives_the_bits_of_the_loop_in_python(case, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr("rlrun.training.sources.env.EnvSource.collect")
        patched.delattr("rlrun.training.sources.source.Source.collect")
        result = rlrun.train(LOOPS[case], out="compiled")
    monkeypatch.setattr("rlrun.training.trainer.compiled_loop", lambda agent: None)
    assert rlrun.train(LOOPS[case], out="python").updates == result.updates > 50
    assert weights_of("compiled") == weights_of("python")
    assert Path("compiled/episodes.csv").read_text() == Path("python/episodes.csv").read_text()
    rows = [[row | {"seconds": 0} for row in metrics_of(run)] for run in ("compiled", "python")]
    assert rows[0] == rows[1]
    assert all(result.timing[phase] > 0 for phase in ("env", "act", "store", "learn"))


def test_no_python_runs_between_hooks(monkeypatch):
    monkeypatch.setattr("rlrun.training.compiled_loop.LONGEST_SECONDS", 1e3)
    calls = []
    monkeypatch.setattr("rlrun.training.agent.Agent.wait_for_learner", lambda _: calls.append(1))
    config = small_config(env_of("Corridor"), train__steps=20_000, log__every=10_000, eval__episodes=0)
    assert rlrun.train(config).updates == 4975
    assert len(calls) < 200


def test_the_defaults_learn_the_corridors_values():
    config = {"env": env_of("Corridor", num_envs=8, max_episode_steps=30), "algorithm": {"gamma": 0.9, "n_step": 1}}
    assert rlrun.train(config, {"train.steps": 20_000}, "run").last_return == 1
    values = [rlrun.load("run").q_values([cell])[1] for cell in range(9)]
    assert values == pytest.approx([0.9 ** (8 - cell) for cell in range(9)], abs=0.05)


@pytest.mark.slow
def test_a_video_shows_the_episodes_that_are_scored():
    rlrun.train(small_config({"factory": "examples.cart_pole:CartPole"}, train__steps=50), out="run")
    scored = rlrun.evaluate("run", {"eval.num_envs": 3}, episodes=4).returns
    assert rlrun.evaluate("run", episodes=4, video="run.gif").returns == scored and Path("run.gif").exists()


def test_a_step_of_its_own_is_obeyed_and_named():
    events = []
    rlrun.train(small_config(env_of("Counted"), train__steps=300), out="run", listener=events.append)
    assert any("stepped from Python, for its own step()" in event.text for event in events if isinstance(event, Notice))
    assert ",2,2\n" in Path("run/episodes.csv").read_text()


def write_game(transition="return reward(state), True", observation="obs[0] = 0", reward="1.0", extra="pass"):
    Path("rules.py").write_text(f"PRIZE = {reward}\ndef reward(state):\n    return PRIZE\n")
    source = f"""\
        import numpy as np, rlrun, rules
        from gymnasium import spaces
        from rules import reward
        class Game(rlrun.CompiledEnv):
            observation_space, action_space, state_size = spaces.Discrete(2), spaces.Discrete(2), 1
            @staticmethod
            def initial(state, rng):
                pass
            @staticmethod
            def transition(state, action, rng):
                state[0] += 1
                {transition}
            @staticmethod
            def observation(state, obs):
                {observation}
            {extra}
        """
    Path("mygame.py").write_text(dedent(source))
    return small_config({"factory": "mygame:Game", "num_envs": 2}, train__steps=400, eval__episodes=1)


@pytest.mark.parametrize("transition", ["return reward(state), True", slow("return rules.reward(state), True")])
def test_an_edit_in_another_file_or_in_this_process_is_never_hidden(transition, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert rlrun.train(config := write_game(transition)).last_return == 1
    sys.modules["rules"].PRIZE = 2.0
    assert rlrun.train(config).last_return == 2
    del sys.modules["rules"], sys.modules["mygame"]
    assert rlrun.train(write_game(transition, reward="3.0")).last_return == 3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ({"transition": "return open('x'), True"}, r"mygame.py, line 12: Numba cannot compile transition.*open"),
        ({"transition": "return 1.0"}, r"mygame.py, line 12: Numba cannot compile transition"),
        ({"reward": "{'a': 1}"}, r"rules.py, line 3: Numba cannot compile transition.*PRIZE"),
        ({"observation": "import os"}, r"mygame.py, line 15: Numba cannot compile observation"),
        ({"transition": "return np.random.rand(), True"}, r"transition draws from a generator .* rlrun.uniform"),
        ({"extra": "state_size = 0"}, "needs a state_size from 1"),
        ({"extra": "def legal_actions(self, state, mask): pass"}, r"needs legal_actions\(state, mask\) as a @static"),
        ({"extra": "observation_space = spaces.Tuple([spaces.Discrete(2)])"}, "needs one Box"),
    ],
)
def test_code_that_cannot_be_compiled_is_named_by_its_line(code, message):
    with pytest.raises(rlrun.ConfigError, match=message):
        rlrun.train(write_game(**code))
    assert not Path("runs").exists()


LATE = "return 1.0, False"
FAULTS = {
    "index": (
        {"transition": "return state[int(state[0]) // 150], False"},
        "mygame.py, line 12: transition raised IndexE",
    ),
    "division": ({"transition": "return 1 / (150 - state[0]), False"}, "line 12: transition raised FloatingPointError"),
    "space": (
        {"transition": LATE, "observation": "obs[0] = state[0] // 75"},
        "its space holds the whole numbers 0 to 1",
    ),
    "reward": ({"transition": "return np.sqrt(149 - state[0]), False"}, "the reward holds nan"),
    "mask": (
        {"transition": LATE, "extra": "legal_actions = staticmethod(lambda state, mask: mask.fill(state[0] < 149))"},
        "has no legal action",
    ),
}


@pytest.mark.parametrize("fault", [name if name == "index" else slow(name) for name in FAULTS])
def test_a_fault_in_the_compiled_loop_is_named_and_the_steps_before_it_are_saved(fault):
    code, message = FAULTS[fault]
    config = save_config(write_game(**code))
    failed = run_cli("train", config, "--out", "run", status=1)
    assert message in failed.stderr and "step 298 is saved" in failed.stderr
    assert message in json.loads(run_cli("check", config, "--json", status=2).stdout)["problems"][0]


def test_a_single_copy_checks_its_bounds_too():
    write_game("return state[1], False")
    sys.path.insert(0, ".")
    env = __import__("mygame").Game()
    env.reset()
    with pytest.raises(IndexError, match="index 1 is out of bounds"):
        env.step(0)


def test_what_needs_python_is_refused():
    with pytest.raises(rlrun.ConfigError, match=r"log\.info: cannot apply: .* is compiled"):
        rlrun.train(small_config(env_of("Corridor"), log__info=["score"]))
