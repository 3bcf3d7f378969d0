"""A game that costs next to nothing: 20 steps, of which those that match the step's parity earn 1."""

import json
import os
import socket
import sys
from typing import TextIO

LENGTH = 20
MOST_ARENAS = 4096


def observe(steps: int) -> list[float]:
    return [steps / LENGTH, steps % 2, 0.0, 1.0]


def reward(steps: int, action: int) -> float:
    return float(action == steps % 2)


def answer(arena: int, request: dict[str, int], steps: list[int]) -> dict[str, object]:
    action = request.get("SelectedAction")
    earned = 0.0 if action is None else reward(steps[arena], action)
    steps[arena] = taken = 0 if action is None else steps[arena] + 1
    return {"State": observe(taken), "Actions": [0, 1], "Reward": earned, "Done": taken == LENGTH}


def serve(requests: TextIO, answers: TextIO) -> None:
    steps = [0] * MOST_ARENAS
    for line in requests:
        if isinstance(asked := json.loads(line), list):
            answers.write(json.dumps([one and answer(arena, one, steps) for arena, one in enumerate(asked)]) + "\n")
        else:
            answers.write(json.dumps(answer(0, asked, steps)) + "\n")
        answers.flush()


if __name__ == "__main__":
    if port := os.getenv("RLRUN_PORT"):
        connection = socket.create_connection(("127.0.0.1", int(port)))
        serve(connection.makefile("r"), connection.makefile("w"))
    else:
        serve(sys.stdin, sys.stdout)
