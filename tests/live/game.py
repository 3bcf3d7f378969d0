"""Live games for the tests. The arguments are a game's name, and then a fault and the step at which it comes."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

HIGH = 2**63
PAUSE = 1.5


def pennies(seed):
    """The first player wins 2 if both show 7, 1 if both show 9, and else -1. Each should show 7 in 2 games of 5."""
    first = yield {"State": [1, 0], "Actions": [7, 9], "Player": 0}
    second = yield {"State": [0, 1], "Actions": [7, 9], "Player": 1, "Reward": [0, 0], "Done": False}
    won = {(7, 7): 2, (9, 9): 1}.get((first, second), -1)
    yield {"Reward": [won, -won], "Done": True}


def chain(seed):
    """Pays 0, 0, 1 for walking on, by an id that a float cannot tell from the one that ends the episode."""
    answer = {}
    for cell in range(3):
        if (yield {"State": [cell], "Actions": [HIGH, HIGH + 1], **answer}) == HIGH:
            yield {"Reward": 0, "Done": True}
        answer = {"Reward": 0, "Done": False}
    yield {"Reward": 1, "Done": True}


def shop(seed):
    """Has lists of any length, and is cut off after up to 9 steps. An id's low bits are its reward."""
    dice, answer, steps = random.Random(seed), {}, 0
    while True:
        ids = [HIGH + id for id in dice.sample(range(16), dice.randint(1, 5))]
        action = yield {"State": [dice.random(), steps], "Actions": ids, **answer}
        steps += 1
        is_done = dice.random() < 0.1
        answer = {"Reward": action % 16, "Done": is_done, "Truncated": steps == 9 and not is_done}


def miner(seed, info=None):
    """Takes two steps, and ends with an `Info`. Odd seeds succeed, and are cut off where the others are done."""
    state = {"State": [0], "Actions": [1]}
    yield state
    yield state | {"Reward": 0, "Done": False, "Info": {"gold": -1}}
    info = info or {"gold": 3 + seed % 2, "is_success": bool(seed % 2), "notes": {"at": "12:00"}}
    yield state | {"Reward": 0, "Truncated" if seed % 2 else "Done": True, "Info": info}


def wordy_miner(seed):
    return miner(seed, {"gold": "much"})


def miner_with_text(seed):
    return miner(seed, "all is well")


def unseeded(seed):
    return shop(None)


def late(seed, episodes=[]):  # noqa: B006
    """From its 600th episode on, it also offers an id that pays more, with a bit that was always 0."""
    episodes.append(seed)
    action = yield {"State": [1], "Actions": [0, 1, *[2**40] * (len(episodes) > 600)]}
    yield {"Reward": min(action, 2), "Done": True}


def sticks(seed):
    """Two players take one or two sticks, and the last stick wins. Whoever leaves a multiple of 3 wins."""
    left, player, answer = random.Random(seed).choice([4, 5, 7]), 0, {}
    while left:
        state = [left == count for count in range(1, 8)]
        left -= (yield {"State": list(map(int, state)), "Actions": [10, 20][:left], "Player": player, **answer}) // 10
        player, answer = 1 - player, {"Reward": [0, 0], "Done": False}
    yield {"Reward": [1, -1] if player else [-1, 1], "Done": True}


def sticks_with_a_bot(seed):
    """Its own bot always takes one stick."""
    game, move = sticks(seed), None
    while True:
        move = yield game.send(move) | {"Suggested": "10"}


def bot_that_cheats(seed):
    game, move = sticks(seed), None
    while True:
        move = yield game.send(move) | {"Suggested": 30}


def relay(seed):
    """Seat 1 gives up with the id 2, or else moves twice. Rewards also come on the other seat's turn."""
    yield {"State": [1, 0, 0, 0], "Actions": [1], "Player": 0}
    if (yield {"State": [0, 1, 0, 0], "Actions": [1, 2], "Player": 1, "Reward": [1, -1], "Done": False}) == 2:
        yield {"Reward": [3, -3], "Done": True}
    yield {"State": [0, 0, 1, 0], "Actions": [1], "Player": 1, "Reward": [-2, 2], "Done": False}
    yield {"State": [0, 0, 0, 1], "Actions": [1], "Player": 0, "Reward": [0, 0], "Done": False}
    yield {"Reward": [4, -4], "Done": True}


def dial(seed):
    """Shows a sign. The first axis is to be half of it, and the second -1."""
    sign = random.Random(seed).choice([-1, 1])
    first, second = yield {"State": [sign], "Axes": 2}
    assert -1 <= first <= 1 and -1 <= second <= 1
    yield {"Reward": -abs(first - sign / 2) - abs(second + 1), "Done": True}


def glide(seed):
    """Moves by its one axis until it is cut off."""
    place, answer = random.Random(seed).random(), {}
    for step in range(1, 100):
        place += (yield {"State": [place], "Axes": 1, **answer})[0]
        answer = {"Reward": -abs(place), "Done": False, "Truncated": step == 7}


def one_generator(seed):
    """All arenas draw from the global generator."""
    random.seed(seed)
    answer = {}
    while True:
        yield {"State": [random.random()], "Actions": [0], **answer}
        answer = {"Reward": 1, "Done": random.random() < 0.2}


def take_one(state, ids):
    return ids[0]


def misbehave(fault):
    """A fault comes once in a folder, so that the run can be resumed."""
    if fault == "meet":  # Each of two lanes answers only once the other has been asked.
        Path(f"asked-{os.getpid()}").touch()
        while len(list(Path().glob("asked-*"))) < 2:
            time.sleep(0.01)
    elif fault == "pause":
        time.sleep(PAUSE)
    elif fault == "stop":
        sys.exit()
    elif not Path("has-failed").exists():
        Path("has-failed").touch()
        print("the dragon ate the save file", file=sys.stderr, flush=True)
        print({"half": '{"State":[0.5', "exit": "", "hang": ""}.get(fault, fault + "\n"), end="", flush=True)
        sys.exit(3) if fault == "exit" else time.sleep(600)


def serve(name, fault, at, requests, answers):
    episodes, steps = {}, 0

    def answer(arena, request):
        nonlocal steps
        if "Reset" in request:
            episodes[arena] = globals()[name](request["Reset"])
        elif (steps := steps + 1) == at:
            misbehave(fault)
        return episodes[arena].send(request.get("SelectedAction", request.get("Axes")))

    for line in requests:
        if isinstance(asked := json.loads(line), list):
            reply = [one and answer(arena, one) for arena, one in enumerate(asked)]
        else:
            reply = answer(0, asked)
        print(json.dumps(reply), file=answers, flush=True)


def main(name, fault=None, at=0):
    print("Shop 1.0, loading", flush=True)
    if fault == "child":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    if fault == "pause":
        time.sleep(PAUSE)
    if port := os.getenv("RLRUN_PORT"):
        with socket.create_connection(("127.0.0.1", int(port))) as connection:
            serve(name, fault, int(at), connection.makefile("r"), connection.makefile("w"))
    else:
        serve(name, fault, int(at), sys.stdin, sys.stdout)
    if fault == "child":
        time.sleep(600)


if __name__ == "__main__":
    main(*sys.argv[1:])
