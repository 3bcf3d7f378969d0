"""The errors that a user can act on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class RlrunError(Exception):
    """An error whose message names the cause and the remedy."""

    exit_status = 1


class UserError(RlrunError):
    """The user's config, file or folder is at fault."""

    exit_status = 2


class ConfigError(UserError):
    """One setting is at fault. Whoever knows where it was written fills in `place`."""

    def __init__(self, key: str, problem: str, place: str = "") -> None:
        super().__init__(key, problem, place)
        self.key, self.problem, self.place = key, problem, place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, self.key, self.problem) if part)


class DamagedFileError(UserError):
    """A file of weights or a checkpoint is not as it was written."""


class RunError(RlrunError):
    """The run failed under way."""


class GameLeft(RunError):
    """A live game has closed its connection, and its episodes are lost. `wait` returns once it is back."""

    def __init__(self, problem: str, wait: Callable[[], object] = lambda: None) -> None:
        super().__init__(problem)
        self.wait = wait

    def __reduce__(self) -> tuple[Any, ...]:
        return RunError, self.args  # Another process cannot wait for this one's port.


class UserCodeError(RunError):
    """The user's environment or function raised. Its traceback is the `__cause__`."""


class CannotBuildError(UserCodeError):
    """The environment's constructor failed. With `after_others`, this process had closed an environment before."""

    def __init__(self, problem: str, after_others: bool = False) -> None:
        super().__init__(problem)
        self.after_others = after_others


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. The checkpoint is saved, and `result` is the run's `TrainResult`."""

    def __init__(self, signal_number: int, result: Any) -> None:
        super().__init__(signal_number, result)
        self.signal_number, self.result = signal_number, result


USER_FAULTS = (Exception, SystemExit)
"""What to catch around the user's code, and pass to `raised_by`."""


def raised_by(culprit: str, error: BaseException) -> UserCodeError:
    if isinstance(error, SystemExit):
        return UserCodeError(f"{culprit} called sys.exit({'' if error.code is None else repr(error.code)})")
    return UserCodeError(f"{culprit} raised {type(error).__name__}: {error}")


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Report what the block raises as a fault of the user's code."""
    try:
        yield
    except RlrunError:
        raise
    except USER_FAULTS as error:
        raise raised_by(culprit, error) from error


def install_hint(extra: str) -> str:
    return f"install the `{extra}` extra: pip install '.[{extra}]' in rlrun's source folder"
