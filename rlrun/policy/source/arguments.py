"""What an exported policy is called with, and the statements that check it."""

import math
from typing import Literal, NamedTuple

from rlrun.networks.network import Network
from rlrun.policy.source.primitives import Code, Expression, Index, View, call, named
from rlrun.spaces.observations import Part

SCORE, CHOOSE, PROBABILITIES, SAMPLE = range(4)
MODES = {"SCORE": SCORE, "CHOOSE": CHOOSE, "PROBABILITIES": PROBABILITIES, "SAMPLE": SAMPLE}


class Parameter(NamedTuple):
    name: str
    form: Literal["floats", "ids", "int", "memory"]
    rows: str = ""
    """For an array of any length: the int that holds its number of rows. In C the caller gives it."""


def given_width(part: Part) -> int:
    """The number of values that a part has in the flat observation. A set has none."""
    return 0 if part.rows else math.prod(part.given_shape) if part.shrinking else part.width


class Arguments:
    """Those of the one function behind all public ones. Its `mode` says which of them calls.

    All but `choose` pass `scores`. `probabilities` and `sample` leave the probabilities there.
    """

    def __init__(self, network: Network) -> None:
        self._task = task = network.task
        self._layout = network.layout
        self.frame_width = sum(map(given_width, task.observation.parts))
        self.name = "state" if task.id_bits else "observation"
        self.observation = View(named(self.name, "float"), network.layout.stack * self.frame_width)
        self.takes_index = task.observation.kind == "index" and network.layout.stack == 1
        """Whether a lone Discrete may come as `index`. `observation` is then missing."""
        self.may_be_short = task.pads_states and network.layout.stack == 1
        self.index = named("index", "int")
        self.ids = View(named("actions", "id"))
        self.id_count = named("action_count", "int")
        self.sets = [View(named(f"set{index}", "float")) for index in range(len(task.observation.sets))]
        self.row_counts = [named(f"set{index}_rows", "int") for index in range(len(self.sets))]
        self.has_agent = len(task.members) > 1 and not task.id_bits
        self.agent = named("agent", "int")
        self.last_action = named("last_action", "int")
        self.memory = View(named("memory", "float"), network.config.carry_width)
        self.mask = View(named("mask", "bool"))
        self.scores = View(named("scores", "float"))
        self.mode = named("mode", "int")
        self.skill = named("skill", "double")
        self.random = named("random", "double")
        self.uses_mask = self.mode > SCORE
        self.uses_skill = self.mode >= PROBABILITIES
        self.wants_action = self.mode.equals(CHOOSE) | self.mode.equals(SAMPLE)
        self.temperature = network.temperature.item()
        self.value_unit = network.value_unit.item()

    @property
    def parameters(self) -> list[Parameter]:
        """Those that follow the observation in each public function."""
        return [
            *[Parameter("actions", "ids", "action_count")] * bool(self._task.id_bits),
            *(Parameter(f"set{index}", "floats", f"set{index}_rows") for index in range(len(self.sets))),
            *[Parameter("agent", "int")] * self.has_agent,
            *[Parameter("last_action", "int")] * bool(self._layout.last_action_width),
            *[Parameter("memory", "memory")] * bool(self.memory.size),
        ]

    @property
    def most_scores(self) -> Index:
        """It is an expression only where arrays know their lengths."""
        if picked := self._task.observation.picked:
            return call("quotient", self.sets[self._task.observation.picked_index].length, picked.row_width, kind="int")
        return self.ids.length if self._task.id_bits else self._task.action.count

    def check(self, code: Code) -> Index:
        """Gives the number of values in the observation."""
        for name, number in (("the skill", self.skill), ("the random number", self.random)):
            code.require((number >= 0) & (number <= 1), f"{name} must be from 0 to 1, and is ", number)
        if self.takes_index:
            part = self._task.observation.parts[0]
            with code.when(self.observation.is_missing):
                _require_in(code, self.index, "the observation", part.starts[0], part.width)
        with code.when(self.observation.is_given if self.takes_index else None):
            width = self._check_observation(code)
        for index, part in enumerate(self._task.observation.sets):
            self._check_set(code, index, part.row_width)
        if self._task.id_bits:
            with code.with_lengths():
                code.set(self.id_count, self.ids.length)
            code.require(self.id_count >= 0, "the number of ids is ", self.id_count)
        if self.has_agent:
            _require_in(code, self.agent, "the agent", 0, len(self._task.members))
        if self._layout.last_action_width:
            _require_in(code, self.last_action, "the last action", -1, self._layout.last_action_width + 1)
        if size := self.memory.size:
            code.require(self.memory.is_given, "the memory is missing")
            with code.with_lengths():
                _require_length(code, self.memory, "the memory")
            _require_finite(code, self.memory, "the memory", size)
        return width

    def allows(self, index: Index) -> Expression:
        return self.mask.is_missing | self.mask[index]

    def check_mask(self, code: Code, size: Index) -> None:
        with code.when(self.mask.is_given):
            require_room(code, self.mask, "the mask", size)

    def _check_observation(self, code: Code) -> Index:
        observation = self.observation
        width: Index = observation.size
        if self.may_be_short:
            width = code.variable("width", observation.size, "int")
            with code.with_lengths():
                code.set(width, observation.length)
            code.require(width <= observation.size, f"the state takes up to {observation.size} values, and has ", width)
        else:
            with code.with_lengths():
                _require_length(code, observation, f"the {self.name}")
        _require_finite(code, observation, f"the {self.name}", width)
        return width

    def _check_set(self, code: Code, index: int, width: int) -> None:
        rows, count = self.sets[index], self.row_counts[index]
        with code.with_lengths():
            problem = f"set{index} needs {width} values for each row, and has "
            code.require((rows.length % width).equals(0), problem, rows.length)
            code.set(count, call("quotient", rows.length, width, kind="int"))
        code.require(count >= 0, f"the number of rows in set{index} is ", count)
        _require_finite(code, rows, f"set{index}", count * width)


def require_room(code: Code, array: View, name: str, size: Index) -> None:
    """The array may be longer."""
    needed = f"{size} entries" if isinstance(size, int) else "an entry for each action"
    with code.with_lengths():
        code.require(array.length >= size, f"{name} needs {needed}, and has ", array.length)


def _require_length(code: Code, array: View, name: str) -> None:
    code.require(array.length.equals(array.size), f"{name} needs {array.size} values, and has ", array.length)


def _require_finite(code: Code, array: View, name: str, size: Index) -> None:
    for i in code.loop(size):
        code.require(call("is_finite", array[i], kind="bool"), f"{name} has no finite number at index ", i)


def _require_in(code: Code, number: Expression, name: str, first: int, count: int) -> None:
    last = first + count - 1
    code.require((number >= first) & (number <= last), f"{name} must be from {first} to {last}, and is ", number)
