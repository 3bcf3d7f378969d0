"""The commands that bring a new worker to where a dead one was."""

from itertools import chain, count
from typing import NamedTuple

from rlrun.envs.remote.node import Reply
from rlrun.envs.workers.process import Command


class JournalEntry(NamedTuple):
    """A command to repeat. One that acts on a `lane` must give the same `digest` again."""

    order: int
    command: Command
    timeout: float
    lane: int | None = None
    digest: int = 0

    def is_repeated_by(self, reply: Reply) -> bool:
        return self.lane is None or _digest(reply.answer, reply, self.lane) == self.digest


class Journal:
    """Keeps each lane's open episode as its reset and its actions, and every command that concerns the whole worker.

    They are repeated in their first order, so a call that changed the copies comes at the same step of each episode.
    """

    def __init__(self) -> None:
        self._order = count()
        self._of_worker: list[JournalEntry] = []
        self._of_lanes: dict[int, list[JournalEntry]] = {}
        self._first_resets: dict[int, JournalEntry] = {}
        self._episodes: dict[int, int] = {}
        self._stages: dict[int, int | None] = {}  # by the number of the vector environment
        self._can_replay_actions = True

    def record(self, command: Command, timeout: float, reply: Reply) -> None:
        """Takes a command in the form that a `Node` gets."""

        def extend(lane: int, own: Command, answer: bool | None) -> None:
            if self._can_replay_actions:
                self._of_lanes[lane].append(
                    JournalEntry(next(self._order), own, timeout, lane, _digest(answer, reply, lane))
                )

        def begin(number: int, lane: int, episode: int) -> None:
            self._episodes[lane] = episode
            self._of_lanes[lane] = []
            reset = ("restart", number, {lane: episode}, self._stages[number])
            self._first_resets.setdefault(lane, JournalEntry(next(self._order), reset, timeout))
            extend(lane, reset, None)

        match command:
            case ("restart", number, episodes, stage):
                self._stages[number] = stage
                for lane, episode in episodes.items():
                    begin(number, lane, episode)
            case ("replay_action", _, lane, _):
                extend(lane, command, reply.answer)
            case ("step", number, actions):
                for lane, has_ended in enumerate(reply.outcome["episode_end"]):
                    if has_ended:
                        begin(number, lane, self._episodes[lane] + 1)
                    else:
                        extend(lane, ("replay_action", number, lane, actions[lane]), True)
            case _:
                if command[0] == "open":
                    self._can_replay_actions = reply.answer[1]
                self._of_worker.append(JournalEntry(next(self._order), command, timeout))

    def entries_before(self, command: Command) -> list[JournalEntry] | None:
        """Gives what to repeat before this command, or None if there are open episodes that cannot be replayed."""
        restarted = command[2] if command[0] == "restart" else {}
        episodes = [entries for lane, entries in self._of_lanes.items() if lane not in restarted]
        if episodes and not self._can_replay_actions:
            return None
        # A callback's call may need what a reset sets up.
        has_calls = any(own[0] == "call" for own in (command, *(entry.command for entry in self._of_worker)))
        resets = self._first_resets.values() if has_calls else ()
        return sorted(chain(self._of_worker, resets, *episodes), key=lambda entry: entry.order)


def _digest(answer: bool | None, reply: Reply, lane: int) -> int:
    return hash((answer, *(row[lane].tobytes() for row in reply.observed.values())))
