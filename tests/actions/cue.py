"""One task as a live game, a Discrete environment and a log.

The first state shows a cue, 0 or 1, and offers the ids 0 and 1, which do nothing. The second state hides the cue and
offers 0, 1 and 2. The cue's id pays 1 there, and the episode ends.
"""

import json
import sys

FIRST_IDS, SECOND_IDS = [0, 1], [0, 1, 2]
HIDDEN = 2


def one_hot(state):
    return [int(state == place) for place in range(3)]


def main():
    for line in sys.stdin:
        request = json.loads(line)
        if "Reset" in request:
            cue, is_first = request["Reset"] % 2, True
            answer = {"State": one_hot(cue), "Actions": FIRST_IDS}
        elif is_first:
            is_first = False
            answer = {"State": one_hot(HIDDEN), "Actions": SECOND_IDS, "Reward": 0, "Done": False}
        else:
            answer = {"Reward": int(request["SelectedAction"] == cue), "Done": True, "Info": {"cue": cue}}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
