"""A live game in Python: walk from a random cell of a corridor to its right end. See docs/live.md."""

import json
import random
import sys

LEFT, RIGHT = 10, 20
END = 9
cell = steps = 0

for line in sys.stdin:
    request = json.loads(line)
    if "Reset" in request:
        cell = random.Random(request["Reset"]).randrange(END)
        steps = 0
        outcome = {}
    else:
        cell += 1 if request["SelectedAction"] == RIGHT else -1
        steps += 1
        outcome = {"Reward": float(cell == END), "Done": cell == END, "Truncated": cell < END and steps == 30}
    print(json.dumps({"State": [cell], "Actions": [LEFT, RIGHT] if cell else [RIGHT], **outcome}), flush=True)
