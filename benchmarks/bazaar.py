"""Bazaar: a second game for the offline defaults, with unscaled states and offers that exist only in the ids.

A dealer has ten turns and may close three deals. Each turn brings two to eight offers, each for some units of one of
four goods at a price. A deal earns the units times the good's worth less that price. The state has the four worths,
the turn and the deals that are left. An id packs an offer's good, units, price and a serial number; 0 passes.
"""

import random
from collections.abc import Callable, Iterator

import numpy as np

Choose = Callable[[list[float], list[int]], int]
TURNS = 10
DEALS = 3
PASS = 0


def _offers(dice: random.Random) -> list[int]:
    fields = ((4, 61), (7, 40), (128, 20), (256, 0))  # each one's number of values, and its lowest bit
    return [1 << 63 | sum(dice.randrange(size) << bit for size, bit in fields) for _ in range(dice.randint(2, 8))]


def gain(state: list[float], offer: int) -> float:
    units, price = 1 + (offer >> 40 & 7), 1000 + 10 * (offer >> 20 & 127)
    return units * (state[offer >> 61 & 3] - price) if offer else 0.0


def steps(choose: Choose, seed: int, episode: int) -> Iterator[tuple[list[float], list[int], int, float, bool]]:
    dice, left = random.Random(f"{seed}/{episode}"), DEALS
    worths = [float(dice.randrange(1200, 2000)) for _ in range(4)]
    for turn in range(TURNS):
        state, actions = [*worths, turn, left], [PASS, *_offers(dice)]
        action = choose(state, actions)
        left -= action != PASS
        yield state, actions, action, gain(state, action), not left or turn == TURNS - 1
        if not left:
            return


def play(choose: Choose, episodes: int, seed: int) -> float:
    return sum(step[3] for episode in range(episodes) for step in steps(choose, seed, episode)) / episodes


def hasty(dice: random.Random, noise: float) -> Choose:
    """Takes the best offer once it gains 500, and with the chance `noise` passes or takes any offer."""

    def choose(state: list[float], actions: list[int]) -> int:
        best = max(actions, key=lambda offer: gain(state, offer))
        if dice.random() < noise:
            return PASS if dice.random() < 0.7 else dice.choice(actions)
        return best if gain(state, best) >= 500 else PASS

    return choose


def optimal() -> Choose:
    """The best stopping rule, by backward induction over 300 sampled turns."""
    sampled, values = [_offers(random.Random(turn)) for turn in range(300)], {}

    def choose(state: list[float], actions: list[int]) -> int:
        if (worths := tuple(state[:4])) not in values:
            gains = np.array([max(gain(state, offer) for offer in offers) for offers in sampled])
            values[worths] = value = np.zeros((TURNS + 1, DEALS + 1))
            for turn in reversed(range(TURNS)):
                value[turn, 1:] = np.maximum(value[turn + 1, 1:], gains[:, None] + value[turn + 1, :-1]).mean(axis=0)
        later, best = values[worths][int(state[4]) + 1], max(actions, key=lambda offer: gain(state, offer))
        return best if gain(state, best) + later[int(state[5]) - 1] > later[int(state[5])] else PASS

    return choose
