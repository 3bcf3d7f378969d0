"""The files of `rlrun init --game`, each in its own runtime. Unity's is built against a stand-in for UnityEngine.

Each serves the same game. An action lasts three frames, and each of them pays the id's last digit, or the sum of the
axes. An episode has two actions, and its state is the seed's last digit and the frames so far.
"""

import json
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import rlrun
from examples.ledger import csharp
from tests.live.support import live_config
from tests.policy.toolchains import PROJECT, needs, skipped_unless
from tests.support import ROOT, episodes_of, run_cli

ARENA_GD = """extends Node
var has_axes = OS.get_environment("AXES") == "1"
var digit = 0
var frames = 0
var pay = 0
var reward = 0
func begin_episode(episode_seed):
	digit = episode_seed % 10
	frames = 0
func take_action(action):
	pay = action[0] + action[1] if has_axes else 2 if action is String and action == "18446744073709551612" else action
	reward = 0
func advance(_delta):
	frames += 1
	reward += pay
func observe():
	var answer = {"State": [digit, frames], "Reward": reward, "Done": frames == 6}
	answer["Axes" if has_axes else "Actions"] = 2 if has_axes else [1, "18446744073709551612"]
	return answer
"""
MAIN_GD = """extends SceneTree
func _init():
	var link = load("res://rlrun.gd").new()
	link.frames_per_action = 3
	link.port = int(OS.get_environment("PORT"))
	for _i in range(3):
		link.add_child(load("res://arena.gd").new())
	root.add_child(link)
"""
GAME_JS = """import { serve } from "./rlrun.mjs";
const frame = () => new Promise(setImmediate);
const controls = process.env.AXES === "1" ? { Axes: 2 } : { Actions: [1, 18446744073709551612n] };
console.log("loading");
serve(() => ({
  beginEpisode(seed) { Object.assign(this, { digit: seed % 10, frames: 0, reward: 0 }); },
  async takeAction(action) {
    this.reward = 0;
    for (let i = 0; i < 3; i++) {
      await frame();
      this.frames++;
      this.reward += controls.Axes ? action[0] + action[1] : Number(BigInt(action) % 10n);
    }
  },
  observe() {
    const State = Float32Array.of(this.digit, this.frames);
    return { State, Reward: this.reward, Done: this.frames == 6, ...controls };
  },
}), { port: Number(process.env.PORT) });
"""
GAME_CS = """using System; using System.Globalization; using System.Linq; using System.Reflection; using Rlrun.Unity;
namespace UnityEngine {
    public class MonoBehaviour {
        public static object[] Children;
        public T[] GetComponentsInChildren<T>() => Children.OfType<T>().ToArray();
    }
    public class TooltipAttribute : Attribute { public TooltipAttribute(string text) { } }
    public static class Application {
        public static bool runInBackground;
        public static void Quit() => Environment.Exit(0);
    }
    public static class Debug { public static void LogError(object text) => Console.WriteLine(text); }
    public static class Time { public static float fixedDeltaTime => 0.02f; }
}
class Game : Arena {
    int digit, frames; float pay, reward;
    public override void BeginEpisode(int seed) { digit = seed % 10; frames = 0; }
    public override void TakeAction(ulong id) { pay = id % 10; reward = 0; }
    public override void SetAxes(float[] axes) { pay = axes.Sum(); reward = 0; }
    public override void Advance(float seconds) { frames++; reward += pay; }
    public override Answer Observe() {
        var answer = new Answer { State = new float[] { digit, frames }, Reward = reward, Done = frames == 6 };
        if (Environment.GetEnvironmentVariable("AXES") == "1") answer.Axes = 2;
        else answer.Actions = new[] { 1UL, 18446744073709551612 };
        return answer;
    }
    static void Main() {
        var culture = (CultureInfo)CultureInfo.InvariantCulture.Clone();
        culture.NumberFormat.NumberDecimalSeparator = ",";
        CultureInfo.CurrentCulture = culture;
        UnityEngine.MonoBehaviour.Children = new object[] { new Game(), new Game(), new Game() };
        var link = new RlrunLink { framesPerAction = 3, port = int.Parse(Environment.GetEnvironmentVariable("PORT")) };
        const BindingFlags Private = BindingFlags.NonPublic | BindingFlags.Instance;
        void Call(string name) => typeof(RlrunLink).GetMethod(name, Private).Invoke(link, null);
        for (Call("Start"); ; System.Threading.Thread.Sleep(1)) Call("FixedUpdate");
    }
}"""


def godot():
    for name, text in {"arena.gd": ARENA_GD, "main.gd": MAIN_GD}.items():
        Path(name).write_text(text)
    return ["env", f"HOME={Path.cwd()}", "godot3-server", "--fixed-fps", "60", "--script", "main.gd"]


def javascript():
    Path("game.mjs").write_text(GAME_JS)
    return ["node", "game.mjs"]


def unity():
    Path("Game.cs").write_text(GAME_CS), Path("Game.csproj").write_text(PROJECT)
    return csharp.build(Path())


@pytest.mark.slow
@pytest.mark.parametrize(
    "engine",
    [
        pytest.param(godot, marks=needs("godot3-server")),
        pytest.param(javascript, marks=needs("node")),
        pytest.param(unity, marks=needs("dotnet")),
    ],
)
def test_the_file_serves_ids_and_axes_and_stays_for_the_next_command(engine, monkeypatch):
    run_cli("init", "--game", engine.__name__)
    program = engine()
    monkeypatch.setenv("PORT", "0")
    monkeypatch.setenv("AXES", "1")
    short = {"train__steps": 48, "eval__every": 24}
    result = rlrun.train(live_config(env__command=program, env__port=0, **short), out="axes")
    assert result.exact_resume and rlrun.collect("axes", out="Data", episodes=2, epsilon=1).steps == 4
    for file in Path("Data").iterdir():
        for number, line in enumerate(map(json.loads, file.read_text().splitlines())):
            assert line["Reward"] == pytest.approx(3 * sum(line["Axes"])) and line["State"][1] == 3 * number

    # The socket holds the port from other tests, and lets rlrun listen on it.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        monkeypatch.setenv("PORT", str(port))
        monkeypatch.setenv("AXES", "0")
        with subprocess.Popen(program, stdout=subprocess.DEVNULL) as game:
            try:
                config = live_config(env__command=None, env__port=port, env__arenas=3, **short)
                assert rlrun.train(config, out="ids", listener=print).exact_resume
                assert rlrun.evaluate("ids", listener=print).mean_length == 2
            finally:
                game.kill()
    assert {episode["return"] for episode in episodes_of("ids")} == {6, 9, 12}


@skipped_unless(find_spec("gdtoolkit"), "gdtoolkit")
def test_the_gdscript_parses_as_that_of_godot_4():
    from gdtoolkit.parser import parser

    for file in (ROOT / "examples/godot").glob("*.gd"):
        assert len(list(parser.parse(file.read_text()).find_data("func_def"))) == file.read_text().count("\nfunc ")


@pytest.mark.parametrize(("engine", "file"), [("godot", "godot/rlrun.gd"), ("javascript", "browser/rlrun.mjs")])
def test_the_examples_use_the_files_that_init_writes(engine, file):
    created = json.loads(run_cli("init", "--game", engine, "--json").stdout)["created"]
    assert Path(created).read_bytes() == (ROOT / "examples" / file).read_bytes()
