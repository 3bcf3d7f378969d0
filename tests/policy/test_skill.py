"""Probabilities and skill: the formula, loaded policies, the commands, and what exports add to test_sources.py."""

import json
import runpy
from collections import Counter
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
import onnxruntime
import pytest
import torch

import rlrun
from examples.ledger import csharp
from examples.ledger import game as ledger
from rlrun import UserError
from rlrun.actions.sets import action_set
from rlrun.envs.games.game import Turn
from rlrun.evaluation.games.players import PolicyPlayer
from rlrun.evaluation.games.table import Played, Position
from rlrun.policy.skill import branch_numbers, index_at, probabilities_of
from tests.agents import agent_of
from tests.gpu.marks import slow_but
from tests.live.support import live_config
from tests.offline.logs import offline_config
from tests.policy.cases import GRU, MLPS, SPACES, mix, policy_for, saved
from tests.policy.questions import calls_of
from tests.policy.test_sources import numbers_in
from tests.policy.toolchains import PROJECT, needs
from tests.support import CARTPOLE, run_cli, small_config
from tests.turns.games import game_config, spiel

SKILLS = np.linspace(0, 1, 101)
OBS = np.float32([0.1, 0.2, -0.1, 0.3])
BRIEF = {"train.steps": 200, "eval.episodes": 0}


def test_a_greedy_policys_probabilities_by_hand():
    # The mean gap is 1/2, so a lapse's temperature is 0.5 * sqrt(2 / 2) / 0.25 = 2. The own share is 1/8.
    worse = 7 / 8 / (1 + np.exp(1 / 2))
    assert probabilities_of(np.array([3.0, 4.0]), 0, unit=2, skill=0.25) == pytest.approx([worse, 1 - worse])


def test_a_mixed_policys_probabilities_by_hand():
    # Its own temperature of 1 comes on top of the lapse's 2.
    own, lapse = 1 / (1 + np.e), 1 / (1 + np.exp(1 / 3))
    assert probabilities_of(np.array([3.0, 4.0]), 1, unit=2, skill=1)[0] == pytest.approx(own)
    assert probabilities_of(np.array([3.0, 4.0]), 1, unit=2, skill=0.25)[0] == pytest.approx(own / 8 + lapse * 7 / 8)


@pytest.mark.parametrize("temperature", [0, 0.01, 5])
def test_skill_goes_smoothly_from_uniform_play_to_the_policy_in_any_unit(temperature):
    values = np.array([0.9, 1, -1, 0.2, 1])
    each = np.array([probabilities_of(values, temperature, 1.5, skill) for skill in SKILLS])
    assert each[0] == pytest.approx(0.2) and each.sum(axis=1) == pytest.approx(1)
    assert (np.diff(each @ values) > 0).all() and np.abs(np.diff(each, axis=0)).max() < 0.02
    assert (np.diff(each[1:-1, [2, 3, 0, 1]], axis=1) > 0).all()
    for factor in (1e-6, 1e6):
        moved = [probabilities_of((values + 70) * factor, temperature * factor, 1.5 * factor, one) for one in SKILLS]
        assert np.array(moved) == pytest.approx(each)


def test_of_two_moves_a_small_gap_is_confused_sooner_than_a_large_one():
    mistakes = [probabilities_of(np.array([0, -gap]), 0, 1, 0.75)[1] for gap in (0.01, 0.1, 1, 10)]
    assert all(more > fewer for more, fewer in pairwise(mistakes)) and mistakes[0] > 100 * mistakes[-1]


def test_a_random_number_never_picks_an_impossible_action():
    probabilities = np.array([0, 0.25, 0, 0.75, 0])
    assert [index_at(probabilities, number) for number in (0, 0.2499, 0.25, 0.99, 1)] == [1, 1, 3, 3, 3]


def test_one_number_draws_each_branch_by_itself():
    numbers = branch_numbers(0.5)
    assert [next(numbers), next(numbers)] == [0.5, (2**29 + 1) * 48271 % (2**31 - 1) / (2**31 - 1)]
    firsts = np.random.default_rng(0).random(8000, np.float32).tolist()
    cells = Counter(tuple(int(4 * next(one)) for _ in range(30))[::14] for one in map(branch_numbers, firsts))
    assert len(cells) == 64 and min(cells.values()) > 85 and max(cells.values()) < 165


def test_a_greedy_policy_has_ones_and_zeros_and_a_mixed_one_draws_from_the_softmax():
    greedy = policy_for(CARTPOLE, {"hidden": [8]})
    values = greedy.q_values(OBS)
    assert greedy.probabilities(OBS).tolist() == np.eye(2)[greedy.act(OBS)].tolist()
    mix(np.ptp(values) / np.log(3))
    policy = rlrun.load("weights.safetensors", seed=1)
    assert policy.probabilities(OBS)[values.argsort()] == pytest.approx([0.25, 0.75])
    assert policy.probabilities(OBS, [False, True]).tolist() == [0, 1]
    actions = [policy.act(OBS) for _ in range(400)]
    assert actions.count(values.argmin()) == pytest.approx(100, abs=30)
    assert rlrun.load("weights.safetensors", seed=1).act_batch([OBS] * 400).tolist() == actions
    for seed in (2, None):
        assert rlrun.load("weights.safetensors", seed=seed).act_batch([OBS] * 400).tolist() != actions


def test_branches_have_the_probabilities_that_training_has():
    policy_for(*MLPS["branches"])
    mix(0.8)
    policy = rlrun.load("weights.safetensors")
    trained = action_set(policy.network.task).log_policy(torch.tensor(policy.q_values(7)[None]), None, 0.8)
    assert policy.probabilities(7) == pytest.approx(trained[0].exp().numpy(), abs=1e-6)


def test_probabilities_remember_nothing_and_bad_numbers_are_named():
    policy = policy_for(CARTPOLE, GRU)
    policy.skill = 0.5
    first = policy.probabilities(OBS)
    with pytest.raises(ValueError, match="`random` must be from 0 to 1"):
        policy.act(OBS, random=2)
    assert (policy.probabilities(OBS) == first).all()
    policy.act(OBS)
    assert (policy.probabilities(OBS) != first).all()
    for wrong in (-0.1, 2, float("nan"), "hard"):
        with pytest.raises(UserError, match="skill must be from 0"):
            rlrun.load("weights.safetensors", skill=wrong)


def test_a_policy_of_ids_is_mixed_behind_indices_too():
    rlrun.train(small_config(network__action_ids=True), BRIEF, out="run")
    mix(0.5, "run/last.safetensors")
    policy = rlrun.load("run", last=True, skill=0.9)
    assert policy.probabilities(OBS) == pytest.approx(policy.probabilities(OBS, actions=[0, 1]), abs=1e-5)
    assert set(policy.act_batch([OBS] * 50, actions=[[0, 1]] * 50).tolist()) == {0, 1}
    assert len(set(rlrun.evaluate("run", last=True, episodes=5).returns)) > 1


@pytest.mark.parametrize("name", slow_but(["memory", "team branches", "separate memory", "box"], "memory"))
def test_a_weakened_evaluation_repeats_in_any_number_of_lanes(name):
    env, network = (MLPS | SPACES)[name]
    rlrun.train(small_config(env, network=network), BRIEF, out="run")

    def returns(skill, lanes):
        return rlrun.evaluate("run", {"eval.num_envs": lanes}, episodes=7, skill=skill).returns

    assert returns(0.3, 1) == pytest.approx(returns(0.3, 3))
    assert name not in ("memory", "box") or returns(0.3, 1) != returns(1, 1)


def test_eval_at_no_skill_is_random_play():
    rlrun.train(small_config({"id": "FrozenLake-v1"}), BRIEF, out="run")
    weak = json.loads(run_cli("eval", "run", "--skill", "0", "--episodes", "300", "--json").stdout)
    random = rlrun.evaluate("run", {"eval.epsilon": 1}, episodes=300)
    assert weak["mean_length"] == pytest.approx(random.mean_length, rel=0.15) and "exact_return" not in weak
    with pytest.raises(UserError, match="--skill cannot apply"):
        rlrun.evaluate("run", data="Data", skill=0.5)


@pytest.fixture(scope="module")
def tictactoe(tmp_path_factory):
    config = {"env": spiel("tic_tac_toe"), "train": {"steps": 20_000}, "eval": {"episodes": 0}}
    return rlrun.train(config, out=tmp_path_factory.mktemp("skill") / "run").run


def test_a_higher_skill_wins_and_a_match_repeats_from_its_seed(tictactoe):
    flags = ("--skill", "0.25", "--skill-b", "0.75", "--games", "200", "--seed", "3", "--json")
    result = json.loads(run_cli("match", tictactoe, tictactoe, *flags).stdout)
    assert result["ci"][1] < 0.5 and result["opening"] == 0
    again = rlrun.match(tictactoe, tictactoe, skill=0.25, skill_b=0.75, games=200, seed=3)
    assert (again.wins, again.draws) == (result["wins"], result["draws"])
    low, middle, high = (rlrun.evaluate(tictactoe, episodes=200, skill=one).mean_return for one in (0, 0.5, 1))
    assert -0.2 < low < 0.2 < middle < high
    for other in ("random", "self"):
        with pytest.raises(UserError, match=f"--skill-b weakens a run or a weights file, and {other} is neither"):
            rlrun.match(tictactoe, other, skill_b=0.5)


def test_play_shows_the_probabilities_of_a_bot_that_draws(tictactoe):
    def listed(skill):
        shown, answers = [], iter("vq")
        rlrun.play(tictactoe, skill=skill, ask=lambda _: next(answers), show=shown.append)
        return shown[-1]

    assert listed(0).count(" 11.1% ") == 9 and "%" not in listed(1)


def test_a_mixed_player_draws_from_the_dice_unless_it_plays_its_likeliest_move():
    network = agent_of(game_config(spiel("tic_tac_toe"))).learner.network
    legal = np.arange(9) > 2

    def moves(player):
        turn = Turn(1, np.zeros(27), legal)
        return [player.choose(Position(None, turn, legal, Played(np.zeros(2)), Random(seed))) for seed in range(60)]

    greedy = moves(PolicyPlayer(network))
    network.temperature.fill_(100)
    assert moves(PolicyPlayer(network, plays_likeliest=True)) == greedy
    assert moves(player := PolicyPlayer(network)) == moves(player) and set(moves(player)) == set(range(3, 9))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lanes"), [("sticks", 1), ("shop", 2)])
def test_a_live_game_is_played_at_any_skill(name, lanes):
    rlrun.train(live_config(name, network=GRU), BRIEF, out="run")

    def played(skill):
        result = rlrun.evaluate("run", {"eval.num_envs": lanes}, episodes=20, skill=skill)
        return result.returns, result.mean_length

    assert played(0.1) == played(0.1) != played(1)


def test_the_export_of_a_mixed_policy_says_that_choose_is_exploitable():
    policy_for(CARTPOLE, {"hidden": [4]})
    assert not any("exploit" in line for line in rlrun.export("weights.safetensors", out="bot.py").signature)
    mix(1)
    assert rlrun.export("weights.safetensors", out="bot.py").signature[-1].startswith("mixed: ")
    assert "call sample" in Path("bot.py").read_text().partition("import operator")[0]
    bot = runpy.run_path("bot.py")
    assert bot["probabilities"](OBS) == pytest.approx(rlrun.load("weights.safetensors").probabilities(OBS), abs=1e-5)
    with pytest.raises(ValueError, match="the skill must be from 0 to 1, and is nan"):
        bot["sample"](OBS, None, np.nan, 0.5)


def weights_of(name):
    if name == "ids":
        ledger.export("Data", 10, 0)
        saved(agent_of(offline_config(network__hidden=[8], network__dueling=True)).learner.network)
    else:
        policy_for(*(MLPS | SPACES)[name])
    if name not in ("game", "box"):
        mix(0.7)
    return rlrun.load("weights.safetensors")


def onnx_inputs(question, session, task):
    """Serves policies whose observation is a vector or one set beside a vector, at an episode's first step."""
    first, *others = question.arguments
    given = {"skill": question.draw[0], "random": question.draw[1], "last_action": -1, "memory": np.zeros(6)}
    if task.id_bits:
        given |= {"state": first, "actions": list(map(int, others[0]))}
    elif picked := task.observation.picked:
        given |= {"obs.people": np.reshape(others[0], (-1, *picked.shape[1:]))}
    given["agent"] = others[0] if len(task.members) > 1 else 0
    kinds = {"float": "f", "int64": np.int64, "uint64": np.uint64, "bool": bool, "uint8": np.uint8}
    inputs = {}
    for one in session.get_inputs():
        if one.name == "mask":
            width = len(question.scores) if task.values_rows else one.shape[1]
            mask = question.mask or [1] * width
            given["mask"] = np.pad(mask, (0, width - len(mask)))
        value = given[one.name] if one.name in given else np.reshape(first, one.shape[1:])
        inputs[one.name] = np.array([value] * 2, kinds[one.type[len("tensor(") : -1]])
    return inputs


ONNX_NAMES = ["game", "team branches", "separate", "box", "masked parts", "uneven team", "picked box", "ids"]


@pytest.mark.parametrize("name", slow_but(ONNX_NAMES, "game"))
def test_an_onnx_model_draws_as_the_loaded_policy_does(name):
    policy = weights_of(name)
    task = policy.network.task
    rlrun.export("weights.safetensors", out="policy.onnx", sample=True)
    session = onnxruntime.InferenceSession("policy.onnx")
    questions = [one for one in calls_of(policy, 300).questions if one.draw and one.action is not None]
    questions = [one for one in questions if not one.is_close and (one.is_first or not policy.network.history_keys)]
    assert len(questions) > 10
    for question in questions:
        outputs = session.run(None, onnx_inputs(question, session, task))
        found = {one.name: values[1] for one, values in zip(session.get_outputs(), outputs, strict=True)}
        probabilities = np.pad(question.scores, (0, len(found["probabilities"]) - len(question.scores)))
        assert found["probabilities"] == pytest.approx(probabilities, abs=1e-3)
        action = np.hstack([np.ravel(found[key]) for key in found if key.startswith(("action", "choice"))])
        if task.id_bits:
            assert question.arguments[1][action[0]] == question.action
        else:
            starts = task.members[0].action.starts if "choice" in found else 0
            assert action + starts == pytest.approx(numbers_in(question.action))


@pytest.mark.slow
@needs("dotnet")
def test_the_csharp_forms_that_make_their_own_arrays():
    policy_for(*MLPS["bare memory"])
    policy = rlrun.load("weights.safetensors", skill=0.5)
    rlrun.export("weights.safetensors", out="Bot.cs")
    Path("Main.cs").write_text("""static class Game { static void Main() { float[] memory = null, copy = null;
        System.Console.Write($"[[{string.Join(",", Bot.Probabilities(7, ref copy, skill: 0.5))}]");
        for (int i = 0; i < 10; i++) System.Console.Write("," + Bot.Sample(7, ref memory, null, 0.5, i / 10.0));
        System.Console.Write("]"); } }""")
    Path("Game.csproj").write_text(PROJECT)
    probabilities, *actions = json.loads(csharp.output_of(csharp.build(Path())))
    assert probabilities == pytest.approx(policy.probabilities(7), abs=1e-4)
    assert actions == [policy.act(7, random=tenths / 10) for tenths in range(10)]
