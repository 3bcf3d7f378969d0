"""Each kind of policy in each exported language, run by its real toolchain, against `rlrun.load`."""

import json
import math
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import pytest
from filelock import FileLock

import rlrun
from examples.ledger import game as ledger
from tests.actions.controls import controls
from tests.agents import agent_of
from tests.networks.screens import screen
from tests.networks.test_codes import shows
from tests.offline.logs import offline_config
from tests.policy import toolchains
from tests.policy.cases import CONVOLUTIONAL, GRU, LOGGED, MLPS, PICKS, RAINBOW, SPACES, mix, policy_for, saved
from tests.policy.questions import Calls, calls_of
from tests.policy.toolchains import needs, skipped_unless
from tests.sets.crowds import crowd
from tests.support import game

pytestmark = pytest.mark.slow

STATES = 1000
GREY = {"grayscale": True, "frame_stack": 1}
KINDS = MLPS | SPACES | {name: CONVOLUTIONAL[name] for name in ("codes and frames", "team frames")}
KINDS |= {
    "tuple": (game("AnySpace", observation="tuple"), {"frame_stack": 3}),
    "whole numbers": (controls("whole"), {}),
    "mixed": (controls(mask="tuple"), {}),
    "lone set": (crowd("Draft"), {"picks_from": True, "hidden": [8]}),
    "team with sets": (crowd("CrowdTeam", form="box"), GRU | {"sets": ["people"], "share": False}),
    "picks with memory": (crowd(form="tuple", picks=True, masks=True), PICKS | GRU | {"head": RAINBOW["head"]}),
    "grids": (game("AnySpace", observation="mixed_frames"), {"frame_stack": 2, "standardize": True, "hidden": []}),
    "small impala": (shows((0, 255, (3, 2), "uint8"), 256), {"torso": "impala", "categorical": False}),
    "small screen": (shows((0, 255, (12, 11, 3), "uint8"), 256), GREY | {"image_size": 10}),
    "scaled planes": (shows((0, 255, (3, 7, 8), "uint8"), 256), {"image_size": [3, 4], "frame_stack": 2}),
    "scaled floats": (shows((0, 1, (7, 6, 3), "float32"), 2), GREY | {"image_size": 4}),
}
# A call of these takes a tenth of a second or more in Python and GDScript, so they get one episode.
LARGE = {name: CONVOLUTIONAL[name] for name in ("screen", "screen of floats", "impala")}
LARGE["classic"] = (screen("grey"), {"image_size": None, "frame_stack": 1})
LANGUAGES = [
    pytest.param(toolchains.in_javascript, marks=needs("node"), id="javascript"),
    pytest.param(toolchains.in_python, id="python"),
    pytest.param(toolchains.in_gdscript, marks=needs("godot3-server"), id="gdscript"),
    pytest.param(toolchains.in_c, marks=needs("gcc", "g++", "nm"), id="c"),
    pytest.param(toolchains.in_csharp, marks=needs("dotnet"), id="csharp"),
]


def write_weights(name):
    if name in LOGGED:
        saved(agent_of(offline_config(**{"network__hidden": [16]} | LOGGED[name])).learner.network)
    elif name == "small screen":  # It has a screen's layers and background, at a tenth of the cost.
        with patch("rlrun.envs.probes.images.SCREEN_FROM", 10):
            assert policy_for(*KINDS[name]).network.task.observation.has_screen
    else:
        env, settings = (KINDS | LARGE)[name]
        policy_for(env, {"hidden": [16]} | settings)


def write_exports():
    all_calls = {}
    ledger.export("Data", 10, 0)
    for number, name in enumerate([*KINDS, *LOGGED, *LARGE]):
        write_weights(name)
        if number % 2:
            mix(0.7)
        all_calls[name] = calls_of(rlrun.load("weights.safetensors"), 5 if name in LARGE else STATES)
        for suffix in (".mjs", ".py", ".gd", ".h", ".cs"):
            rlrun.export("weights.safetensors", out=f"p{number}{suffix}")
    toolchains.write_questions(Path(), all_calls.values())
    Path("calls.msgpack").write_bytes(msgspec.msgpack.encode(all_calls))


@pytest.fixture(scope="module")
def exported(tmp_path_factory, worker_id):
    """Gives the folder of all files, and each policy's calls by its name. The workers of xdist share them."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "exported"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"), chdir(folder):
        if not Path("calls.msgpack").exists():
            write_exports()
    return folder, msgspec.msgpack.decode((folder / "calls.msgpack").read_bytes(), type=dict[str, Calls])


def numbers_in(action):
    return [number for one in action for number in numbers_in(one)] if isinstance(action, list) else [action]


def form_of(action):
    return list(map(form_of, action)) if isinstance(action, list) else None


def faults(question, line, keeps_parts):
    """Yields True for each thing that is wrong with a runner's line."""
    scores, action = line.split(";")
    found, expected = list(map(float, scores.split())), question.scores or []
    tolerance = 1e-4 * (1 + max(map(abs, filter(math.isfinite, expected)), default=0))
    if question.draw:  # A low temperature magnifies the values' errors.
        tolerance = 1 if question.is_close else 2e-3
    yield len(found) != len(expected)
    yield not all(math.isclose(*pair, abs_tol=tolerance) for pair in zip(found, expected, strict=False))
    if question.action is None or not action:
        yield question.action is not None or action != ""
    elif not question.is_close:
        action = json.loads(action)
        yield keeps_parts and form_of(action) != form_of(question.action)
        pairs = zip(numbers_in(action), numbers_in(question.action), strict=True)
        yield any(one != other and (isinstance(one, str) or abs(one - other) > 1e-6) for one, other in pairs)


@pytest.mark.parametrize("answers_of", LANGUAGES)
def test_an_export_scores_chooses_and_fails_as_the_loaded_policy_does(exported, answers_of):
    folder, all_calls = exported
    lines = iter(answers_of(folder, list(all_calls.values())))
    keeps_parts = answers_of not in (toolchains.in_c, toolchains.in_csharp)
    wrong = {}
    for name, calls in all_calls.items():
        for question in calls.questions:
            if any(faults(question, line := next(lines), keeps_parts)):
                wrong.setdefault(name, (question.scores, question.action, line))
    assert not wrong
    assert next(lines, None) is None


def test_the_questions_tell_policies_apart(exported):
    """Few are left to rounding, and the answers depend on the state."""
    for name, calls in exported[1].items():
        good = [question for question in calls.questions if question.action is not None]
        assert len(good) == (5 if name in LARGE else STATES) < len(calls.questions), name
        assert np.mean([question.is_close for question in good]) < 0.03, name
        assert len({tuple(question.scores) for question in good}) > 4, name
        assert name in LARGE or any(0.1 < one < 0.9 for question in good if question.draw for one in question.scores)


@skipped_unless(find_spec("gdtoolkit"), "gdtoolkit")
def test_the_gdscript_is_that_of_godot_4_too(exported):
    from gdtoolkit.parser import parser

    folder, all_calls = exported
    for number, name in enumerate(all_calls):
        # The weights are left out but for each array's first line, since the parser takes long over them.
        lines = (folder / f"p{number}.gd").read_text().splitlines(keepends=True)
        kept = [
            line for before, line in zip(["", *lines], lines, strict=False) if before[-2:] != ",\n" or line == "]\n"
        ]
        assert len(list(parser.parse("".join(kept)).find_data("static_func_def"))) >= 6, name
