"""The lines of a live game's protocol. An answer has the names and the accepted forms of a logged step."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct

from rlrun.data.steps import TYPES, LineDecoder, LineFault, exact_id, plain_name

RESET = b'{"Reset":%d}'
WAIT = b"null"
MAX_AXES = 1024
_TYPES = {
    **{name: TYPES[name] for name in ("State", "Actions", "Reward", "Done", "Truncated")},
    "Player": Annotated[int, Meta(ge=-(2**31), lt=2**31)],
    # These are decoded only where they are used.
    "Info": Raw,
    "Suggested": Raw,
    "Axes": Raw,
}
_NAMES = {name.lower() for name, kind in _TYPES.items() if kind is not Raw}  # A game's own log may have the others.
_USUAL_START = re.compile(rb'\{"(%b)"' % "|".join(_NAMES).encode(), re.IGNORECASE)
_LIST_START = re.compile(rb"\s*\[(?:\s*null\s*,)*+\s*")
_LOOSE_KEY = re.compile(r"""[{,][\s"']*+([\w -]{1,40})["']?\s*[:=]""")


class Answer(Struct):
    """The fields as the game wrote them. One that is missing is `UNSET` or None, and both are false."""

    state: Any = UNSET
    actions: Any = UNSET
    reward: Any = UNSET
    """A number, or in a turn-based game a list with one for each player."""
    done: Any = UNSET
    truncated: Any = UNSET
    player: Any = UNSET
    raw_info: Any = UNSET
    raw_suggested: Any = UNSET
    raw_axes: Any = UNSET

    def require_whole(self, follows_reset: bool) -> None:
        """Checks all but what the answer offers to do, which is `Actions` or `Axes`."""
        if self is NULL:
            raise LineFault("the answer is null, which only an arena that was sent null may give")
        if follows_reset:
            if self.done or self.truncated:
                raise LineFault("the episode ended at its reset; an episode needs at least one step")
        elif self.reward is None or self.reward is UNSET:
            raise LineFault("Reward is missing")
        elif self.done:
            if self.truncated:
                raise LineFault("Done and Truncated are both true; set Done only where the episode ended for good")
            return
        elif self.done is not False and not self.truncated:
            raise LineFault("Done is missing")
        if not self.state:
            raise missing("State")

    @property
    def has_player(self) -> bool:
        return type(self.player) is int

    def info(self) -> dict[str, Any]:
        """Decodes `Info`. One that is no object counts as empty, like any other unknown field."""
        info = _decoded("Info", self.raw_info, Any)
        return info if isinstance(info, dict) else {}

    def suggested(self) -> int | None:
        written = _decoded("Suggested", self.raw_suggested, TYPES["SelectedAction"] | None)
        return None if written is None else exact_id(written, "Suggested")

    def axes(self) -> int | None:
        count: int | None = _decoded("Axes", self.raw_axes, int | None)
        if count is not None and not 1 <= count <= MAX_AXES:
            raise LineFault(f"Axes is {count}, and must be the number of controls, from 1 to {MAX_AXES:,}")
        return count


NULL = Answer()
"""What an arena gives while it waits."""


class Framing:
    """Writes requests and reads answers: one on each line, or with `arenas` a list that has an entry for each."""

    def __init__(self, arenas: int | None) -> None:
        self._arenas = arenas
        self._values = LineDecoder(_TYPES)

    def line_of(self, requests: list[bytes]) -> bytes:
        """Arenas beyond the last request wait."""
        if not self._arenas:
            return requests[0] + b"\n"
        return b"[%b]\n" % b",".join(requests + [WAIT] * (self._arenas - len(requests)))

    def answers_in(self, line: bytes) -> list[Answer]:
        if line.lstrip().startswith(b"[") != bool(self._arenas):
            if self._arenas:
                raise LineFault("with env.arenas, the answer must be a list with an entry for each arena")
            raise LineFault("the answer is a list, which needs env.arenas")
        if not self._arenas:
            return [Answer(*self._values(line))]
        answers = [Answer(*values) if values else NULL for values in self._values.each(line)]
        if len(answers) != self._arenas:
            raise LineFault(f"the answer is a list of {len(answers)}, and env.arenas is {self._arenas}")
        return answers

    def is_answer(self, line: bytes) -> bool:
        return is_answer(line) or bool(self._arenas and is_list_of_answers(line))

    def hides_answer(self, line: bytes, follows_reset: bool) -> bool:
        """Says whether a faultless answer follows other text on this line."""
        starts = [found.start() for found in re.finditer(rb"\[\s*(\{|null)", line)] if self._arenas else []
        rest = line[starts[0] if starts else line.rfind(b"{") :]
        try:
            answers = [one for one in self.answers_in(rest) if one is not NULL] if self.is_answer(rest) else []
            for answer in answers:
                answer.require_whole(follows_reset)
        except LineFault:
            return False
        return any(answer.done or answer.actions or answer.raw_axes for answer in answers)


def missing(name: str) -> LineFault:
    return LineFault(f"{name} is missing or empty; only an answer with Done true may leave it out")


def selecting(written: int | str) -> bytes:
    """Gives the request for an id. One that came in quotes goes back in quotes, since the game may round numbers."""
    if isinstance(written, str):
        return b'{"SelectedAction":"%b"}' % written.encode()
    return b'{"SelectedAction":%d}' % written


def steering(values: Sequence[bytes]) -> bytes:
    return b'{"Axes":[%b]}' % b",".join(values)


def is_answer(line: bytes) -> bool:
    """Says whether a line is meant as an answer, even a faulty one: it starts with a brace and has one of the names."""
    if _USUAL_START.match(line):
        return True
    return line.lstrip().startswith(b"{") and _has_names(line, is_list=False)


def is_list_of_answers(line: bytes) -> bool:
    if not (start := _LIST_START.match(line)):
        return False
    if _USUAL_START.match(line, start.end()) or line[start.end() :].split() in ([b"null]"], [b"null", b"]"]):
        return True
    return line.startswith(b"{", start.end()) and _has_names(line, is_list=True)


def _has_names(line: bytes, is_list: bool) -> bool:
    keys: Iterable[str]
    try:
        entries = msgspec.json.decode(line if is_list else b"[%b]" % line, type=list[dict[str, Raw] | None])
        keys = (key for entry in entries for key in entry or ())
    except (ValueError, RecursionError):  # It may be a dictionary as the game's language prints one.
        keys = _LOOSE_KEY.findall(line.decode(errors="replace"))
    return not _NAMES.isdisjoint(map(plain_name, keys))


def _decoded(name: str, raw: Any, kind: Any) -> Any:
    try:
        return None if raw is UNSET else msgspec.json.decode(raw, type=kind, strict=False)
    except ValueError as error:
        raise LineFault(f"{name}: {error}") from None
