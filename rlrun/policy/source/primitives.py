"""The few statements that an exported policy is made of, and `Code`, which collects them.

Every array is flat, and every buffer has a fixed length, so no language has to allocate while the statements run.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from rlrun.records import Array

Kind = Literal["bool", "int", "id", "float", "double"]


@dataclass(frozen=True)
class Expression:
    """`operator` is `name`, `constant`, `literal` or `entry`, or an operator or function that each template spells."""

    operator: str
    operands: tuple[Any, ...]
    kind: Kind

    def __add__(self, other: "Value") -> "Expression":
        if isinstance(other, int) and other <= 0:
            return self - -other
        return _arithmetic("+", self, other)

    def __radd__(self, other: float) -> "Expression":
        return _arithmetic("+", other, self) if other else self

    def __sub__(self, other: "Value") -> "Expression":
        return self if other == 0 else _arithmetic("-", self, other)

    def __rsub__(self, other: float) -> "Expression":
        return _arithmetic("-", other, self)

    def __mul__(self, other: "Value") -> "Expression":
        return self if other == 1 else _arithmetic("*", self, other)

    def __truediv__(self, other: "Value") -> "Expression":
        """The divisor must not be an int, since some languages would round the result."""
        return _arithmetic("/", self, other if isinstance(other, Expression) else float(other))

    def __mod__(self, other: int) -> "Expression":
        return _arithmetic("%", self, other)

    def __lt__(self, other: "Value") -> "Expression":
        return call("<", self, other, kind="bool")

    def __le__(self, other: "Value") -> "Expression":
        return call("<=", self, other, kind="bool")

    def __gt__(self, other: "Value") -> "Expression":
        return call(">", self, other, kind="bool")

    def __ge__(self, other: "Value") -> "Expression":
        return call(">=", self, other, kind="bool")

    def __and__(self, other: "Expression") -> "Expression":
        return call("and", self, other, kind="bool")

    def __or__(self, other: "Expression") -> "Expression":
        return call("or", self, other, kind="bool")

    def equals(self, other: "Value") -> "Expression":
        return call("==", self, other, kind="bool")

    def differs(self, other: "Value") -> "Expression":
        return call("!=", self, other, kind="bool")


Value = Expression | int | float
Index = Expression | int


def named(name: str, kind: Kind) -> Expression:
    return Expression("name", (name,), kind)


def expression_of(value: Value) -> Expression:
    if isinstance(value, Expression):
        return value
    return Expression("literal", (value,), "int" if isinstance(value, int) else "double")


def call(function: str, *arguments: Value, kind: Kind = "double") -> Expression:
    return Expression(function, tuple(map(expression_of, arguments)), kind)


def _arithmetic(operator: str, first: Value, second: Value) -> Expression:
    kinds = {expression_of(first).kind, expression_of(second).kind}
    return call(operator, first, second, kind="double" if "double" in kinds else "float" if "float" in kinds else "int")


@dataclass(frozen=True)
class View:
    """`size` entries of an array, from `start` on. The size is 0 where only the caller knows it."""

    array: Expression
    size: int = 0
    start: Index = 0

    def __getitem__(self, index: Index) -> Expression:
        return call("entry", self.array, self.start + index, kind=self.array.kind)

    def part(self, start: Index, size: int) -> "View":
        return View(self.array, size, self.start + start)

    def row(self, index: Index, width: int) -> "View":
        return self.part(index * width, width)

    @property
    def is_given(self) -> Expression:
        return call("is_given", self.array, kind="bool")

    @property
    def is_missing(self) -> Expression:
        return call("is_missing", self.array, kind="bool")

    @property
    def length(self) -> Expression:
        """That of the whole array. It may stand only in `Code.with_lengths`."""
        return call("length", self.array, kind="int")


class Statement(NamedTuple):
    """One of these, each with a method of `Code`. A template says how its language spells them.

    | primitive | does |
    |---|---|
    | `set` | Stores a value in a variable or an array's entry. |
    | `loop` | Runs the body for each int in a range. |
    | `if` | Runs the body if a condition holds. |
    | `with_lengths` | Runs the body in the languages whose arrays know their lengths. |
    | `require` | Ends the call with an error unless a condition holds. |
    | `add_product` | Adds the product of a vector and a matrix to a vector. |
    | `id_bits` | Writes -1 or 1 for each of the listed bits of an id. |
    """

    primitive: str
    operands: tuple[Expression, ...]
    body: tuple["Statement", ...] = ()
    message: str = ""


class Code:
    """The body of one function. Where agents have their own weights, `network` is the index of those that apply."""

    def __init__(self, network: Index = 0) -> None:
        self.statements: list[Statement] = []
        self.variables: dict[str, Kind] = {}
        self.buffers: dict[str, int] = {}
        """Each one's number of floats. A buffer's contents are undefined until they are set."""
        self.tables: dict[str, Array] = {}
        self.weights: dict[str, Array] = {}
        self._network = network
        self._uses: Counter[str] = Counter()
        self._depth = 0

    def variable(self, name: str, value: Value, kind: Kind = "double") -> Expression:
        self.variables[name := self._numbered(name)] = kind
        self.set(named(name, kind), value)
        return named(name, kind)

    def buffer(self, name: str, size: int) -> View:
        self.buffers[name := self._numbered(name)] = size
        return View(named(name, "float"), size)

    def table(self, name: str, values: Any, kind: Kind = "int") -> View:
        """Adds a constant that all agents share."""
        flat = np.ravel(values).astype({"int": np.int32, "float": np.float32, "double": np.float64}[kind])
        self.tables[name := self._numbered(name).upper()] = flat
        return View(Expression("constant", (name,), kind), len(flat))

    def weight(self, name: str, values: Array) -> View:
        """Adds a constant of this network. In the file, those of the other agents' networks follow it."""
        self.weights[name := self._numbered(name).upper()] = values.astype(np.float32).ravel()
        return View(Expression("constant", (name,), "float")).row(self._network, values.size)

    def set(self, target: Expression, value: Value) -> None:
        value = expression_of(value)
        if target.kind not in (value.kind, "double"):
            value = call(f"to_{target.kind}", value, kind=target.kind)
        self._add("set", target, value)

    def add(self, target: Expression, value: Value) -> None:
        self.set(target, target + value)

    def loop(self, stop: Index, start: Index = 0) -> Iterator[Index]:
        """Yields the counter once. What is added meanwhile becomes the loop's body."""
        if isinstance(stop, int) and isinstance(start, int) and stop - start <= 1:
            yield from range(start, stop)
            return
        counter = named("ijklmnpq"[self._depth], "int")
        self._depth += 1
        with self._block("loop", counter, start, stop):
            yield counter
        self._depth -= 1

    @contextmanager
    def when(self, condition: Expression | None) -> Iterator[None]:
        """None is a condition that always holds."""
        if condition is None:
            yield
            return
        with self._block("if", condition):
            yield

    @contextmanager
    def with_lengths(self) -> Iterator[None]:
        with self._block("with_lengths"):
            yield

    def require(self, condition: Expression, message: str, *found: Value) -> None:
        """The error's text is `message`, and then the value that was `found`, if one is given."""
        self.statements.append(Statement("require", (condition, *map(expression_of, found)), message=message))

    def add_product(self, sums: View, values: View, matrix: View) -> None:
        """The matrix has a row for each of the values."""
        places = (one for view in (sums, values, matrix) for one in (view.array, view.start))
        self._add("add_product", *places, values.size, sums.size)

    def id_bits(self, signs: View, id: Expression, bits: View) -> None:
        self._add("id_bits", signs.array, id, bits.array, bits.size)

    def _add(self, primitive: str, *operands: Value) -> None:
        self.statements.append(Statement(primitive, tuple(map(expression_of, operands))))

    @contextmanager
    def _block(self, primitive: str, *operands: Value) -> Iterator[None]:
        outer, self.statements = self.statements, []
        yield
        outer.append(Statement(primitive, tuple(map(expression_of, operands)), tuple(self.statements)))
        self.statements = outer

    def _numbered(self, name: str) -> str:
        self._uses[name] += 1
        return f"{name}_{self._uses[name]}"
