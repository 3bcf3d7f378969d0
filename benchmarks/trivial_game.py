"""A game that costs next to nothing: 20 steps, of which those that match the step's parity earn 1."""

import json
import sys

LENGTH = 20


def observe(steps: int) -> list[float]:
    return [steps / LENGTH, steps % 2, 0.0, 1.0]


def reward(steps: int, action: int) -> float:
    return float(action == steps % 2)


def serve() -> None:
    steps = 0
    for line in sys.stdin:
        action = json.loads(line).get("SelectedAction")
        earned, steps = (0.0, 0) if action is None else (reward(steps, action), steps + 1)
        answer = {"State": observe(steps), "Actions": [0, 1], "Reward": earned, "Done": steps == LENGTH}
        sys.stdout.write(json.dumps(answer) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    serve()
