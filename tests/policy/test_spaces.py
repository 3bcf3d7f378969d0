"""The ONNX and C# exports of policies with continuous actions or sets, against `rlrun.load`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import rlrun
from examples.ledger import csharp
from tests.actions.controls import ACTIONS, numbers_of
from tests.gpu.marks import slow_but
from tests.policy.cases import SPACES, policy_for
from tests.policy.test_csharp import PROJECT, array, needs_dotnet
from tests.sets.crowds import Crowd

MASK = [True] * 9 + [False, True, False]  # for the discrete parts of "masked parts"


def questions_of(name):
    """Writes weights.safetensors. Yields an episode's first observations, each with its agent, values and action."""
    env, settings = SPACES[name]
    policy = policy_for(env, settings)
    for seed in range(12):
        obs = np.random.default_rng(seed).uniform(-1, 1, 3).astype("f")
        if "Crowd" in env["factory"]:
            obs, _ = Crowd(**env["kwargs"] | {"most": 2 + seed}).reset(seed=seed)
        index = seed % len(policy.network.task.members)
        policy.reset()
        yield (
            obs,
            index,
            policy.q_values(obs, agent=index),
            policy.act(obs, MASK if "masked" in name else None, agent=index),
        )


@pytest.mark.parametrize("name", slow_but(list(SPACES), "picked box"))
def test_onnx(name):
    questions = list(questions_of(name))
    rlrun.export("weights.safetensors", out="policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    if name == "two sets":
        assert {0, 3} <= {len(obs["cars"]) for obs, *_ in questions}
    for obs, agent, values, action in questions:
        given = {f"obs.{key}": obs[key] for key in obs} if isinstance(obs, dict) else {"obs": obs}
        given |= {"agent": agent, "mask": MASK, "memory": np.zeros(6)}
        kinds = {"tensor(float)": "f", "tensor(int64)": np.int64, "tensor(bool)": bool}
        inputs = {one.name: np.array([given[one.name]] * 2, kinds[one.type]) for one in session.get_inputs()}
        found = dict(zip((one.name for one in session.get_outputs()), session.run(None, inputs), strict=True))
        assert found["q"][1, : len(values)] == pytest.approx(values, rel=1e-4, abs=1e-4)
        if isinstance(obs, dict):
            assert found["q"][1].argmax() == action
            continue
        numbers = numbers_of(tuple(one[1] for key, one in found.items() if key.startswith("action")))
        assert numbers[: len(numbers_of(action))].tolist() == numbers_of(action).tolist()
    if name == "masked parts":
        parts = (found["action.hands.0"][0], found["action.hands.1"][0])
        assert {"aim": found["action.aim"][0], "hands": parts, "weapon": found["action.weapon"][0]} in ACTIONS["nested"]


SHOW = """static string Text(object value) {
    var items = new System.Collections.Generic.List<string>();
    if (value is System.Runtime.CompilerServices.ITuple parts)
        for (int i = 0; i < parts.Length; i++) items.Add(Text(parts[i]));
    else if (value is System.Array values) foreach (object one in values) items.Add(Text(one));
    else return value.ToString();
    return string.Join(",", items); }
static void Show(float[] q, object action) { System.Console.WriteLine($"[[{Text(q)}],[{Text(action)}]]"); }"""


@pytest.mark.slow
@needs_dotnet
def test_csharp():
    lines, expected = ["float[] memory;"], []
    for number, name in enumerate(SPACES):
        for obs, agent, values, action in questions_of(name):
            arrays = [obs]
            if name == "two sets":
                arrays = [np.hstack([obs["map"], obs["self"], np.eye(3)[obs["time"]]]), obs["cars"], obs["people"]]
            elif isinstance(obs, dict):
                arrays = [obs["self"], obs["people"]]
            given = ", ".join(array("float", np.ravel(one), "f") for one in arrays) + f", {agent}" * ("team" in name)
            given, mask = (f"{given}, ref memory", f", {array('bool', MASK)}") if "masked" in name else (given, "")
            score = f"memory = null; var q = P{number}.Score({given}); memory = null;"
            lines.append(f"{{ {score} Show(q, P{number}.Choose({given}{mask})); }}")
            expected.append((values, numbers_of(action)))
        signature = rlrun.export("weights.safetensors", out=f"game/p{number}.cs").signature
        assert [line.partition("(")[0] for line in signature[:2]] == [f"P{number}.Score", f"P{number}.Choose"]
    Path("game/Main.cs").write_text(f"static class Game {{ {SHOW} static void Main() {{ {' '.join(lines)} }} }}")
    Path("game/Game.csproj").write_text(PROJECT)
    for line, (values, numbers) in zip(
        csharp.output_of(csharp.build(Path("game"))).splitlines(), expected, strict=True
    ):
        found_values, found_numbers = json.loads(line)
        assert found_values == pytest.approx(values, rel=1e-4, abs=1e-4)
        assert found_numbers[: len(numbers)] == pytest.approx(numbers)
