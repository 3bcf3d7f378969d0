// Lets rlrun train in a JavaScript game, under node 18 or later. An arena is one copy of the game, with these methods:
//
//   beginEpisode(seed)  Starts anew. It draws all chance from a generator of its own.
//   takeAction(action)  Gets one of the ids in Actions, or with Axes an array from -1 to 1.
//   observe()           Gives the answer, with the reward since the last action:
//                       { State: [0.5, 2], Actions: [0, 1], Reward: 0, Done: false }
//
// The first two may return a promise, which the game's frame loop resolves once the action is over. Write an id above
// 2**53 as a string or a BigInt. Either comes back as a string.
import { connect } from "node:net";
import { createInterface } from "node:readline";

const MILLISECONDS_BETWEEN_TRIES = 500;

/**
 * Answers rlrun in the background. `makeArena(index)` is called once for each arena that rlrun asks for.
 * Give `port` for a game that you start yourself. It then stays, and connects to each command in turn.
 */
export function serve(makeArena, { port } = {}) {
  const arenas = [];
  let answering = Promise.resolve();

  async function answerOne(request, index) {
    if (request === null) return null;
    const arena = (arenas[index] ??= makeArena(index));
    await ("Reset" in request ? arena.beginEpisode(request.Reset) : arena.takeAction(request.SelectedAction ?? request.Axes));
    return arena.observe();
  }

  async function answer(line, output) {
    const message = JSON.parse(line);
    const answers = await (Array.isArray(message) ? Promise.all(message.map(answerOne)) : answerOne(message, 0));
    output.write(JSON.stringify(answers, asPlainValue) + "\n");
  }

  function talk(input, output, onClose) {
    const lines = createInterface({ input });
    lines.on("line", (line) => (answering = answering.then(() => answer(line, output))));
    lines.on("error", () => {}); // The input closes after an error.
    input.on("close", onClose);
  }

  function talkOver(number, onClose) {
    const socket = connect({ host: "127.0.0.1", port: number, noDelay: true });
    socket.on("error", () => {});
    talk(socket, socket, onClose);
  }

  const end = () => process.exit();
  const stayConnected = () => talkOver(port, () => setTimeout(stayConnected, MILLISECONDS_BETWEEN_TRIES));
  if (process.env.RLRUN_PORT) talkOver(Number(process.env.RLRUN_PORT), end);
  else if (port) stayConnected();
  else talk(process.stdin, process.stdout, end);
}

function asPlainValue(_, value) {
  if (typeof value === "bigint") return String(value);
  return ArrayBuffer.isView(value) ? Array.from(value) : value;
}
