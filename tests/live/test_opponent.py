"""The game's own bot as the opponent."""

import json
import re
import subprocess

import pytest
import yaml

import rlrun
from rlrun import ConfigError, RunError
from tests.live.support import live_config
from tests.policy.toolchains import needs
from tests.support import ROOT, run_cli
from tests.turns.games import TICTACTOE, game_config

TAKE_ONE = "tests.live.game:take_one"


@pytest.mark.slow
def test_the_games_bot_plays_as_the_same_rule_in_python_does():
    config = live_config("sticks_with_a_bot", env__port=0, env__arenas=2, train__steps=300, eval__episodes=10)
    results = [rlrun.train(config, {"eval.opponent": name}, f"run-{name[0]}") for name in ("game", TAKE_ONE)]
    assert results[0].best_return == results[1].best_return
    assert rlrun.evaluate("run-g").returns == rlrun.evaluate("run-t").returns
    # Taking one stick at a time, the first player wins from 5 and 7, and loses from 4.
    found = json.loads(run_cli("match", "game", TAKE_ONE, "--run", "run-g", "--games", "40", "--json").stdout)
    assert found["score"] == 0.5 < found["by_seat"][0]["score"] < 1
    against_bot, against_rule = (rlrun.match("random", name, run="run-g", games=40) for name in ("game", TAKE_ONE))
    assert against_bot.by_seat == against_rule.by_seat


def test_a_game_without_a_bot_is_refused_before_training():
    for config in (live_config("sticks"), game_config(TICTACTOE)):
        with pytest.raises(ConfigError, match=r"eval.opponent: `game` needs a live game whose answers have Suggested"):
            rlrun.train(config, {"eval.opponent": "game"})


def test_an_illegal_suggestion_is_named():
    with pytest.raises(RunError, match=r"Suggested 30 is not in Actions(?s:.*)the game wrote"):
        rlrun.train(live_config("bot_that_cheats", eval__opponent="game", train__steps=10))


@pytest.mark.slow
@needs("node")
def test_the_docs_show_real_messages_and_a_config_that_beats_the_games_bot():
    section = (ROOT / "docs/live.md").read_text().split("## Turns")[1].split("\n## ")[0]
    requests, answers = zip(*re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.MULTILINE), strict=True)
    program = ["node", str(ROOT / "examples/sticks.mjs")]
    played = subprocess.run(program, input="\n".join(requests) + "\n", capture_output=True, text=True, check=True)
    assert tuple(played.stdout.split()) == answers and len(answers) == 4
    rlrun.train(yaml.safe_load(section.split("```")[1].removeprefix("yaml")), {"env.command": program}, "run")
    assert rlrun.match("run", "game").score > 0.65  # Perfect play wins two games of three, and others by luck.
