"""Live games for the tests. The arguments are a game's name, and then a fault and the step at which it comes."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

HIGH = 2**63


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


def take_one(state, ids):
    return ids[0]


def misbehave(fault):
    """A fault comes once in a folder, so that the run can be resumed."""
    if fault == "meet":  # Each of two lanes answers only once the other has been asked.
        Path(f"asked-{os.getpid()}").touch()
        while len(list(Path().glob("asked-*"))) < 2:
            time.sleep(0.01)
    elif not Path("has-failed").exists():
        Path("has-failed").touch()
        print("the dragon ate the save file", file=sys.stderr, flush=True)
        print({"half": '{"State":[0.5', "exit": "", "hang": ""}.get(fault, fault + "\n"), end="", flush=True)
        sys.exit(3) if fault == "exit" else time.sleep(600)


def main(name, fault=None, at=0):
    print("Shop 1.0, loading", flush=True)
    if fault == "child":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    steps = 0
    for line in sys.stdin:
        request = json.loads(line)
        if "Reset" in request:
            episode = globals()[name](request["Reset"])
        elif (steps := steps + 1) == int(at):
            misbehave(fault)
        print(json.dumps(episode.send(request.get("SelectedAction"))), flush=True)
    if fault == "child":
        time.sleep(600)


if __name__ == "__main__":
    main(*sys.argv[1:])
