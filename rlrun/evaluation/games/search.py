"""Monte Carlo tree search as an opponent, with UCT (Kocsis and Szepesvári, 2006) and one random rollout."""

import math
import random
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rlrun.envs.games.game import Turn
from rlrun.envs.games.open_spiel import UCT_C, OpenSpielGame
from rlrun.envs.making.copies import Copy
from rlrun.errors import RunError
from rlrun.evaluation.games.table import Player, Position
from rlrun.spaces.task import Member
from rlrun.system.generators import keeping_generators


@dataclass
class Node:
    """The position after a move. `total` sums the returns of the player who made that move."""

    visits: int = 0
    total: float = 0.0
    children: dict[int, "Node"] = field(default_factory=dict)

    def most_promising(self, legal: list[int], scale: float, dice: random.Random) -> int:
        """`scale` is the size of the game's returns."""
        if untried := [move for move in legal if move not in self.children]:
            self.children[move := dice.choice(untried)] = Node()
            return move

        def bound(move: int) -> float:
            child = self.children[move]
            return child.total / child.visits + scale * UCT_C * math.sqrt(math.log(self.visits) / child.visits)

        return max(legal, key=bound)


@dataclass
class SearchPlayer(Player):
    """OpenSpiel has a search of its own. An AEC game cannot be copied, so a spare copy replays it from its seed."""

    simulations: int
    cap: int

    def __post_init__(self) -> None:
        self._spare: Copy | None = None

    def choose(self, position: Position) -> int:
        if isinstance(game := position.envs.game, OpenSpielGame):
            return game.search(self.simulations, position.dice.getrandbits(31))
        self._spare = self._spare or position.envs.task.copies.add()
        root = Node()
        scale = 0.0
        with keeping_generators():
            for _ in range(self.simulations):
                scale = max(scale, self._simulate(self._spare, position, root, scale or 1.0))
        return max(root.children, key=lambda move: (root.children[move].visits, root.children[move].total))

    def _simulate(self, copy: Copy, position: Position, root: Node, scale: float) -> float:
        """Plays one game to its end, adds one node, and gives the size of the largest return."""
        task = position.envs.task
        turn = _replayed(copy, position)
        members = task.spec.members
        returns = np.zeros(len(members))
        path: list[tuple[Node, int]] = [(root, turn.player)]
        for _ in range(min(self.cap, task.step_limit or self.cap) - len(position.played.moves)):
            legal = _legal_moves(members[turn.player], turn)
            node, _ = path[-1]
            if node.visits or node is root:
                move = node.most_promising(legal, scale, position.dice)
                path.append((node.children[move], turn.player))
            else:
                move = position.dice.choice(legal)
            outcome = copy.step(members[turn.player].action.decode(move))
            returns += outcome.rewards
            if outcome.ended:
                break
            turn = outcome.next
        for node, mover in path:
            node.visits += 1
            node.total += returns[mover]
        return float(np.abs(returns).max())


def _replayed(copy: Copy, position: Position) -> Turn:
    task, seed = position.envs.task, position.envs.game_seed
    members = task.spec.members
    turn = copy.reset(partial(copy.env.reset, seed), seed)
    for move in position.played.moves:
        if turn and move in _legal_moves(members[turn.player], turn):
            turn = copy.step(members[turn.player].action.decode(move)).next
        else:
            turn = None
    expected = (position.turn.player, np.flatnonzero(position.legal).tolist())
    if turn is None or (turn.player, _legal_moves(members[turn.player], turn)) != expected:
        problem = "the same seed and moves gave another position, and the search must replay the game"
        raise RunError(f"mcts cannot play {task.config.name}: {problem}")
    return Turn._make(turn)


def _legal_moves(member: Member, turn: Turn) -> list[int]:
    legal = np.ones(member.action.count, bool)
    if turn.mask is not None:
        member.action.write_mask(turn.mask, legal)
    if pickable := member.observation.pickable:
        member.observation.writer()(turn.obs, stored := np.zeros(member.observation.width, np.float32))
        legal &= stored[pickable] != 0
    return legal.nonzero()[0].tolist()
