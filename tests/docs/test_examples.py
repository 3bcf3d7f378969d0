from pathlib import Path

import pytest

import rlrun
from examples.ledger import csharp
from tests.policy.test_csharp import PROJECT, needs_dotnet
from tests.support import episodes_of, run_cli

MINER = """using System.Collections.Generic; using Rlrun;
static class Game { static void Main() {
    var info = new Dictionary<string, double> { ["gold"] = 2.5, ["is_success"] = 1 };
    Live.Serve(
        seed => new Answer { State = new[] { 0f }, Actions = new[] { 7UL } },
        id => new Answer { Done = true, Info = info });
} }"""


@pytest.mark.slow
@needs_dotnet
def test_a_game_in_csharp_reports_its_info():
    run_cli("init", "--game", "csharp")
    Path("Game.cs").write_text(MINER)
    Path("Game.csproj").write_text(PROJECT)
    config = {"env": {"command": csharp.build(Path())}, "log": {"info": ["gold"]}, "train": {"steps": 3}}
    run = rlrun.train(config).run
    assert [(row["gold"], row["success"]) for row in episodes_of(run)] == [(2.5, 1)] * 3
