"""Makes one pass over the files, splits their lines into episodes, and leaves out or refuses faulty ones."""

import os
import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rlrun.config.schema import MINARI, DataConfig
from rlrun.data.lines import EpisodeFault, FileFault, numbered_lines
from rlrun.data.rows import DatasetBuilder
from rlrun.data.steps import NEEDS_SEATS, LineFault, LoggedStep, StepParser, UnusableLog, ends_episode
from rlrun.errors import UserError
from rlrun.records import Listener, Reading

MAX_PROBLEMS_PER_EPISODE = 100
_REPORT_SECONDS = 0.1
_JOINED_FILES = (
    "a byte order mark in mid-episode, as where files were joined; "
    'if the episode before it was cut off, add "Truncated":true to its last line'
)


@dataclass
class _OpenEpisode:
    first: int = 0  # line numbers
    last: int = 0
    faults: list[str] = field(default_factory=list)
    missing: str | None = None  # what the last line lacks, which is a fault only if the episode goes on
    has_odd_width: bool = False
    name: bytes | None = None  # its `Player`, where that is no seat


class Scan:
    def __init__(self, data: DataConfig, width: tuple[int, str] | None = None) -> None:
        """`width` is the expected width of a state, with a line that has it. By default the first state sets it."""
        self.rows = DatasetBuilder()
        self.files = 0
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self.lost_rewards: list[str] = []  # the places of Truncated lines with a reward
        self.widths: Counter[int] = Counter()
        self.width_places: dict[int, str] = dict([width] if width else [])
        self._players: tuple[int, str] | None = None  # how many the first line with a Reward has, and its place
        self._data = data
        self._parse = StepParser()
        self._path = Path()
        self._open = _OpenEpisode()

    def read(self, files: list[Path], listener: Listener) -> None:
        sizes = [file.stat().st_size if os.access(file, os.R_OK) else 0 for file in files]
        done = 0
        total = sum(sizes)
        next_report = time.monotonic() + _REPORT_SECONDS

        def report(position: int) -> None:
            nonlocal next_report
            if time.monotonic() >= next_report and done + position < total:
                next_report = time.monotonic() + _REPORT_SECONDS
                listener(Reading(done + position, total))

        for self._path, size in zip(files, sizes, strict=True):
            self.files += 1
            earlier = self.rows.episodes
            try:
                for number, line in _lines_of(self._path, report):
                    if isinstance(line, EpisodeFault):
                        self._give_up_episode(line)
                    else:
                        self._take(number, line)
                    if self.rows.episodes == self._data.max_episodes:
                        break
                self._end_episode()
            except FileFault as fault:
                self._give_up_file(fault, earlier)
            if self.rows.episodes == self._data.max_episodes:
                break
            done += size
            report(0)
        listener(Reading(total, total))

    def _take(self, number: int, line: bytes) -> None:
        if line.startswith(BOM_UTF8):
            line = line.lstrip(BOM_UTF8)  # Joining an empty file leaves a second mark.
            if self._open.first:
                self._fault(number, _JOINED_FILES)
                self._end_episode()
        if not line or line.isspace():
            return
        if self._open.missing:
            self._fault(self._open.last, f"{self._open.missing} is missing")
        self._open.first = self._open.first or number
        self._open.last = number
        self._open.missing = None
        try:
            step = self._parse(line)
            if name := self._parse.name:
                if self._open.name not in (None, name):
                    raise UnusableLog(f"the line names another Player than the one before; {NEEDS_SEATS}")
                self._open.name = name
            self._check_players(number, step)
        except UnusableLog as fault:
            raise FileFault(number, str(fault)) from None
        except LineFault as fault:
            self._fault(number, str(fault))
            if ends_episode(line):
                self._end_episode()
        else:
            self._take_step(number, step)

    def _take_step(self, number: int, step: LoggedStep) -> None:
        self._check_width(number, len(step.state))
        if step.missing and step.done:
            self._fault(number, f"{step.missing} is missing")
        self._open.missing = step.missing
        if not self._open.faults:
            self.rows.add(step)
        if step.truncated and (step.reward or any(step.player_reward)):
            self.lost_rewards.append(self._place(number))
        if step.done or step.truncated:
            self._end_episode()

    def _check_players(self, number: int, step: LoggedStep) -> None:
        """All lines must be of one table, or all of one player. A closing line has no Reward that tells."""
        count = len(step.player_reward)
        if not (count or (step.player is None and not (step.missing or step.truncated))):
            if self._players and step.player not in (range(self._players[0]) or [None]):
                found = "missing" if step.player is None else step.player
                raise LineFault(f"Player is {found}, and the line at {_table_at(*self._players)}")
        elif not self._players:
            self._players = (count, self._place(number))
        elif count != self._players[0]:
            own = f"Reward has {count} entries" if count else "Player is missing"
            raise LineFault(f"{own}, and the line at {_table_at(*self._players)}")

    def _check_width(self, number: int, width: int) -> None:
        self.widths[width] += 1
        if width not in self.width_places:
            self.width_places[width] = self._place(number)
        right = next(iter(self.width_places))
        if width != right and not self._data.pad_states and not self._open.has_odd_width:
            self._open.has_odd_width = True
            problem = f"State has {width} values, and the one at {self.width_places[right]} has {right}"
            self._fault(number, f"{problem}; with data.pad_states: true, shorter states end in zeros")

    def _fault(self, number: int, problem: str) -> None:
        message = f"{self._place(number)}: {problem}"
        self._raise_unless_skipping(message)
        if len(self._open.faults) < MAX_PROBLEMS_PER_EPISODE:
            self._open.faults.append(message)
        elif len(self._open.faults) == MAX_PROBLEMS_PER_EPISODE:
            self._open.faults.append(f"{self._place(number)}: this episode's further problems are not listed")

    def _raise_unless_skipping(self, message: str) -> None:
        if self._data.on_error == "fail":
            hint = "`rlrun inspect` lists all problems; data.on_error: skip leaves faulty episodes out"
            raise UserError(f"{message} ({hint})") from None

    def _end_episode(self) -> None:
        if self._open.faults:
            lines = f"lines {self._open.first} to {self._open.last}"
            self._leave_out([lines], self._open.faults[0], self.rows.episodes)
        else:
            self.rows.close_episode()
            self._open = _OpenEpisode()

    def _give_up_episode(self, fault: EpisodeFault) -> None:
        message = f"{self._path}, episode {fault.episode}: {fault.problem}"
        self._raise_unless_skipping(message)
        self.problems.append(message)
        self.skipped.append(message)

    def _give_up_file(self, fault: FileFault, earlier: int) -> None:
        del self._open.faults[MAX_PROBLEMS_PER_EPISODE - 1 :]  # This leaves room for the file's fault.
        self._fault(fault.line, str(fault))
        kept = earlier if fault.corrupts_file else self.rows.episodes
        parts = [f"the file's episode {number + 1}" for number in range(self.rows.episodes - kept)]
        if self._open.first or not parts:
            parts.append(f"line {self._open.first or fault.line} and all after it")
        self._leave_out(parts, self._open.faults[-1], kept)

    def _leave_out(self, parts: list[str], cause: str, kept: int) -> None:
        self.problems += self._open.faults
        self.skipped += [f"{cause} (left out: {part})" for part in parts]
        self.rows.keep(kept)
        self._open = _OpenEpisode()

    def _place(self, number: int) -> str:
        return f"{self._path}, line {number}"


def _table_at(players: int, place: str) -> str:
    return f"{place} has {players} players" if players else f"{place} names no Player"


def _lines_of(path: Path, report: Callable[[int], None]) -> Iterator[tuple[int, bytes | EpisodeFault]]:
    if not (name := path.as_posix()).startswith(MINARI):
        return numbered_lines(path, report)
    from rlrun.data.minari_sets import minari_lines  # It imports Gymnasium, which `inspect` can do without.

    return enumerate(minari_lines(name.removeprefix(MINARI)), 1)
