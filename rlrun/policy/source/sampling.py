"""From values to probabilities, and from those to a choice, in primitives. It is the twin of `policy/skill.py`."""

from collections.abc import Callable

from rlrun.policy.skill import LEAST_PROBABILITY, LEAST_TEMPERATURE, MODULUS, MULTIPLIER, NOISE, SEEDS
from rlrun.policy.source.arguments import Arguments
from rlrun.policy.source.primitives import Code, Expression, Index, View, call

IsLegal = Callable[[Index], Expression]


class Best:
    """Keeps the highest value so far and its index, or -1. Of equal values, the first counts."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.index = code.variable("best", -1, "int")
        self.value = code.variable("best_value", 0.0)

    def offer(self, index: Index, value: Expression) -> None:
        with self._code.when((self.index < 0) | (value > self.value)):
            self._code.set(self.index, index)
            self._code.set(self.value, value)

    def require_any(self) -> None:
        self._code.require(self.index >= 0, "no action is legal")


class Sampling:
    """The statements that follow once the best legal choice is known. Call `apply` for each of the `branches`."""

    def __init__(self, code: Code, given: Arguments, branches: int = 1) -> None:
        self._code = code
        self._given = given
        self._random = code.variable("random", given.random)
        self._temperature = given.temperature * branches
        seed = call("floor", given.random * float(SEEDS)) + 1
        self._state = code.variable("generator", seed) if branches > 1 else None

    def apply(self, best: Best, scores: View, count: Index, is_legal: IsLegal) -> None:
        """Replaces `count` values in `scores` by probabilities, and `best.index` by the choice that is drawn."""
        self._write_probabilities(best, scores, count, is_legal)
        code = self._code
        before = code.variable("before", 0.0)
        for i in code.loop(count):
            with code.when((scores[i] > LEAST_PROBABILITY) & (before <= self._random)):
                code.set(best.index, i)
                code.add(before, scores[i])
        if state := self._state:
            code.set(state, state * float(MULTIPLIER))
            code.set(state, state - call("floor", state / MODULUS) * float(MODULUS))
            code.set(self._random, state / MODULUS)

    def _write_probabilities(self, best: Best, scores: View, count: Index, is_legal: IsLegal) -> None:
        code, skill = self._code, self._given.skill
        divisor = self._divisor_of_lapse(best, scores, count, is_legal)

        def own(i: Index) -> Expression:
            if self._temperature:
                return call("exp", (scores[i] - best.value) / self._temperature)
            weight = code.variable("weight", 0.0)
            with code.when(best.index.equals(i)):
                code.set(weight, 1.0)
            return weight

        def lapse(i: Index) -> Expression:
            return call("exp", (scores[i] - best.value) * skill / divisor)

        own_total = code.variable("total", 0.0)
        lapse_total = code.variable("total", 0.0)
        for i in code.loop(count):
            with code.when(is_legal(i)):
                code.add(own_total, own(i))
                code.add(lapse_total, lapse(i))
        share = code.variable("share", skill * call("sqrt", skill))
        for i in code.loop(count):
            probability = code.variable("probability", 0.0)
            with code.when(is_legal(i)):
                code.set(probability, share * own(i) / own_total + (1 - share) * lapse(i) / lapse_total)
            code.set(scores[i], probability)

    def _divisor_of_lapse(self, best: Best, scores: View, count: Index, is_legal: IsLegal) -> Expression:
        """Gives a lapse's temperature times the skill."""
        code, given = self._code, self._given
        gaps = code.variable("gaps", 0.0)
        legal_count = code.variable("count", 0.0)
        for i in code.loop(count):
            with code.when(is_legal(i)):
                code.add(gaps, best.value - scores[i])
                code.add(legal_count, 1)
        added = call("sqrt", gaps / legal_count * given.value_unit) * NOISE
        return code.variable("divisor", call("max", given.skill * self._temperature + added, LEAST_TEMPERATURE))
