"""The logs that the offline scores are learned from, and the scorers that judge them."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import rlrun
from benchmarks import bazaar
from examples.ledger import game
from examples.ledger.score import mean_return
from rlrun.data.write import Line, write_episode

EPISODES = 2000
_FACTORS = np.logspace(-2, 4, 14)


def half_random(folder: Path) -> None:
    game.export(folder, EPISODES, 0)


def narrow(folder: Path) -> None:
    """A player who never explores: buys a cartful of the good that rises most, and sells it on the last day."""

    def choose(state: list[float], actions: list[int]) -> int:
        if state[12] > 0.8 or sum(state[8:12]) > 0.9:
            return game.greedy(state, actions) if state[12] > 0.6 else game.WAIT
        good = int(np.argmax(state[4:8]))
        buys = [action for action in actions if action & game.BUY and action & 3 == good]
        return max(buys, default=game.WAIT) if state[4 + good] > 0 and state[12] < 0.4 else game.WAIT

    _write(folder, lambda episode: (Line(*step) for step in game._steps(choose, 0, episode)))


def disguised(folder: Path) -> None:
    """Ledger as another game might log it; see `_disguise`. Rewards are 200 times as large."""

    def lines(episode: int) -> Any:
        player = game._behaviour(game._Rng(0, episode, 2))
        for state, actions, action, reward, done in game._steps(player, 0, episode):
            shown, ids = _disguise(state, actions)
            yield Line(shown, ids, ids[actions.index(action)], 200 * reward, done)

    _write(folder, lines)


def bazaar_log(noise: float, folder: Path) -> None:
    def lines(episode: int) -> Any:
        return (Line(*step) for step in bazaar.steps(bazaar.hasty(random.Random(episode), noise), 0, episode))

    _write(folder, lines)


def taxi(episodes: int, folder: Path) -> None:
    run = rlrun.train("taxi", {"device": "cpu"}, folder.with_name("taxi-run")).run
    rlrun.collect(run, out=folder, episodes=episodes, epsilon=0.3)


def final_score(policy: Any) -> float:
    return mean_return(policy, 500, 999)


def bazaar_score(policy: Any) -> float:
    """As a share of what the best stopping rule earns."""
    own, best = (
        bazaar.play(one, 500, 999) for one in (lambda state, ids: policy.act(state, actions=ids), bazaar.optimal())
    )
    return own / best


def disguised_score(policy: Any) -> float:
    def choose(state: list[float], actions: list[int]) -> int:
        shown, ids = _disguise(state, actions)
        return actions[ids.index(policy.act(shown, actions=ids))]

    return game.play(choose, 500, 999)


def _disguise(state: list[float], actions: list[int]) -> tuple[np.ndarray, list[int]]:
    """Columns of sizes from 0.01 to 10,000 with offsets, three constants, moved bits, and 10 bits of noise an id."""
    noise = random.Random(str(state))
    ids = [action | noise.getrandbits(10) << 30 for action in actions]
    shown = np.concatenate([(np.array(state) + 3) * _FACTORS, [0, 1e6, -7]])
    return shown, [(one << 21 | one >> 43) % 2**64 ^ 0xA5A5_0000_FFFF_1234 for one in ids]


def _write(folder: Path, lines: Callable[[int], Any]) -> None:
    folder.mkdir()
    for episode in range(EPISODES):
        write_episode(folder / f"episode_{episode}.jsonl", list(lines(episode)), None)
