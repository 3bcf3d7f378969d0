"""The vector environment of a live game: all lanes are asked first, and then their answers are read."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rlrun.data.answers import NULL, RESET, WAIT, Answer
from rlrun.data.steps import EntryFault, LineFault
from rlrun.envs.calls import EnvCall
from rlrun.envs.games.game import Turn
from rlrun.envs.live.controls import controls_for
from rlrun.envs.live.game import LiveGame
from rlrun.envs.live.log import raise_if_unwritten
from rlrun.envs.making.copies import Copy
from rlrun.envs.task import Task
from rlrun.envs.vector_env import CopyPerLaneEnv, LaneRows, VectorEnvSetup
from rlrun.errors import RunError
from rlrun.records import NOBODY, Array

_ALL = slice(None)


class LiveVectorEnv(CopyPerLaneEnv):
    """In a turn-based game, the rollout's one agent is whoever has the turn."""

    def __init__(self, task: Task, setup: VectorEnvSetup) -> None:
        super().__init__(task, setup)
        self._game: LiveGame = self._copies[0].env
        self._game.start(self.count)
        self._controls: Any = controls_for(task, self.rollout)
        self._players = len(task.spec.team)
        self._width = task.spec.observation.width
        self._lanes = range(self.count)
        self._now = [NULL] * self.count
        self._resets = [WAIT] * self.count  # the requests of the lanes that are to begin an episode
        self._columns = self._columns_of_one_agent()
        self._player: Any = self.rollout.player

    @property
    def turns(self) -> list[Turn]:
        """Each lane's turn, with the list of ids in place of the mask."""
        offered = zip(self._now, self._controls.ids, strict=True)
        return [Turn(now.player or 0, np.array(now.state or (), np.float32), list(ids)) for now, ids in offered]

    def suggested_move(self, lane: int) -> int:
        """Gives the position, in the lane's list, of the id that the game's own bot would take."""
        try:
            if (suggested := self._now[lane].suggested()) is None:
                raise LineFault("Suggested is missing, and the opponent `game` needs it at each turn")
            if suggested not in (ids := self._controls.ids[lane]):
                raise LineFault(f"Suggested {suggested} is not in Actions")
        except LineFault as fault:
            raise self._error(lane, fault) from None
        return int(ids.index(suggested))

    def restart(self, episodes: dict[int, int]) -> None:
        self._resets = [WAIT] * self.count
        super().restart(episodes)
        self._take_first_answers(episodes)
        for lane in episodes:
            self._observe(lane)

    def step(self, t: int) -> None:
        raise_if_unwritten()
        _, episode_steps, rewards, terminals, ends = self._columns[t]
        steps = self._episode_steps = [taken + 1 for taken in self._episode_steps]
        requests = list(map(self._controls.request, self._lanes, self.rollout.action[t].tolist()))
        answers = self._exchange(requests, self._lanes, False)
        limit = self.task.step_limit
        ended = []
        for lane in self._lanes:
            answer = answers[lane]
            episode_steps[lane] = steps[lane]
            terminals[lane] = answer.done
            rewards[lane] = self._pay_players(lane, answer, t) if self._players else answer.reward
            ends[lane] = has_ended = answer.done or answer.truncated or steps[lane] == limit
            if has_ended:
                self._observe_last(lane, answer, t)
                self._begin_episode(lane, self._episodes[lane] + 1, t + 1)
                ended.append(lane)
        self._now = answers[: self.count]
        if ended:
            self._take_first_answers(ended)
        self._observe_all(t + 1)

    def replay_actions(self, actions: dict[int, Array]) -> list[int]:
        lanes = [lane for lane, action in actions.items() if self._controls.allows(lane, action)]
        requests = [WAIT] * self.count
        for lane in lanes:
            self._episode_steps[lane] += 1
            requests[lane] = self._controls.request(lane, actions[lane].tolist())
        answers = self._exchange(requests, lanes, False)
        going_on = []
        for lane in lanes:
            self._now[lane] = answer = answers[lane]
            if not (answer.done or answer.truncated or self._episode_steps[lane] == self.task.step_limit):
                self._observe(lane)
                going_on.append(lane)
        return going_on

    def call(self, calls: Sequence[EnvCall], lanes: Sequence[int]) -> list[Any]:
        raise RunError(f"call_envs cannot apply to {self.task.config.name_key}: a live game has no methods to call")

    def _take_copies(self) -> list[Copy]:
        return [self.task.copies.first]

    def _reset(self, lane: int, seed: int, rows: LaneRows) -> None:
        self._resets[lane] = RESET % seed

    def _take_first_answers(self, lanes: Iterable[int]) -> None:
        requests = self._resets
        self._resets = [WAIT] * self.count
        answers = self._exchange(requests, lanes, True)
        for lane in lanes:
            self._now[lane] = answers[lane]

    def _exchange(self, requests: list[bytes], lanes: Iterable[int], follows_reset: bool) -> list[Answer]:
        """Gives all lanes' answers. Those of the asked `lanes` are checked, and their offers go to the controls."""
        try:
            answers = self._game.exchange(requests)
        except EntryFault as fault:
            raise self._error(fault.entry, fault) from None
        take, width, players = self._controls.take, self._width, self._players
        for lane in lanes:
            answer = answers[lane]
            try:
                answer.require_whole(follows_reset)
                take(lane, answer)
                if players:
                    _check_players(answer, players, follows_reset)
                elif type(answer.reward) is list:
                    raise LineFault("Reward is a list, which only a game that names a Player at its reset may give")
                if not answer.state or len(answer.state) != width:
                    answer.state = self._state_of_usual_width(lane, answer)
            except LineFault as fault:
                raise self._error(lane, fault) from None
        return answers

    def _state_of_usual_width(self, lane: int, answer: Answer) -> Any:
        """Pads or refuses a state of another width. After `Done` the last one serves, since no target depends on it."""
        state = answer.state or ()
        if state and self.task.spec.takes_states_of(len(state)):
            return state + (0.0,) * (self._width - len(state))
        if answer.done:
            return self._now[lane].state
        raise LineFault(f"State has {len(state)} values, and must have {self._width} in every answer")

    def _observe(self, lane: int) -> None:
        """Writes the lane's last answer into row 0."""
        self.rollout.obs[0, lane, 0] = self._now[lane].state
        self._controls.store(self.rollout.legal, 0, lane)
        if self._players:
            self._player[0, lane, 0] = self._now[lane].player

    def _observe_all(self, row: int) -> None:
        self.rollout.obs[row, :, 0] = [now.state for now in self._now]
        self._controls.store(self.rollout.legal, row, _ALL)
        if self._players:
            self._player[row, :, 0] = [now.player for now in self._now]

    def _observe_last(self, lane: int, answer: Answer, t: int) -> None:
        self.rollout.final_obs[t, lane, 0] = answer.state
        self._controls.store(self.rollout.final_legal, t, lane)
        try:
            self._record_info(t, lane, answer.info())
        except LineFault as fault:
            raise self._error(lane, fault) from None

    def _error(self, lane: int, fault: LineFault) -> RunError:
        return RunError(f"{self._where(lane)}: {fault}{self._game.describe_exchange(lane)}")

    def _pay_players(self, lane: int, answer: Answer, t: int) -> Any:
        """Stores what the move paid each player, and gives the mover's reward."""
        out: Any = self.rollout
        out.player_reward[t, lane] = answer.reward
        out.player_terminal[t, lane] = bool(answer.done)
        out.final_player[t, lane] = NOBODY if answer.done else answer.player
        return answer.reward[self._now[lane].player]


def _check_players(answer: Answer, players: int, follows_reset: bool) -> None:
    if not follows_reset and (type(answer.reward) is not list or len(answer.reward) != players):
        raise LineFault(f"Reward must be a list with an entry for each of the {players} players")
    if not answer.done and answer.player not in range(players):
        found = answer.player if answer.has_player else "missing"
        raise LineFault(f"Player is {found}, and must be from 0 to {players - 1}")
