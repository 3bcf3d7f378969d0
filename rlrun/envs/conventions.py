"""Checks of what a team or a game returns, with errors that say what came and what was expected."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlrun.errors import USER_FAULTS, raised_by
from rlrun.records import Array


class ConventionError(ValueError):
    """The environment broke its convention."""

    def __init__(self, field: str, came: str, expected: str) -> None:
        super().__init__(f"{field}: got {came}, and expected {expected}")


def call_env(name: str, method: Callable[..., Any], *args: Any, returns: tuple[str, ...] = (), **kwargs: Any) -> Any:
    """Call a method of the user's, and blame it for what it raises. `returns` names the entries of its tuple."""
    try:
        result = method(*args, **kwargs)
    except USER_FAULTS as error:
        raise raised_by(name, error) from error
    return require_fields(name, result, returns) if returns else result


def require_fields(name: str, result: Any, fields: tuple[str, ...]) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == len(fields)):
        raise ConventionError(f"the result of {name}()", described(result), f"({', '.join(fields)})")
    return result


def described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if value is None or np.isscalar(value) else f"a {type(value).__name__}"


def numbers(field: str, value: Any, agents: int, or_one: bool = False) -> Array:
    """Return `value` as float64, `[agents]`. With `or_one`, a single value stands for every agent."""
    try:
        array = np.array(value, np.float64)
        if or_one and array.size == 1 and value is not None:
            return np.full(agents, array.item())
        if array.shape in ((agents,), (agents, 1)):
            return array.reshape(agents)
    except (TypeError, ValueError):
        pass
    raise ConventionError(field, described(value), f"{'one value, or ' * or_one}shape ({agents},) or ({agents}, 1)")


def reward_of(name: Any, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise ConventionError(f"rewards[{name!r}]", described(value), "one number") from None


def flags(field: str, value: Any, agents: int, or_one: bool = False) -> list[bool]:
    values = [value] * agents if or_one and type(value) is bool else numbers(field, value, agents, or_one).tolist()
    if not {0, 1}.issuperset(values):
        raise ConventionError(field, str(values), "only 0 and 1")
    return [bool(flag) for flag in values]


class Successes(NamedTuple):
    """The values of `is_success` in one step. None stands for no report."""

    own: list[Any]  # what was reported for each agent alone
    shared: Any  # the first value that any info gives


def successes(infos: list[Any], others: Sequence[Any] = ()) -> Successes:
    """Read an info for each agent, and `others` that are no agent's."""
    found = [info.get("is_success") if isinstance(info, Mapping) else None for info in (*infos, *others)]
    return Successes(found[: len(infos)], next((one for one in found if one is not None), None))


def successes_in(info: Any, agents: int) -> Successes:
    """Read a list of infos, or one info that has one value or one for each agent."""
    infos = list(info) if isinstance(info, list | tuple | np.ndarray) else [info]
    if len(infos) == agents:
        return successes(infos)
    nobody = successes([None] * agents, infos)
    has_each = nobody.shared is not None and np.size(nobody.shared) == agents
    return Successes(list(np.ravel(nobody.shared)), None) if has_each else nobody
