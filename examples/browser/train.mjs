// Serves the rules of index.html to rlrun, with no browser.
import { readFileSync } from "node:fs";
import { serve } from "./rlrun.mjs";

const page = readFileSync(new URL("index.html", import.meta.url), "utf8");
const rules = page.match(/<script id="rules">(.*?)<\/script>/s)[1];
const Balloon = new Function(`${rules}; return Balloon;`)();

serve(() => new Balloon());
