"""Environments that train as they are, or whose error gives a remedy that works."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import rlrun
from rlrun import ConfigError, RlrunError
from tests.agents import advance, agent_of
from tests.envs.quiz import quiz
from tests.support import small_config
from tests.turns.games import game_config, spiel


def test_a_tuple_of_discretes_trains_and_the_policy_gives_a_tuple():
    assert rlrun.train(quiz("TwoButtons"), out="run").last_return == 10
    assert rlrun.load("run", last=True).act([0, 0, 1, 0]) == (1, 1)


def test_one_agent_with_two_tuple_spaces_is_told_to_flatten_its_observation():
    with pytest.raises(ConfigError, match=r"for one agent, add gymnasium.wrappers:FlattenObservation"):
        agent_of(quiz("TwoLamps"))
    assert rlrun.train(quiz("TwoLamps", "gymnasium.wrappers:FlattenObservation")).last_return == 10


@pytest.mark.parametrize(
    ("space", "kind", "limit"),
    [
        ("action_space", "one", "1,048,576"),
        ("action_space", "two", "1,048,576"),
        ("action_space", "switches", "1,048,576"),
        ("observation_space", "one", "4,194,304"),
        ("observation_space", "two", "4,194,304"),
    ],
)
def test_a_vast_space_is_refused_with_the_limit(space, kind, limit):
    with pytest.raises(ConfigError, match=f"env.factory: .*,000,000,00. choices.* the limit is {limit}"):
        agent_of(quiz("Vast", kwargs={"space": space, "kind": kind}))


class Joins(nn.Module):
    def __init__(self, space, is_mended):
        super().__init__()
        self.is_mended = is_mended

    def forward(self, obs):
        card = functional.one_hot(obs["card"].long(), 4) if self.is_mended else obs["card"]
        return torch.cat([card.flatten(1), obs["purse"]], dim=1)


class Convolves(nn.Module):
    def __init__(self, space, is_mended):
        super().__init__()
        self.is_mended, self.layer = is_mended, nn.Conv2d(3, 4, 4, 2)

    def forward(self, obs):
        return self.layer(obs.permute(0, 3, 1, 2) / 255 if self.is_mended else obs).flatten(1)


@pytest.mark.parametrize(
    ("name", "torso", "message"),
    [
        ("CardAndPurse", "Joins", r"\['card'\] is a Discrete, which comes as \[batch\] and not one-hot"),
        ("ChannelsLast", "Convolves", r"comes as \[batch, 8, 8, 3\], and its axes are not transposed"),
    ],
)
def test_a_torso_that_expects_other_inputs_is_told_what_it_gets(name, torso, message):
    def config(is_mended):
        return quiz(name, network__torso={"type": f"{__name__}:{torso}", "kwargs": {"is_mended": is_mended}})

    with pytest.raises(RlrunError, match=message):
        agent_of(config(False))
    assert rlrun.train(config(True)).last_return == 10


@pytest.mark.parametrize("name", ["goofspiel", "python_tic_tac_toe", "misere(game=python_tic_tac_toe())"])
def test_open_spiels_simultaneous_and_python_games_play(name):
    assert advance(agent_of(game_config(spiel(name))), 60).counters.episodes


def test_open_spiels_games_for_one_player_train_as_gymnasium_environments():
    with pytest.raises(ConfigError, match=r"has one player.*set `api: gymnasium`"):
        agent_of(game_config(spiel("blackjack")))
    result = rlrun.train(small_config({"id": "open_spiel:blackjack"}, train__steps=200))
    assert result.episodes > 50 and result.exact_resume


@pytest.mark.parametrize(
    ("name", "message"), [("crossword", "gives no observation as numbers"), ("chat_game", "cannot play it")]
)
def test_open_spiels_games_that_cannot_train_say_why(name, message):
    with pytest.raises(ConfigError, match=message):
        agent_of(game_config(spiel(name)))


def test_a_game_from_a_file_asks_for_the_file():
    with pytest.raises(ConfigError, match=r"give its parameters in env.kwargs, which are filename"):
        agent_of(game_config(spiel("nfg_game")))
    Path("pennies.nfg").write_text('NFG 1 R "Pennies"\n{ "a" "b" } { 2 2 }\n\n1 -1 -1 1 -1 1 1 -1\n')
    assert advance(agent_of(game_config(spiel("nfg_game", filename="pennies.nfg"))), 10).counters.episodes == 5


@pytest.mark.parametrize(
    ("env", "module", "package"),
    [
        ({"id": "classic/chess-v6"}, "chess", "chess"),
        ({"id": "pettingzoo.classic.chess_v6"}, "chess", "chess"),
        ({"factory": "pettingzoo.classic.leduc_holdem_v4:env"}, "rlcard", "rlcard"),
        ({"id": "classic/texas_holdem-v4"}, "rlcard", "rlcard"),
        ({"id": "classic/hanabi-v5"}, "shimmy.openspiel_compatibility", "shimmy"),
    ],
)
def test_a_pettingzoo_game_names_the_package_that_it_lacks(env, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=f"pip install {package}$"):
        agent_of(game_config(env | {"api": "turn-based"}))
