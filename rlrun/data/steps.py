"""Parses one line of JSON into a checked step."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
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
    "Reward": Float32 | list[Float32],
    "Done": bool,
    "Truncated": bool,
    "Player": Raw,
}
_NUMBER = re.compile(rb'"?([-+.\d]+|true|false)"?')
_SEAT = re.compile(rb'"?(\d{1,9})(\.0+)?"?')
NEEDS_SEATS = (
    "give Player as the seat to move, from 0, and Reward as a list with an entry for each seat. "
    "With one player, rename that field"
)
_HAS_AXES = (
    "the line has Axes, and logs of continuous controls cannot be learned offline; "
    "train in the game, or log a list of Actions"
)
_NO_NUMBER = "must be a finite number within float32's range"
_PLAIN_WORDS = {
    r"Expected `float` [<>].*|Number out of range": _NO_NUMBER,
    r"Expected `int \| float \| str.*`, got": "expected an id, got",
    r"Expected `(\w+).*`, got": r"expected `\1`, got",
}


class LineFault(Exception):
    """What is wrong with a line. The caller adds the file and the line's number."""


class EntryFault(LineFault):
    """What is wrong with one entry of a list, counted from 0."""

    def __init__(self, entry: int, problem: str) -> None:
        super().__init__(problem)
        self.entry = entry


class UnusableLog(LineFault):
    """The line shows that none of its file's lines can be used."""


class LoggedStep(NamedTuple):
    state: tuple[float, ...]
    ids: "array[int]"
    selected: int  # a position in `ids`
    reward: float  # at a table, the mover's
    done: bool
    truncated: bool
    missing: str | None  # a name that only an episode's closing line may lack
    player: int | None = None
    player_reward: Sequence[float] = ()


class StepParser:
    """`name` is the last line's `Player` where that is no seat's number."""

    def __init__(self) -> None:
        self.name: bytes | None = None
        self._values = LineDecoder(TYPES | {"Axes": Raw})

    def __call__(self, line: bytes) -> LoggedStep:
        state, actions, selected, reward, done, truncated, player, axes = self._values(line)
        self.name = seat = None
        if player is not UNSET and (written := bytes(player)) != b"null":
            if _NUMBER.fullmatch(written) or type(reward) is list:
                seat = _seat_of(written)
            else:
                self.name = written
        rewards: Sequence[float] = ()
        if seat is not None or type(reward) is list:
            rewards = _rewards_of(seat, reward, is_needed=not truncated)
            reward = rewards[seat or 0] if rewards else None
        if not state:
            raise LineFault("State is missing or empty")
        if not actions:
            if axes:
                raise UnusableLog(_HAS_AXES)
            raise LineFault("Actions is missing or empty; a closing line needs its legal list too")
        ids = distinct_ids(actions)
        if truncated:
            if done:
                raise LineFault("Done and Truncated are both true; set Done only where the episode ended for good")
            return LoggedStep(state, ids, 0, reward or 0.0, False, True, None, seat, rewards)
        if done is None or done is UNSET:
            raise LineFault("Done is missing")
        if selected is None or selected is UNSET:
            return LoggedStep(state, ids, 0, 0.0, done, False, "SelectedAction", seat, rewards)
        try:
            position = ids.index(exact_id(selected, "SelectedAction"))
        except ValueError:
            raise LineFault(f"SelectedAction {selected} is not in Actions") from None
        missing = None if isinstance(reward, float) else "Reward"
        return LoggedStep(state, ids, position, reward or 0.0, done, False, missing, seat, rewards)


def _seat_of(written: bytes) -> int:
    if not (found := _SEAT.fullmatch(written)):
        raise UnusableLog(f"Player is {written[:40].decode(errors='replace')}; {NEEDS_SEATS}")
    return int(found[1])


def _rewards_of(seat: int | None, reward: Any, is_needed: bool) -> Sequence[float]:
    """Checks the `Reward` of a line that has a seat, or a list. A closing line may have none."""
    if seat is None:
        raise LineFault("Reward is a list, which only a line that names a Player may have")
    if type(reward) is not list:
        if is_needed and isinstance(reward, float):
            raise UnusableLog(f"the line names a Player, and its Reward is one number; {NEEDS_SEATS}")
        return ()
    if len(reward) < 2:
        raise LineFault("Reward must be a list with an entry for each of two or more players")
    if seat >= len(reward):
        raise LineFault(f"Player is {seat}, and must be from 0 to {len(reward) - 1}, since Reward has {len(reward)}")
    return reward


class LineDecoder:
    """Decodes straight into values of these `types`, with a decoder that is rebuilt for the names that lines use."""

    def __init__(self, types: dict[str, Any]) -> None:
        self._types = tuple(types.values())
        self._names = {name.lower(): name for name in types}
        self._spelling = {name: name for name in types}
        self._decode, self._decode_list = _decoders(self._types, tuple(types))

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

    def each(self, line: bytes) -> list[tuple[Any, ...]]:
        """Decodes a list of objects, in which null gives no values. An unusual list goes entry by entry."""
        try:
            rows = [astuple(entry) if entry else () for entry in self._decode_list(line)]
        except (ValueError, RecursionError):
            return self._each_alone(line)
        values = list(chain.from_iterable(rows))
        if (colons := _colons_in(line) - len(values) + values.count(UNSET)) and colons > _colons_in_raw(values):
            return self._each_alone(line)
        count = len(self._types)
        return [row[:count] for row in rows]

    def _each_alone(self, line: bytes) -> list[tuple[Any, ...]]:
        try:
            entries = list(map(bytes, msgspec.json.decode(line, type=list[Raw])))
        except (ValueError, RecursionError) as error:
            raise LineFault(_invalid_json(error, line)) from None
        rows = []
        for place, entry in enumerate(entries):
            try:
                rows.append(() if entry == b"null" else self(entry))
            except LineFault as fault:
                raise EntryFault(place, str(fault)) from None
        return rows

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
        self._decode, self._decode_list = _decoders(self._types, (*self._spelling.values(), *others))
        return msgspec.json.encode({key: fields[key] for key in spelling.values()})

    def _known_name(self, key: str) -> str | None:
        return self._names.get(plain_name(key))

    def _refuse_repeated_names(self, line: bytes, values: tuple[Any, ...]) -> None:
        """Looks for a repeated name in lines with more colons than values. msgspec would silently keep the last."""
        colons = _colons_in(line) - len(values) + values.count(UNSET)
        if colons and colons > _colons_in_raw(values):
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


def _colons_in(line: bytes) -> int:
    return len(line) - len(line.replace(b":", b""))  # This is several times as fast as `count`.


def _colons_in_raw(values: Iterable[Any]) -> int:
    return sum(bytes(value).count(b":") for value in values if type(value) is Raw)


@lru_cache(64)
def _decoders(known: tuple[Any, ...], keys: tuple[str, ...]) -> list[Callable[[bytes], Any]]:
    """Gives a decoder for one object, and one for a list of objects and nulls.

    `keys` spells the names of the `known` types in their order, and goes on with the names to ignore.
    """
    types = [*(kind if kind is Raw else kind | None for kind in known), *[Raw] * (len(keys) - len(known))]
    fields = [(f"field{place}", kind, UNSET) for place, kind in enumerate(types)]
    rename = {field[0]: key for field, key in zip(fields, keys, strict=True)}
    struct: Any = msgspec.defstruct("Line", fields, rename=rename, forbid_unknown_fields=True)
    return [msgspec.json.Decoder(kind, strict=False).decode for kind in (struct, list[struct | None])]


def distinct_ids(actions: list[Any]) -> "array[int]":
    if len(actions) > MAX_ACTIONS:
        raise LineFault(f"Actions lists {len(actions):,} ids, and the limit is {MAX_ACTIONS:,}")
    try:
        ids = array("Q", actions)
    except (TypeError, OverflowError):
        actions = [exact_id(action, "Actions") for action in actions]
        ids = array("Q", actions)
    return ids if len(set(actions)) == len(actions) else array("Q", dict.fromkeys(actions))


def exact_id(written: _Id, name: str) -> int:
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
