"""Writes primitives as text, with the spellings that a template gives."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator

from rlrun.policy.source.primitives import Expression, Statement, Value, expression_of
from rlrun.records import Array

_LEVELS = {"or": 1, "and": 1} | dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), 2)
_LEVELS |= {"+": 3, "-": 3, "*": 4, "/": 4, "%": 4}
_COMMON = {"entry": "{0}[{1}]", "constant": "{0}", "to_float": "{0}", "indent": "    ", "end": "", "names": "snake"}


def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


class Syntax:
    """Each spelling is a format string over the operands. A language without `length` skips `with_lengths`."""

    def __init__(self, spellings: dict[str, str]) -> None:
        self._spellings = _COMMON | spellings

    def statements(self, statements: Iterable[Statement]) -> str:
        """Gives the lines of a function's body, indented once."""
        return "\n".join(self._spellings["indent"] + line for line in self._lines(statements))

    def expression(self, value: Value) -> str:
        node = expression_of(value)
        if node.operator == "literal":
            (number,) = node.operands
            return self._spellings["lowest"] if number == -math.inf else repr(number)
        if node.operator == "name":
            return camel_case(node.operands[0]) if self._spellings["names"] == "camel" else str(node.operands[0])
        if node.operator == "constant":
            return self._spellings["constant"].format(*node.operands)
        if node.operator not in _LEVELS:
            return self._spellings[node.operator].format(*map(self.expression, node.operands))
        first, second = node.operands
        # Compilers warn of `and` beside `or` without parentheses.
        is_chain = _LEVELS[node.operator] > 1 or first.operator == node.operator
        left = self._operand(first, _LEVELS[node.operator] - is_chain)
        right = self._operand(second, _LEVELS[node.operator])
        return f"{left} {self._spellings.get(node.operator, node.operator)} {right}"

    def numbers(self, values: Array, float_suffix: str = "") -> str:
        """Gives an array's entries, indented once. NumPy prints the fewest digits that give the same float back."""
        suffix = float_suffix if values.dtype == "float32" else ""
        rows = (values[start : start + 8] for start in range(0, len(values), 8))
        lines = (" ".join(f"{value!s}{suffix}," for value in row) for row in rows)
        return textwrap.indent("\n".join(lines), self._spellings["indent"])

    def _operand(self, node: Expression, enclosed_up_to: int) -> str:
        text = self.expression(node)
        return f"({text})" if _LEVELS.get(node.operator, math.inf) <= enclosed_up_to else text

    def _lines(self, statements: Iterable[Statement]) -> Iterator[str]:
        for primitive, operands, body, message in statements:
            if primitive == "with_lengths":
                yield from self._lines(body if "length" in self._spellings else ())
                continue
            texts = list(map(self.expression, operands))
            if primitive == "require":
                text = json.dumps(message)
                texts[1:] = [self._spellings["join"].format(text, texts[1]) if texts[1:] else text]
            inner = list(self._lines(body))
            if primitive in ("loop", "if") and not inner:
                continue
            yield from self._spellings[primitive].format(*texts).splitlines()
            yield from (self._spellings["indent"] + line for line in inner)
            if inner and self._spellings["end"]:
                yield self._spellings["end"]
