import json
from pathlib import Path

import pytest

import rlrun
from examples.ledger import csharp, game
from examples.ledger.score import mean_return
from tests.policy.test_csharp import PROJECT, needs_dotnet
from tests.support import ROOT, run_cli, save_config

TURNS = """using System.Globalization; using Rlrun;
static class Game { static void Main(string[] arguments) {
    var culture = (CultureInfo)CultureInfo.InvariantCulture.Clone();
    culture.NumberFormat.NumberDecimalSeparator = ",";
    CultureInfo.CurrentCulture = culture;
    using (var log = new EpisodeLog($"Data/Today/episode_{System.Guid.NewGuid()}.jsonl")) {
        log.Add(new[] { 1e-7f }, new[] { ulong.MaxValue }, ulong.MaxValue, 0.5f, false);
        log.Truncate(new[] { 2f }, new[] { 1UL });
    }
    using (var log = new EpisodeLog($"Table/episode_{System.Guid.NewGuid()}.jsonl")) {
        log.Add(1, new[] { 1f }, new[] { 7UL }, 7, new[] { 1.5f, -2f }, false);
        log.Truncate(new[] { 2f }, new[] { 1UL }, player: 0);
    }
    if (arguments.Length > 0) Live.ServeAxes(
        seed => new Answer { State = new[] { 0f }, Axes = 2 },
        axes => new Answer { Reward = axes[0] + axes[1], Done = true });
    else Live.Serve(
        seed => new Answer {
            State = new[] { 0.5f }, Actions = new[] { ulong.MaxValue }, Player = 0, Suggested = ulong.MaxValue },
        id => {
            System.Console.Write("{ no answer");
            return new Answer { Rewards = new[] { id == ulong.MaxValue ? 0.25f : 0, -0.25f }, Done = true };
        });
} }"""


@pytest.mark.slow
@needs_dotnet
def test_the_whole_loop_in_the_real_game():
    program = csharp.build_ledger(Path("ledger"))
    csharp.output_of([*program, "Data", "300", "0"])
    game.export("Twin", 300, 0)
    assert all(file.read_bytes() == Path("Data", file.name).read_bytes() for file in Path("Twin").iterdir())
    config = {
        "env": {"command": [*program, "--serve"], "num_envs": 2},
        "data": {"path": "Data"},
        "train": {"steps": 4000},
    }
    assert json.loads(run_cli("train", save_config(config), "--out", "run", "--json").stdout)["exact_resume"]
    inside = csharp.mean_return("run", Path("ledger"), 200, 999)
    assert inside == pytest.approx(mean_return(rlrun.load("run"), 200, 999), abs=0.02) and inside > 3


@pytest.mark.slow
@needs_dotnet
def test_the_file_for_games_is_csharp_7_in_any_culture_and_serves_turns():
    assert json.loads(run_cli("init", "--game", "csharp", "--json").stdout) == {"created": "Rlrun.cs"}
    Path("Game.cs").write_text(TURNS), Path("Game.csproj").write_text(PROJECT)
    program = csharp.build(Path())
    checked = rlrun.check({"env": {"command": program}})
    assert not checked.problems and checked.random_return == 0.25 and checked.spaces["players"] == "0, 1"
    logged = rlrun.inspect("Data/Today")
    assert not logged.problems and logged.mean_return == 0.5 and logged.truncated == logged.episodes > 0
    table = rlrun.inspect("Table")
    assert (table.problems, table.players, table.mean_return) == ([], 2, 1.5)
    config = {"env": {"command": program}, "train": {"steps": 5}, "eval": {"opponent": "game", "episodes": 2}}
    assert rlrun.train(config).best_return == 0
    config = {"env": {"command": [*program, "axes"]}, "train": {"steps": 5}}
    assert rlrun.train(config, out="axes").best_return == sum(rlrun.load("axes").act([0]))


def test_init_writes_the_file_that_ledger_uses_and_replaces_nothing():
    run_cli("init", "--game", "csharp")
    assert Path("Rlrun.cs").read_bytes() == (ROOT / "examples/ledger/Rlrun.cs").read_bytes()
    assert "cannot create Rlrun.cs" in run_cli("init", "--game", "csharp", status=2).stderr
    assert "expected csharp" in run_cli("init", "--game", "cobol", status=2).stderr
