"""The lines of a live game's protocol. An answer has the names and the accepted forms of a logged step."""

from array import array
from typing import Annotated, Any, NamedTuple

from msgspec import UNSET, Meta

from rlrun.data.steps import TYPES, LineDecoder, LineFault, Number, distinct_ids

RESET, SELECT = b'{"Reset":%d}\n', b'{"SelectedAction":%d}\n'
_TYPES = {
    "State": TYPES["State"],
    "Actions": TYPES["Actions"],
    "Reward": Number | list[Number],
    "Done": bool,
    "Truncated": bool,
    "Player": Annotated[int, Meta(ge=-(2**31), lt=2**31)],
}


class Answer(NamedTuple):
    state: tuple[float, ...] | None
    ids: "array[int] | None"
    """After `Done` there are none, and there may be no state."""
    reward: Any
    """A number, or in a turn-based game a list with one for each player."""
    done: bool
    truncated: bool
    player: int | None


class AnswerParser:
    def __init__(self) -> None:
        self._values = LineDecoder(_TYPES)

    def __call__(self, line: bytes, follows_reset: bool) -> Answer:
        state, actions, reward, done, truncated, player = self._values(line)
        if follows_reset:
            if done or truncated:
                raise LineFault("the episode ended at its reset; an episode needs at least one step")
        elif reward is None or reward is UNSET:
            raise LineFault("Reward is missing")
        elif done and truncated:
            raise LineFault("Done and Truncated are both true; set Done only where the episode ended for good")
        elif done:
            return Answer(state or None, None, reward, True, False, None)
        elif done is not False and not truncated:
            raise LineFault("Done is missing")
        if not (state and actions):
            missing = "Actions" if state else "State"
            raise LineFault(f"{missing} is missing or empty; only an answer with Done true may leave it out")
        return Answer(state, distinct_ids(actions), reward, False, bool(truncated), None if player is UNSET else player)
