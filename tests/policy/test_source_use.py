"""Exported source files as their users meet them: the command, ids, bad input, names, threads and the browser."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import rlrun
from examples.ledger import csharp
from examples.ledger import game as ledger
from rlrun import UserError
from rlrun.networks.build import build_network
from rlrun.policy.weights import save_weights, snapshot
from rlrun.spaces.task import TaskSpec
from tests.agents import agent_of
from tests.offline.logs import offline_config
from tests.policy.cases import GRU, SPACES, policy_for, saved
from tests.policy.toolchains import PROJECT, STRICT, needs, run, run_godot, shown_by_chromium
from tests.support import CARTPOLE, run_cli, small_config

HERE = Path()
STATE = [0.5, -1, 2]
# Each pair of neighbours is one float64.
IDS = [2**64 - 1, 2**64 - 2, 2**63 + 1, 2**63, 2**53 + 1, 2**53, 7]
TAXI = {"id": "Taxi-v4", "max_episode_steps": 20}
TEXT = "é \n\r\u2028 */ ''' \"\"\" coding: rot13 {{ 1 / 0 }} {0} fail() ??/\\"


def export(name):
    return rlrun.export("weights.safetensors", out=name).signature


def in_node(script):
    """Gives what each line evaluates to, or its error's message."""
    calls = ", ".join(f"() => {line}" for line in script.strip().splitlines())
    tried = "call => { try { return call(); } catch (error) { return error.message; } }"
    module = f'import * as bot from "./bot.mjs"; console.log(JSON.stringify([{calls}].map({tried})))'
    return json.loads(run(HERE, "node", "--input-type=module", "--eval", module).stdout)


@pytest.fixture
def scorer():
    """Reads all 64 bits, and pads its states. Gives the values of `IDS`, and the best of them."""
    ledger.export("Data", 3, 0)
    config = agent_of(offline_config(network__hidden=[8])).learner.network.config
    policy = saved(build_network(config, TaskSpec.of_dataset(5, list(range(64)), pads_states=True)))
    values = policy.q_values(STATE, actions=IDS)
    assert np.diff(np.sort(values)).min() > 1e-3
    return pytest.approx(values.tolist(), abs=1e-4), policy.act(STATE, actions=IDS)


@needs("node")
def test_javascript_keeps_ids_exact(scorer):
    export("bot.mjs")
    big, quoted = f"[{', '.join(f'{one}n' for one in IDS[:-1])}, 7]", json.dumps(list(map(str, IDS)))
    wrong = ("2 ** 53", "1.5", "-1n", "2n ** 64n", "''", "'0x10'", "null")
    answers = in_node(f"""
        bot.score({STATE}, {big})
        bot.score(new Float32Array({STATE}), new BigUint64Array({quoted}))
        bot.choose({STATE}, {big}) === {scorer[1]}{"n" * (scorer[1] > 7)}
        bot.choose({STATE}, {quoted})
        bot.choose({STATE}, [])
        bot.choose([1, 2, 3, 4, 5, 6], [1])
        {chr(10).join(f"bot.choose({STATE}, [{one}])" for one in wrong)}""")
    too_long = "the state takes up to 5 values, and has 6"
    assert answers[:6] == [scorer[0], scorer[0], True, str(scorer[1]), "no action is legal", too_long]
    assert [message.partition(",")[0] for message in answers[6:]] == ["an id is a whole number from 0 to 2**64 - 1"] * 7


@needs("godot3-server")
def test_gdscript_keeps_ids_exact(scorer):
    export("bot.gd")
    halves = ", ".join(f"({one >> 32} << 32) | {one % 2**32}" for one in IDS[:-1])
    quoted = json.dumps(list(map(str, IDS)))
    script = f"""
var bot = preload("res://bot.gd")
print(to_json(bot.score({STATE}, [{halves}, 7.0])))
print(to_json(bot.score(PoolRealArray({STATE}), {quoted})))
print(bot.choose({STATE}, [{halves}, 7]))
print(bot.choose({STATE}, {quoted}))
for id in [9007199254740992.0, 1.5, -1.0, "{2**64}", "", "-1", null]:
    print(bot.choose({STATE}, [id]))"""
    lines, errors = run_godot(HERE, script)
    assert list(map(json.loads, lines[:2])) == [scorer[0]] * 2
    assert int(lines[2]) % 2**64 == int(lines[3]) == scorer[1]
    assert lines[4:] == ["Null"] * errors.count("an id is a whole number") == ["Null"] * 7


def test_python_keeps_ids_exact(scorer):
    export("bot.py")
    bot = runpy.run_path("bot.py")
    assert bot["score"](np.float32(STATE), np.array(IDS, np.uint64)) == scorer[0]
    assert bot["choose"](STATE, IDS) == scorer[1]
    for wrong in (1.0, -1, 2**64, "1"):
        with pytest.raises(ValueError, match="an id is a whole number"):
            bot["choose"](STATE, [wrong])


def test_a_trained_run_that_took_in_its_id_bits_one_by_one():
    rlrun.train(small_config(TAXI, network__action_ids=True, train__steps=200, eval__episodes=0), out="run")
    rlrun.export("run", out="bot.py", last=True)
    score, policy = runpy.run_path("bot.py")["score"], rlrun.load("run", last=True)
    assert 1 < len(policy.network.head.bits_in_use) < 64
    for state in np.eye(500)[::50]:
        assert score(state, range(6)) == pytest.approx(policy.q_values(state, actions=range(6)), abs=1e-5)


def test_the_command_writes_each_language_and_says_how_to_call_it():
    policy_for(CARTPOLE, {"hidden": [4]})
    for name, signature in {
        "bot.mjs": "choose(observation, mask = null)",
        "bot.py": "choose(observation, mask=None)",
        "bot.gd": "choose(observation, mask = null)",
        "bot.h": "int bot_choose(const float *observation, const bool *mask)",
        "Bot.cs": "Bot.Choose(float[] observation, bool[] mask = null)",
    }.items():
        done = run_cli("export", "weights.safetensors", "--out", name, "--json")
        assert json.loads(done.stdout)["signature"][1] == signature
        export(name)  # It may overwrite its own file, and no other.
        Path(name).write_text("mine")
        with pytest.raises(UserError, match="lacks rlrun's mark"):
            export(name)
        assert Path(name).read_text() == "mine"


def test_weights_that_are_not_finite_are_refused():
    network = policy_for(CARTPOLE, {"hidden": [4]}).network
    network.head.layer.bias.data[0] = np.nan
    save_weights(Path("weights.safetensors"), snapshot(network))
    with pytest.raises(UserError, match="not finite"):
        export("bot.py")
    assert not Path("bot.py").exists()


def test_python_names_what_is_wrong():
    policy = policy_for(TAXI, GRU | {"last_action": True})
    export("bot.py")
    bot = runpy.run_path("bot.py")
    for arguments, message in [
        (([0] * 3, -1, [], None), "the observation needs 500 values, and has 3"),
        ((np.zeros((20, 25)), -1, [], None), "one flat sequence"),
        (([0] * 499 + [np.nan], -1, [], None), "no finite number at index 499"),
        ((500, -1, [], None), "the observation must be from 0 to 499, and is 500"),
        ((7, 6, [], None), "the last action must be from -1 to 5, and is 6"),
        ((7, -1, None, None), "the memory is missing"),
        ((7, -1, [0.0], None), "the memory needs 6 values, and has 1"),
        ((7, -1, [], [True]), "the mask needs 6 entries, and has 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            bot["choose"](*arguments)
    with pytest.raises(TypeError, match="mask"):
        bot["choose"](7, -1, [])
    memory = np.zeros(bot["MEMORY_SIZE"], np.float32)
    assert bot["choose"](np.int64(7), -1, memory, np.ones(6, np.int8)) == policy.act(7, [True] * 6)
    assert memory.any()


def test_a_set_needs_whole_rows_and_a_mask_for_each():
    policy_for(*SPACES["picked sequence"])
    export("bot.py")
    choose = runpy.run_path("bot.py")["choose"]
    with pytest.raises(ValueError, match="set0 needs 2 values for each row, and has 3"):
        choose([0], [1, 2, 3])
    with pytest.raises(ValueError, match="the mask needs an entry for each action, and has 1"):
        choose([0], [1, 2, 3, 4], [True])
    with pytest.raises(ValueError, match="no action is legal"):
        choose([0], [])
    assert choose([0], [1, 2] * 500, [False] * 499 + [True]) == 499


@needs("node")
def test_javascript_names_what_is_wrong():
    policy_for(TAXI, {"last_action": True})
    export("bot.mjs")
    assert in_node("""
        bot.choose(7, -1)
        bot.score(7)
        bot.score(7.5, -1)
        bot.score([1], -1)
        bot.score(new Array(500).fill("1"), -1)""") == [
        "this policy learned with an action mask; pass one, or null to allow all actions",
        "lastAction must be a whole number, and is undefined",
        "the observation must be a whole number or an array, and is 7.5",
        "the observation needs 500 values, and has 1",
        "the observation has no finite number at index 0",
    ]


@pytest.mark.slow
@needs("node", "gcc", "godot3-server", "dotnet")
def test_names_and_wrappers_stay_text_and_threads_share_a_csharp_policy():
    network = policy_for(CARTPOLE, {"hidden": [4]}).network
    network.task = replace(network.task, wrappers=(TEXT,))
    action = saved(network).act([1, 2, 3, 4])
    stem = '2 é*\n{{"'
    for suffix in (".mjs", ".py", ".gd", ".h", ".cs"):
        export(stem + suffix)
        source = Path(stem + suffix).rename(f"bot{suffix}").read_text()
        (line,) = [line for line in source.splitlines() if "fail()" in line or "rot13" in line]
        assert re.match("(#|//) wrappers: ", line) and source.isascii()
    export("other.h")
    assert in_node("bot.choose([1, 2, 3, 4])") == [action]
    assert run(HERE, sys.executable, "-c", "import bot; print(bot.choose([1, 2, 3, 4]))").stdout == f"{action}\n"
    assert run_godot(HERE, 'print(preload("res://bot.gd").choose([1, 2, 3, 4]))')[0] == [str(action)]
    Path("main.c").write_text(f"""#include "bot.h"\n#include "bot.h"\n#include "other.h"
        int main(void) {{ float x[] = {{1, 2, 3, 4}};
        return policy_2_choose(x, NULL) != {action} || other_choose(x, NULL) != {action}; }}\n""")
    run(HERE, "gcc", "-std=c99", *STRICT, "-O2", "main.c", "-o", "main", "-lm")
    run(HERE, "./main")
    Path("Main.cs").write_text("""using System.Linq; static class Game { static void Main() {
        System.Func<int, float> score = i => Policy2.Score(new float[] { i % 7, i % 5, i % 3, 1 })[0];
        var states = Enumerable.Range(0, 300000);
        var together = states.AsParallel().AsOrdered().WithDegreeOfParallelism(4).Select(score).ToArray();
        System.Console.Write(Policy2.Choose(new float[] { 1, 2, 3, 4 }));
        System.Console.Write(" " + together.SequenceEqual(states.Select(score)));
    } }""")
    Path("Game.csproj").write_text(PROJECT)
    assert csharp.output_of(csharp.build(HERE)) == f"{action} True"


@pytest.mark.slow
@needs("chromium")
def test_a_browser_imports_the_module(scorer, tmp_path):
    export("bot.mjs")
    ids = ", ".join(f"{one}n" for one in IDS)
    Path("index.html").write_text(f"""<body><script type="module">import {{ choose, score }} from "./bot.mjs";
        document.body.textContent = `[[${{score({STATE}, [{ids}])}}],${{choose({STATE}, [{ids}])}}]`;</script>""")
    page = shown_by_chromium(tmp_path / "index.html")
    assert json.loads(re.search("<body>(.*)</body>", page)[1]) == list(scorer)
