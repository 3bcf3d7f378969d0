"""The C# forms that return new arrays, and the class's name. test_sources.py has those that allocate nothing."""

import json
from pathlib import Path

import numpy as np
import pytest

import rlrun
from examples.ledger import csharp
from tests.policy.cases import LOGGED, MLPS, observing, scoring
from tests.policy.toolchains import PROJECT, needs

SHOW = """static void Show(float[] q, object a) { System.Console.WriteLine($"[[{string.Join(",", q)}],{a}]"); }
static void Show(float[] q, int[] a) { Show(q, $"[{string.Join(",", a)}]"); }"""
needs_dotnet = needs("dotnet")


def array(kind, values, suffix=""):
    return f"new {kind}[] {{ {', '.join(f'{value}{suffix}'.lower() for value in values)} }}"


def calls_and_answers(name):
    """Gives what sets the memory first, the arguments, the mask, and the answers. A scorer's memory goes on."""
    memory = ", ref memory" if "memory" in name else ""
    if name in LOGGED:
        for number, (state, ids, values, choice) in enumerate(scoring(name)):
            arguments = f"{array('float', state.ravel(), 'f')}, {array('ulong', ids, 'ul')}{memory}"
            yield "" if number else "memory = null;", arguments, "", values, choice
        return
    network, questions = observing(name)
    for question in questions:
        member, rows = (
            network.task.members[question.agent],
            np.zeros((len(question.stack), network.task.observation.width)),
        )
        for obs, row in zip(question.stack, rows := rows.astype(network.task.observation.dtype), strict=True):
            member.observation.writer()(obs, row[: member.observation.width])
        arguments = [
            str(question.stack[0])
            if name in ("index", "branches", "bare memory")
            else array("float", rows.ravel(), "f")
        ]
        arguments += [str(question.agent)] * (len(network.task.members) > 1)
        arguments += [str(question.last_action)] * network.config.last_action
        choice = np.where(question.mask, question.values, -np.inf).argmax() if name == "parts" else question.choice
        setting = f"memory = {array('float', question.memory[0], 'f')};" if memory else ""
        yield (
            setting,
            ", ".join(arguments) + memory,
            f", {array('bool', question.mask)}",
            question.values,
            np.array(choice).tolist(),
        )


@pytest.mark.slow
@needs_dotnet
def test_compiled_policies_choose_as_python_does():
    lines, expected = ["float[] memory = null, before;"], []
    for number, name in enumerate([*MLPS, *LOGGED]):
        for setting, arguments, mask, *answers in calls_and_answers(name):
            score = f"P{number}.Score({arguments.replace('ref memory', 'ref before')})"
            lines.append(f"{setting} before = memory; Show({score}, P{number}.Choose({arguments}{mask}));")
            expected.append(answers)
        rlrun.export("weights.safetensors", out=f"game/p{number}.cs")
    for odd_name in ("Score", "class", "System", "2 é*/\n{", "-"):
        rlrun.export("weights.safetensors", out=Path("game", f"{odd_name.replace('/', '')}.cs"))
    for number, path in enumerate(Path("game").glob("*.cs")):
        path.rename(f"game/file{number}.cs")
    Path("game/Main.cs").write_text(f"static class Game {{ {SHOW} static void Main() {{ {' '.join(lines)} }} }}")
    Path("game/Game.csproj").write_text(PROJECT)
    shown = csharp.output_of(csharp.build(Path("game")))
    for line, (values, choice) in zip(shown.splitlines(), expected, strict=True):
        assert json.loads(line) == [pytest.approx(values, rel=1e-4, abs=1e-4), choice]


@pytest.mark.parametrize(
    ("stem", "name"), [("Policy", "Policy"), ("my-bot_2", "MyBot2"), ("score", "PolicyScore"), ('7"; //', "Policy7")]
)
def test_the_class_is_named_after_the_file(stem, name):
    scoring("scorer")
    signature = rlrun.export("weights.safetensors", out=f"{stem.replace('/', '')}.cs").signature
    methods = {
        "Score": "",
        "Choose": "",
        "Probabilities": ", double skill = 1",
        "Sample": ", double skill, double random",
    }
    assert signature == [f"{name}.{method}(float[] state, ulong[] actions{more})" for method, more in methods.items()]
