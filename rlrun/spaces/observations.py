"""How an observation is stored as a flat row."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rlrun.records import Array
from rlrun.spaces.images import Shrinking, has_channels_first
from rlrun.spaces.nesting import Keys, nest, subscripts
from rlrun.spaces.sets import Rows

_INTEGERS = (int, np.integer)


class Part(Struct, frozen=True):
    """One leaf of an observation space, found at `path` in its Dicts and Tuples.

    A Discrete or MultiDiscrete leaf has `sizes` and `starts`, with the number of choices and the first of each entry.
    A Box of category codes has `codes` and `first_codes` alike, with 0 for an entry that is a number. Codes are stored
    as they come, and the network makes them one-hot. With `guesses_codes`, the space allows other values too.
    """

    path: Keys
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    is_frame: bool = False
    scale: float = 1.0  # A frame's values times this lie between 0 and 1.
    codes: tuple[int, ...] = ()
    first_codes: tuple[int, ...] = ()
    guesses_codes: bool = False
    shrinking: Shrinking | None = None  # If it is set, `shape` is that of the stored image.
    is_screen: bool = False  # The image has the convolutions for a screen, and loses its background first.
    rows: Rows | None = None

    @property
    def given_shape(self) -> tuple[int, ...]:
        """The shape that the environment gives."""
        return self.shrinking.shape if self.shrinking else self.shape

    def has_channels_first(self, setting: str) -> bool:
        return self.shrinking.channels_first if self.shrinking else has_channels_first(self.shape, setting)

    def flat_rows(self, values: Array) -> Array:
        """From `[count, *given_shape]` to `[count, width]`, for a part that is no choice."""
        if self.shrinking:
            return self.shrinking.apply(values, is_bytes=self.stored_as == np.uint8)
        return values.reshape(len(values), -1)

    def as_codes(self, codes: tuple[int, ...], first_codes: tuple[int, ...], is_guess: bool) -> "Part":
        return replace(self, is_frame=False, scale=1.0, codes=codes, first_codes=first_codes, guesses_codes=is_guess)

    def describe_codes(self) -> str:
        ranges = [(first, first + size - 1) for first, size in zip(self.first_codes, self.codes, strict=True) if size]
        some = f" in {len(ranges)} of {self.width} entries" * (len(ranges) < self.width)
        return f"category codes from {min(ranges)[0]} to {max(last for _, last in ranges)}{some}"

    @property
    def width(self) -> int:
        if self.sizes:
            return sum(self.sizes)
        return math.prod(self.shape) + (self.shape[0] if self.rows else 0)

    @property
    def row_width(self) -> int:
        """For a set: the numbers in each row."""
        return math.prod(self.shape[1:])

    def with_room(self, rows: int) -> "Part":
        """For a set: gives it room for this many rows."""
        return replace(self, shape=(rows, *self.shape[1:]))

    @property
    def is_measure(self) -> bool:
        return not (self.sizes or self.is_frame or self.rows or (self.codes and all(self.codes)))

    @property
    def stored_as(self) -> np.dtype[Any]:
        return np.dtype("uint8" if self.is_frame and self.dtype in ("uint8", "bool") else "float32")

    def pick(self, obs: Any) -> Any:
        # Many games return {observation, action_mask} while their space describes only the first of the two.
        if isinstance(obs, Mapping) and "observation" in obs and not (self.path and self.path[0] in obs):
            obs = obs["observation"]
        for key in self.path:
            try:
                obs = obs[key]
            except (LookupError, TypeError):
                raise ValueError(f"the observation has no entry {key!r}") from None
        return obs

    def write(self, obs: Any, row: Array) -> None:
        if (given := self.pick(obs)) is None:
            raise ValueError(f"{self.name} is None, which only a step that terminates may return")
        if self.rows:
            self.rows.write(given, self.shape, row, self.name)
            return
        value = np.asarray(given)
        if value.shape != (shape := self.given_shape) and _long_axes(value.shape) != _long_axes(shape):
            raise ValueError(f"{self.name} has shape {value.shape}, and its space says {shape}")
        if not self.sizes:
            if row.dtype == np.uint8 and value.dtype not in (np.uint8, np.bool_):
                self._require_bytes(value)
            row[:] = self.flat_rows(value[None])[0] if self.shrinking else value.reshape(-1)
            return
        row[:] = 0
        offset = 0
        for choice, start, size in zip(value.flat, self.starts, self.sizes, strict=True):
            row[offset + _index(choice, start, size, self.name)] = 1
            offset += size

    def _require_bytes(self, value: Array) -> None:
        if len(changed := value[~((value >= 0) & (value <= 255) & (value == np.round(value)))]):
            space = (
                f"its space is {self.dtype} of shape {self.given_shape}, which is stored as whole numbers from 0 to 255"
            )
            remedy = "return such numbers, or declare a float32 Box"
            raise ValueError(f"{self.name} holds {changed[0]!s}, and {space}; {remedy}")

    def read(self, row: Array) -> Any:
        if self.rows:
            return self.rows.read(row, self.shape, self.dtype)
        if self.sizes:
            offsets = np.cumsum((0, *self.sizes[:-1]))
            row = np.flatnonzero(row) - offsets + self.starts
        value = row.astype(self.dtype).reshape(self.shape)
        return value.item() if self.sizes and not self.shape else value

    @property
    def name(self) -> str:
        return f"the observation{subscripts(self.path)}"

    def entry_name(self, entry: int) -> str:
        """`entry` counts the part's values in C order."""
        index = ", ".join(map(str, np.unravel_index(entry, self.shape))) if self.shape else ""
        return f"{self.name}[{index}]" if index else self.name


class ObservationSpec(Struct, frozen=True):
    """Describes the row that an observation is stored as.

    A lone Discrete is stored as its index. Any other observation is stored as float32, with its choices one-hot
    and its sets last.
    If a part is a frame, the row holds bytes: first those of the other parts, then each frame's in its own dtype.
    """

    parts: tuple[Part, ...]
    one_hot: bool = False  # If this is set, a lone Discrete is stored one-hot too.

    @classmethod
    def of_floats(cls, width: int) -> Self:
        return cls((Part((), (width,), "float32"),))

    def as_vector(self) -> "ObservationSpec":
        return ObservationSpec(tuple(replace(part, is_frame=False, scale=1.0) for part in self.parts), one_hot=True)

    def encoded_as(self, other: "ObservationSpec") -> Self:
        """Gives each part the category codes or the stored image of the other's part in its place."""
        theirs = {(part.path, part.given_shape): part for part in other.parts}

        def encoded(own: Part) -> Part:
            of = theirs.get((own.path, own.given_shape))
            if of and of.codes:
                return own.as_codes(of.codes, of.first_codes, of.guesses_codes)
            if of and of.is_frame and own.is_frame:
                return replace(own, shape=of.shape, shrinking=of.shrinking, is_screen=of.is_screen)
            return own

        return replace(self, parts=tuple(map(encoded, self.parts)))

    def with_rooms(self, rooms: Mapping[Keys, int]) -> Self:
        """Gives the sets at these paths room for so many rows."""
        parts = (part.with_room(rooms[part.path]) if part.rows and part.path in rooms else part for part in self.parts)
        return replace(self, parts=tuple(parts))

    @property
    def sets(self) -> list[Part]:
        return [part for part in self.parts if part.rows]

    def set_spans(self) -> list[tuple[Part, slice]]:
        return [(part, span) for part, span in self.spans() if part.rows]

    @property
    def has_measures(self) -> bool:
        """Whether it holds anything to standardize."""
        return any(part.is_measure or part.rows for part in self.parts)

    @property
    def sequences(self) -> list[Part]:
        """The sets whose spaces put no limit on their rows."""
        return [part for part in self.parts if part.rows and part.rows.form != "box" and not part.rows.is_picked]

    @property
    def picked(self) -> Part | None:
        """The set whose rows the actions pick."""
        return next((part for part in self.parts if part.rows and part.rows.is_picked), None)

    @property
    def picked_index(self) -> int:
        """Its place among `sets`."""
        return [part is self.picked for part in self.sets].index(True)

    @property
    def pickable(self) -> slice | None:
        """Where a stored row has the flags of that set."""
        starts = ((span.start, part.shape[0]) for part, span in self.spans() if part is self.picked)
        return next((slice(start, start + rows) for start, rows in starts), None)

    @property
    def python_part(self) -> str | None:
        """Names what compiled code cannot store of such an observation."""
        return "its set" if self.sets else "scaling its image" if any(part.shrinking for part in self.parts) else None

    @property
    def has_screen(self) -> bool:
        return any(part.is_screen for part in self.parts)

    @property
    def has_codes(self) -> bool:
        return any(part.codes for part in self.parts)

    @property
    def kind(self) -> Literal["index", "frames", "vector"]:
        if len(self.parts) == 1 and self.parts[0].sizes and not self.parts[0].shape and not self.one_hot:
            return "index"
        return "frames" if any(part.is_frame for part in self.parts) else "vector"

    @property
    def inputs(self) -> int:
        """The number of values that the network sees, which for an index is the number of states."""
        return sum(part.width for part in self.parts)

    @property
    def width(self) -> int:
        return 1 if self.kind == "index" else max(span.stop for _, span in self.spans())

    @property
    def vector_parts(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if not (part.is_frame or part.rows) and self.kind != "index")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({"index": "int32", "frames": "uint8", "vector": "float32"}[self.kind])

    def describe(self) -> str:
        if self.sets:
            rows = " and ".join(str(part.row_width) for part in self.sets)
            return f"{sum(part.width for part in self.vector_parts)} inputs, sets with rows of {rows} numbers"
        return f"{self.inputs} states" if self.kind == "index" else f"{self.inputs} inputs"

    def writer(self) -> Callable[[Any, Array], None]:
        """Gives a fast function that copies an observation into a row, `[width]`, or raises ValueError."""
        first = self.parts[0]
        spans = self.spans()
        shape = first.shape
        is_nested = bool(first.path)

        def write_parts(obs: Any, row: Array) -> None:
            for part, span in spans:
                part.write(obs, values := row[span].view(part.stored_as))
                # Later checks see only the row's bytes, so they cannot find a NaN.
                if values.dtype != row.dtype and not np.isfinite(values).all():
                    raise ValueError(f"{part.name} is not finite in float32")

        def write_vector(obs: Any, row: Array) -> None:
            if type(obs) is np.ndarray and obs.shape == shape:
                row[...] = obs
            else:
                first.write(obs, row)

        def write_index(obs: Any, row: Array) -> None:
            if is_nested or not isinstance(obs, _INTEGERS):
                obs = value.item() if (value := np.asarray(first.pick(obs))).size == 1 else value
            row[0] = _index(obs, start, size, "the observation")

        if self.kind == "index":
            (start,), (size,) = first.starts, first.sizes
            return write_index
        return write_vector if not (is_nested or first.sizes or first.rows) and len(shape) == 1 else write_parts

    def batch_writer(self) -> Callable[[Any, Array], bool]:
        """Gives a function that copies a vector environment's observations into rows, `[lanes, width]`.

        It returns False unless they are arrays that fit as they are, and `writer` must then do the work.
        """
        is_index = self.kind == "index"
        spans = [(self.parts[0], slice(0, 1))] if is_index else self.spans()
        firsts = {part: (np.array(part.starts), np.cumsum((0, *part.sizes[:-1]))) for part in self.parts if part.sizes}

        def write(obs: Any, rows: Array) -> bool:
            for part, span in spans:
                try:
                    values = part.pick(obs)
                except ValueError:
                    return False
                if part.rows or not isinstance(values, np.ndarray) or values.shape != (len(rows), *part.given_shape):
                    return False
                own = rows if is_index else rows[:, span].view(part.stored_as)
                if not part.sizes:
                    if rows.dtype == np.uint8 and values.dtype not in (np.uint8, np.bool_):
                        return False
                    own[...] = part.flat_rows(values)
                    continue
                starts, offsets = firsts[part]
                choices = values.reshape(len(rows), -1) - starts
                if choices.dtype.kind != "i" or ((choices < 0) | (choices >= part.sizes)).any():
                    return False
                own[...] = choices if is_index else 0
                if not is_index:
                    own[np.arange(len(rows))[:, None], choices + offsets] = 1
            return True

        return write

    def decode(self, row: Array) -> Any:
        """Gives a row's observation in the environment's own form, without its mask."""
        if self.kind == "index":
            values = [int(row[0]) + self.parts[0].starts[0]]
        else:
            values = [part.read(row[span].view(part.stored_as)) for part, span in self.spans()]
        return nest([(part.path, value) for part, value in zip(self.parts, values, strict=True)])

    def spans(self) -> list[tuple[Part, slice]]:
        """Gives each part with the slice of the row that holds it."""
        spans = {}
        end = 0
        for part in sorted(self.parts, key=lambda part: part.is_frame or bool(part.rows)):
            start, end = end, end + part.width * part.stored_as.itemsize // self.dtype.itemsize
            spans[part] = slice(start, end)
        return [(part, spans[part]) for part in self.parts]


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    """Shapes that differ only in axes of length 1 hold the same values in the same order."""
    return [length for length in shape if length != 1]


def _index(choice: Any, start: int, size: int, name: str) -> int:
    try:
        if start <= choice < start + size and choice == (whole := int(choice)):
            return whole - start
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} is {choice!r}, and its space holds the whole numbers {start} to {start + size - 1}")
