"""Parses one line of JSON into a checked step."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Raw
from msgspec.structs import astuple

from rlrun.spaces.id_lists import MAX_ACTIONS

_MAX_OTHERS = 100  # With more unknown fields than this, every line is decoded the slow way.
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # This is the least number that rounds to infinity.

Float32 = Annotated[float, Meta(gt=-_FLOAT32_OVERFLOW, lt=_FLOAT32_OVERFLOW)]  # The bounds refuse NaN too.
_Id = int | float | str  # Asked for an int, msgspec would silently convert 3.0 or "1e3".
TYPES: dict[str, Any] = {
    "State": tuple[Float32, ...],
    "Actions": list[_Id],
    "SelectedAction": _Id,
    "Reward": Float32 | list[Any],  # A list is decoded too, so that the error can name the line's Player.
    "Done": bool,
    "Truncated": bool,
    "Player": Raw,
}
_SEAT = re.compile(rb'"?([-+.\d]+|true|false)"?')
_NO_NUMBER = "must be a finite number within float32's range"
_PLAIN_WORDS = {
    r"Expected `float` [<>].*|Number out of range": _NO_NUMBER,
    r"Expected `int \| float \| str.*`, got": "expected an id, got",
    r"Expected `(\w+).*`, got": r"expected `\1`, got",
}


class LineFault(Exception):
    """What is wrong with a line. The caller adds the file and the line's number."""


class NamesPlayer(LineFault):
    """The log is of a turn-based game, so none of its lines can be used."""

    def __str__(self) -> str:
        return (
            "the line names a Player, and logs of several players cannot be learned; log one player's steps without "
            "it, each with the rewards that this player got until its next turn. With one player, rename that field"
        )


class LoggedStep(NamedTuple):
    state: tuple[float, ...]
    ids: "array[int]"
    selected: int  # a position in `ids`
    reward: float
    done: bool
    truncated: bool
    missing: str | None  # a name that only an episode's closing line may lack


class StepParser:
    """`player` is the last line's `Player` where that is a name. A seat's number is refused."""

    def __init__(self) -> None:
        self.player: bytes | None = None
        self._values = LineDecoder(TYPES)

    def __call__(self, line: bytes) -> LoggedStep:
        state, actions, selected, reward, done, truncated, player = self._values(line)
        self.player = None if player is UNSET or bytes(player) == b"null" else bytes(player)
        if self.player and (_SEAT.fullmatch(self.player) or type(reward) is list):
            raise NamesPlayer
        if type(reward) is list:
            raise LineFault("Reward: expected `float`, got `array`")
        if not state:
            raise LineFault("State is missing or empty")
        if not actions:
            raise LineFault("Actions is missing or empty; a closing line needs its legal list too")
        ids = distinct_ids(actions)
        if truncated:
            if done:
                raise LineFault("Done and Truncated are both true; set Done only where the episode ended for good")
            return LoggedStep(state, ids, 0, reward or 0.0, False, True, None)
        if done is None or done is UNSET:
            raise LineFault("Done is missing")
        if selected is None or selected is UNSET:
            return LoggedStep(state, ids, 0, 0.0, done, False, "SelectedAction")
        try:
            position = ids.index(_exact_id(selected, "SelectedAction"))
        except ValueError:
            raise LineFault(f"SelectedAction {selected} is not in Actions") from None
        return LoggedStep(
            state, ids, position, reward or 0.0, done, False, None if isinstance(reward, float) else "Reward"
        )


class LineDecoder:
    """Decodes straight into values of these `types`, with a decoder that is rebuilt for the names that lines use.

    The `Raw` types must come last.
    """

    def __init__(self, types: dict[str, Any]) -> None:
        self._types = tuple(types.values())
        self._names = {name.lower(): name for name in types}
        self._typed_count = sum(kind is not Raw for kind in self._types)
        self._spelling = {name: name for name in types}
        self._decode = _decoder(self._types, tuple(types))

    def __call__(self, line: bytes) -> tuple[Any, ...]:
        try:
            try:
                values = astuple(self._decode(line))
            except msgspec.ValidationError:  # The line may only have a name that this decoder does not know.
                known = self._learn_names(line)
                values = astuple(self._decode(known))
            self._refuse_repeated_names(line, values)
        except msgspec.ValidationError as error:
            raise LineFault(_invalid_value(error)) from None
        except (ValueError, RecursionError) as error:
            raise LineFault(_invalid_json(error, line)) from None
        return values[: len(self._types)]

    def _learn_names(self, line: bytes) -> bytes:
        """Rebuilds the decoder for this line's field names, and returns the line without its unknown fields.

        They are removed because a decoder cannot take every name, nor any number of names.
        """
        fields = msgspec.json.decode(line, type=dict[str, Raw])
        spelling: dict[str, str] = {}
        others = []
        for key in fields:
            if (name := self._known_name(key)) is None:
                others.append(key)
            elif spelling.setdefault(name, key) != key:
                raise LineFault(f"{name} is there twice, as {spelling[name]} and as {key}; keep one")
        self._spelling |= spelling
        others = [key for key in others[:_MAX_OTHERS] if not re.search(r'["\\\0-\x1f]', key)]
        self._decode = _decoder(self._types, (*self._spelling.values(), *others))
        return msgspec.json.encode({key: fields[key] for key in spelling.values()})

    def _known_name(self, key: str) -> str | None:
        return self._names.get(plain_name(key))

    def _refuse_repeated_names(self, line: bytes, values: tuple[Any, ...]) -> None:
        """Looks for a repeated name in lines with more colons than values. msgspec would silently keep the last."""
        colons = len(line) - len(line.replace(b":", b""))  # This is several times as fast as `count`.
        for raw in values[self._typed_count :]:
            colons -= bytes(raw).count(b":") if raw else 0
        if colons > len(values) - values.count(UNSET):
            pairs = json.loads(line.decode(errors="replace"), object_pairs_hook=list)
            for key, count in Counter(key for key, _ in pairs).items():
                if count > 1 and self._known_name(key):
                    raise LineFault(f"{key} is there twice; keep one")


def plain_name(key: str) -> str:
    """Gives one form for all accepted spellings of a name."""
    return re.sub(r"[ _-]", "", key.lower())


def ends_episode(faulty_line: bytes) -> bool:
    """Says whether a faulty line ends its episode. It searches the text, since the line may not be valid JSON.

    In doubt the answer is no, so that the rest of an episode is never taken for a whole one.
    """

    def says(name: bytes, value: bytes) -> bool:
        return bool(re.search(rb'"%b"\s*:\s*"?(%b)\b' % (name, value), faulty_line, re.IGNORECASE))

    return says(b"truncated", b"true|1") or (says(b"done", b"true|1") and not says(b"done", b"false|0"))


@lru_cache(64)
def _decoder(known: tuple[Any, ...], keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    """`keys` spells the names of the `known` types in their order, and goes on with the names to ignore."""
    types = [*(kind if kind is Raw else kind | None for kind in known), *[Raw] * (len(keys) - len(known))]
    fields = [(f"field{place}", kind, UNSET) for place, kind in enumerate(types)]
    rename = {field[0]: key for field, key in zip(fields, keys, strict=True)}
    struct = msgspec.defstruct("Line", fields, rename=rename, forbid_unknown_fields=True)
    return msgspec.json.Decoder(struct, strict=False).decode


def distinct_ids(actions: list[Any]) -> "array[int]":
    if len(actions) > MAX_ACTIONS:
        raise LineFault(f"Actions lists {len(actions):,} ids, and the limit is {MAX_ACTIONS:,}")
    try:
        ids = array("Q", actions)
    except (TypeError, OverflowError):
        actions = [_exact_id(action, "Actions") for action in actions]
        ids = array("Q", actions)
    return ids if len(set(actions)) == len(actions) else array("Q", dict.fromkeys(actions))


def _exact_id(written: _Id, name: str) -> int:
    if isinstance(written, str) and re.fullmatch(r"[0-9]{1,20}", written):
        written = int(written)
    if isinstance(written, float):
        raise LineFault(f"{name}: {written} is written as a float, which loses bits; write all of an id's digits")
    if isinstance(written, str) or not 0 <= written < 2**64:
        raise LineFault(f"{name}: {written!r:.40} is no id; ids are whole numbers from 0 to 2**64 - 1")
    return written


def _invalid_value(error: msgspec.ValidationError) -> str:
    problem, _, key = str(error).partition(" - at `$.")
    for pattern, words in _PLAIN_WORDS.items():
        problem = re.sub(pattern, words, problem)
    return f"{key.removesuffix('`') or 'the line'}: {problem}"


def _invalid_json(error: Exception, line: bytes) -> str:
    if isinstance(error, RecursionError):
        return "the line is nested too deeply"
    if line.count(b"{") > line.count(b"}"):
        return "the line is cut short; complete it or remove it"
    if place := re.search(r"\(byte (\d+)\)", str(error)):
        byte = int(place[1])
        if re.match(rb"-?(nan|inf|\xe2\x88\x9e)", line[max(byte - 1, 0) :].lstrip(b"[,: "), re.IGNORECASE):
            return f"the value at byte {byte} {_NO_NUMBER}"
        return f"{error}, near {line[max(byte - 20, 0) : byte + 20].decode(errors='replace').strip()!r}"
    return f"the line is no JSON in UTF-8: {error}"
