// A live game of turns: two players take one or two sticks, and the last stick wins. See docs/live.md.
import { serve } from "./browser/rlrun.mjs";

class Sticks {
  beginEpisode(seed) {
    this.left = 4 + (seed % 6);
    this.player = 0;
  }

  takeAction(count) {
    this.left -= count;
    this.player = 1 - this.player;
  }

  observe() {
    if (this.left === 0) return { Reward: this.player === 1 ? [1, -1] : [-1, 1], Done: true };
    const Actions = [1, 2].slice(0, this.left);
    const Suggested = Actions.at(-1); // The game's own bot takes all that it can.
    return { State: [this.left, this.left % 3], Actions, Player: this.player, Suggested, Reward: [0, 0], Done: false };
  }
}

serve(() => new Sticks());
