"""The vector environment for `env.command`: all lanes' games are asked first, and then their answers are read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlrun.config.schema import EnvConfig
from rlrun.data.answers import RESET, Answer, AnswerParser
from rlrun.data.steps import LineFault
from rlrun.envs.calls import EnvCall
from rlrun.envs.games.game import Turn
from rlrun.envs.live.log import raise_if_unwritten
from rlrun.envs.live.process import GameProcess
from rlrun.envs.task import Task
from rlrun.envs.vector_env import CopyPerLaneEnv, LaneRows, VectorEnvSetup
from rlrun.errors import RunError
from rlrun.records import NOBODY, Array
from rlrun.spaces.id_lists import IdLists
from rlrun.spaces.task import TaskSpec


def inspect_live_game(config: EnvConfig, game: GameProcess, with_state: bool) -> Task:
    """Reads the state's width from the first answer, and a turn-based game's players from the second."""
    parse = AnswerParser()
    players = 0
    try:
        game.ask(RESET % 0)
        first = parse(game.answer(), True)
        assert first.state and first.ids
        if first.player is not None and not config.takes_turns:
            config = replace(config, api="turn-based")
        if config.takes_turns:
            if first.player is None:
                raise LineFault("Player is missing, and a turn-based game must say whose turn it is")
            game.ask(first.request_for(0))
            rewards = parse(game.answer(), False).reward
            if not isinstance(rewards, list) or (players := len(rewards)) < 2:
                raise LineFault("Reward must be a list with an entry for each of two or more players")
    except LineFault as fault:
        raise RunError(f"{config.name}, lane 0, at its start: {fault}{game.describe_exchange()}") from None
    spec = TaskSpec.of_live_ids(len(first.state), players)
    suits_negamax = None if players == 2 else False
    return Task(config, spec, config.max_episode_steps, suits_negamax=suits_negamax, id_lists=IdLists())


class LiveVectorEnv(CopyPerLaneEnv):
    """In a turn-based game, the rollout's one agent is whoever has the turn."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        assert task.id_lists
        self._games: list[GameProcess] = [copy.env for copy in self._copies]
        self._parse = AnswerParser()
        self._write_list = task.id_lists.write
        self._players = len(task.spec.team)
        self._width = task.spec.observation.width
        self._now = [Answer((), None, 0, False, False, None)] * self.count
        for rows in (*self._rows, *self._final_rows):  # Memoryviews are faster to write to.
            rows[:] = [(obs, legal.data, None, None) for obs, legal, _, _ in rows]
        self._columns = self._columns_of_one_agent()
        self._player: Any = self.rollout.player

    @property
    def turns(self) -> list[Turn]:
        """Each lane's turn, with the list of ids in place of the mask."""
        return [Turn(now.player or 0, np.array(now.state, np.float32), list(now.ids or ())) for now in self._now]

    def restart(self, episodes: dict[int, int]) -> None:
        super().restart(episodes)
        for lane in episodes:
            self._observe(lane, self._answer(lane, True), 0)

    def step(self, t: int) -> None:
        raise_if_unwritten()
        actions, episode_steps, rewards, terminals, ends = self._columns[t]
        for lane in range(self.count):
            self._select(lane, actions[lane])
        ended = []
        for lane in range(self.count):
            answer = self._answer(lane, False)
            episode_steps[lane] = self._episode_steps[lane]
            terminals[lane] = answer.done
            rewards[lane] = self._pay_players(lane, answer, t) if self._players else answer.reward
            ends[lane] = has_ended = self._is_last(lane, answer)
            if has_ended:
                self._observe_last(lane, answer, t)
                self._begin_episode(lane, self._episodes[lane] + 1, t + 1)
                ended.append(lane)
            else:
                self._observe(lane, answer, t + 1)
        for lane in ended:
            self._observe(lane, self._answer(lane, True), t + 1)

    def replay_action(self, lane: int, action: Array) -> bool:
        if action.item() >= len(self._now[lane].ids or ()):
            return False
        self._select(lane, action.item())
        if self._is_last(lane, answer := self._answer(lane, False)):
            return False
        self._observe(lane, answer, 0)
        return True

    def call(self, calls: Sequence[EnvCall], lanes: Sequence[int]) -> list[Any]:
        raise RunError("call_envs cannot apply to env.command: a live game has no methods to call")

    def _reset(self, lane: int, seed: int, rows: LaneRows) -> None:
        self._games[lane].ask(RESET % seed)

    def _select(self, lane: int, position: int) -> None:
        self._episode_steps[lane] += 1
        self._games[lane].ask(self._now[lane].request_for(position))

    def _is_last(self, lane: int, answer: Answer) -> bool:
        return answer.done or answer.truncated or self._episode_steps[lane] == self.task.step_limit

    def _answer(self, lane: int, follows_reset: bool) -> Answer:
        try:
            answer = self._parse(self._games[lane].answer(), follows_reset)
            if self._players:
                _check_players(answer, self._players, follows_reset)
            elif type(answer.reward) is list:
                raise LineFault("Reward is a list, which only a game that names a Player at its reset may give")
            return answer if len(answer.state or ()) == self._width else self._with_usual_width(answer)
        except LineFault as fault:
            raise self._error(lane, fault) from None

    def _with_usual_width(self, answer: Answer) -> Answer:
        """Pads or refuses a state of another width. After `Done` it is dropped, since no target depends on it."""
        state = answer.state or ()
        if state and self.task.spec.takes_states_of(len(state)):
            return answer._replace(state=state + (0.0,) * (self._width - len(state)))
        if answer.done:
            return answer._replace(state=None)
        raise LineFault(f"State has {len(state)} values, and must have {self._width} in every answer")

    def _observe(self, lane: int, answer: Any, row: int) -> None:
        obs, legal, _, _ = self._rows[row][lane]
        obs[:] = answer.state
        self._now[lane] = answer
        self._write_list(answer.ids.tobytes(), legal)
        if self._players:
            self._player[row, lane, 0] = answer.player

    def _observe_last(self, lane: int, answer: Answer, t: int) -> None:
        """Stores the end of an episode. After `Done` the list is the id 0, since each stored state needs a value."""
        obs, legal, _, _ = self._final_rows[t][lane]
        obs[:] = answer.state or self._now[lane].state
        self._write_list(answer.ids.tobytes() if answer.ids else bytes(8), legal)
        try:
            self._record_info(t, lane, answer.info())
        except LineFault as fault:
            raise self._error(lane, fault) from None

    def _error(self, lane: int, fault: LineFault) -> RunError:
        return RunError(f"{self._where(lane)}: {fault}{self._games[lane].describe_exchange()}")

    def _pay_players(self, lane: int, answer: Answer, t: int) -> Any:
        """Stores what the move paid each player, and gives the mover's reward."""
        out: Any = self.rollout
        out.player_reward[t, lane] = answer.reward
        out.player_terminal[t, lane] = answer.done
        out.final_player[t, lane] = NOBODY if answer.done else answer.player
        return answer.reward[self._now[lane].player]


def _check_players(answer: Answer, players: int, follows_reset: bool) -> None:
    if not follows_reset and (type(answer.reward) is not list or len(answer.reward) != players):
        raise LineFault(f"Reward must be a list with an entry for each of the {players} players")
    if not answer.done and answer.player not in range(players):
        found = "missing" if answer.player is None else answer.player
        raise LineFault(f"Player is {found}, and must be from 0 to {players - 1}")
