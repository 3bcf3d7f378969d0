import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.wrappers import TransformAction

import rlrun
from rlrun import UserError
from tests.gpu.marks import slow_but
from tests.policy.cases import CONVOLUTIONAL, MLPS, USERS, observing, scoring
from tests.support import ROOT, game, run_cli, small_config


def exported():
    rlrun.export("weights.safetensors", out="policy.onnx", trust_code=True)
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()
    return onnxruntime.InferenceSession("policy.onnx")


# An export takes seconds. Other cases trace all that these do.
COVERED = ("index", "glitches", "branches", "separate", "memory", "game", "own image")
NAMES = [name for name in MLPS | CONVOLUTIONAL | USERS if name not in COVERED]


@pytest.mark.parametrize("name", slow_but(NAMES, "vector"))
def test_a_batch_gives_the_policys_values(name):
    network, questions = observing(name)
    session, given = exported(), {}
    takes_bytes = {one.name for one in session.get_inputs() if one.type == "tensor(uint8)"}
    assert ("obs.board" in takes_bytes) == name.startswith("codes")
    for part in network.task.observation.parts:
        stacks = [[part.pick(obs) for obs in question.stack] for question in questions]
        if len({member.observation.width for member in network.task.members}) > 1:
            stacks = [[np.pad(obs, (0, part.width - len(obs)))] for (obs,) in stacks]
        key = ".".join(map(str, ("obs", *part.path)))
        values = np.array(stacks, np.int64 if part.sizes else np.uint8 if key in takes_bytes else part.stored_as)
        given[key] = values if network.layout.stack > 1 else values[:, 0]
    for key in {"agent", "last_action"} & {one.name for one in session.get_inputs()}:
        given[key] = np.array([getattr(question, key) for question in questions])
    if "memory" in name:
        given["memory"], next_memory = np.stack([question.memory for question in questions], axis=1)
        assert session.run(["next_memory"], given)[0] == pytest.approx(next_memory, abs=1e-4) and given["memory"].any()
    for rows in (1, len(questions)):
        (found,) = session.run(["q"], {key: values[:rows] for key, values in given.items()})
        for values, question in zip(found, questions[:rows], strict=True):
            count = len(question.values)
            assert values[:count] == pytest.approx(question.values, rel=1e-4, abs=1e-4)
            assert (values[count:] == -np.inf).all()


@pytest.mark.parametrize("name", slow_but(["stacking scorer", "padding scorer", "own scorer"], "stacking scorer"))
def test_any_batch_and_any_number_of_ids(name):
    questions = scoring(name)
    session = exported()
    for rows, (state, ids, values, _) in enumerate(questions, 1):
        given = {"state": np.array([state] * rows, np.float32), "actions": np.array([ids] * rows, np.uint64)}
        assert session.run(None, given)[0] == pytest.approx(np.tile(values, (rows, 1)), rel=1e-4, abs=1e-4)
    # In onnxruntime, the threads of a ScatterND race to add to one entry.
    assert "ScatterND" not in {node.op_type for node in onnx.load("policy.onnx").graph.node}
    one = {"state": given["state"][:1], "actions": given["actions"][:1, :1]}
    # Dueling centres the advantages, so an id alone has the state's value, which is the mean of any list's values.
    alone = values[0] if name == "own scorer" else np.mean(values)
    assert session.run(None, one)[0].item() == pytest.approx(alone, abs=1e-4)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, one | {"state": np.zeros((*one["state"].shape[:-1], 15), np.float32)})


@pytest.mark.slow
def test_a_scorers_memory_goes_from_step_to_step():
    questions, memory = scoring("scorer with memory"), np.zeros((1, 6), np.float32)
    session = exported()
    for state, ids, values, _ in questions:
        given = {"state": np.float32([state]), "actions": np.array([ids], np.uint64), "memory": memory}
        found, memory = session.run(["q", "next_memory"], given)
        assert found[0] == pytest.approx(values, rel=1e-4, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("action", [MultiDiscrete([[2, 3], [2, 2]], start=[[0, -1], [5, 1]]), Discrete(3, start=-1)])
def test_the_metadata_says_how_to_decode_an_index(action, monkeypatch):
    env = TransformAction(gym.make("CartPole-v1"), lambda _: 0, action)
    monkeypatch.setattr("tests.games.chosen", lambda: env, raising=False)
    rlrun.train(small_config(game("chosen"), train__steps=1, eval__episodes=0), out="run")
    shutil.copy("run/last.safetensors", "weights.safetensors")
    policy, (space,) = rlrun.load("run"), json.loads(exported().get_modelmeta().custom_metadata_map["action_spaces"])
    count = np.prod(space["nvec"])
    for index in range(count):
        decoded = np.add(np.unravel_index(index, space["nvec"]), space["start"]).reshape(space["shape"])
        assert np.array_equal(decoded, policy.act(np.zeros(4), mask=np.arange(count) == index))
    rlrun.export("run", out="policy.onnx")  # It may overwrite its own file.


@pytest.mark.slow
def test_the_metadata_says_how_to_decode_branches():
    _, questions = observing("branches")
    session = exported()
    metadata = session.get_modelmeta().custom_metadata_map
    (space,) = json.loads(metadata["action_spaces"])
    assert metadata["branching"] == "true"
    for question in questions:
        q = np.where(question.mask, session.run(None, {"obs": np.array(question.stack)})[0], -np.inf)
        best = [part.argmax() for part in np.split(q[0], np.cumsum(space["nvec"])[:-1])]
        assert np.array_equal(np.add(best, space["start"]).reshape(space["shape"]), question.choice)


def test_the_command_says_how_to_call_the_model():
    scoring("scorer")
    done = run_cli("export", "weights.safetensors", "--out", "new folder/policy.onnx", "--json")
    signature = ["state: float32[batch, 14]", "actions: uint64[batch, candidates]", "q: float32[batch, candidates]"]
    assert json.loads(done.stdout)["signature"] == signature and not done.stderr
    with pytest.raises(UserError, match=r"must end in \.onnx, \.cs, \.h, \.mjs, \.py or \.gd"):
        rlrun.export("weights.safetensors", out="policy.pt")
