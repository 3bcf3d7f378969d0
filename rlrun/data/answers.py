"""The lines of a live game's protocol. An answer has the names and the accepted forms of a logged step."""

import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Raw

from rlrun.data.steps import TYPES, Float32, LineDecoder, LineFault, distinct_ids, plain_name

RESET = b'{"Reset":%d}\n'
_TYPES = {
    "State": TYPES["State"],
    "Actions": TYPES["Actions"],
    "Reward": Float32 | list[Float32],
    "Done": bool,
    "Truncated": bool,
    "Player": Annotated[int, Meta(ge=-(2**31), lt=2**31)],
    "Info": Raw,  # It is decoded only where an episode ends.
}
_NAMES = {name.lower() for name in _TYPES} - {"info"}  # A line of a game's own log may have that name too.
_USUAL_START = re.compile(rb'\{"(%b)"' % "|".join(_NAMES).encode(), re.IGNORECASE)
_LOOSE_KEY = re.compile(r"""[{,][\s"']*+([\w -]{1,40})["']?\s*[:=]""")


class Answer(NamedTuple):
    state: tuple[float, ...] | None
    ids: "array[int] | None"
    """After `Done` there are none, and there may be no state."""
    reward: Any
    """A number, or in a turn-based game a list with one for each player."""
    done: bool
    truncated: bool
    player: int | None
    raw_info: Any = UNSET
    written: Sequence[int | str] = ()
    """The ids as the game wrote them."""

    def info(self) -> dict[str, Any]:
        """Decodes `Info`. One that is no object counts as empty, like any other unknown field."""
        if self.raw_info is UNSET:
            return {}
        try:
            info = msgspec.json.decode(self.raw_info)
        except ValueError as error:
            raise LineFault(f"Info: {error}") from None
        return info if isinstance(info, dict) else {}

    def request_for(self, position: int) -> bytes:
        """Selects `ids[position]`. An id that came in quotes goes back in quotes, since the game may round numbers."""
        assert self.ids
        if len(self.written) == len(self.ids):
            chosen = self.written[position]
        else:  # Some id is listed twice.
            chosen = next(one for one in self.written if int(one) == self.ids[position])
        if isinstance(chosen, str):
            return b'{"SelectedAction":"%b"}\n' % chosen.encode()
        return b'{"SelectedAction":%d}\n' % chosen


class AnswerParser:
    def __init__(self) -> None:
        self._values = LineDecoder(_TYPES)

    def __call__(self, line: bytes, follows_reset: bool) -> Answer:
        state, actions, reward, done, truncated, player, info = self._values(line)
        if follows_reset:
            if done or truncated:
                raise LineFault("the episode ended at its reset; an episode needs at least one step")
        elif reward is None or reward is UNSET:
            raise LineFault("Reward is missing")
        elif done and truncated:
            raise LineFault("Done and Truncated are both true; set Done only where the episode ended for good")
        elif done:
            return Answer(state or None, None, reward, True, False, None, info)
        elif done is not False and not truncated:
            raise LineFault("Done is missing")
        if not (state and actions):
            missing = "Actions" if state else "State"
            raise LineFault(f"{missing} is missing or empty; only an answer with Done true may leave it out")
        player = None if player is UNSET else player
        return Answer(state, distinct_ids(actions), reward, False, bool(truncated), player, info, actions)


def is_answer(line: bytes) -> bool:
    """Says whether a line is meant as an answer, even a faulty one: it starts with a brace and has one of the names."""
    if _USUAL_START.match(line):
        return True
    if not line.lstrip().startswith(b"{"):
        return False
    keys: Iterable[str]
    try:
        keys = msgspec.json.decode(line, type=dict[str, Raw])
    except (ValueError, RecursionError):  # It may be a dictionary as the game's language prints one.
        keys = _LOOSE_KEY.findall(line.decode(errors="replace"))
    return not _NAMES.isdisjoint(map(plain_name, keys))


def hides_answer(line: bytes, follows_reset: bool) -> bool:
    """Says whether a faultless answer follows other text on this line."""
    _, brace, rest = line.rpartition(b"{")
    if not is_answer(brace + rest):
        return False
    try:
        AnswerParser()(brace + rest, follows_reset)
    except LineFault:
        return False
    return True
