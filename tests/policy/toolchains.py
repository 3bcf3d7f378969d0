"""Runs exported policies with their languages' real toolchains, each started once for all policies.

A folder holds `p0.mjs`, `p1.mjs` and so on. A runner gives a line for each question: the scores, a semicolon, and the
action as JSON. Either is empty if its call failed. For a question with a skill and a random number, they come from
`probabilities` and `sample`.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from examples.ledger import csharp

PROJECT = """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>
<OutputType>Exe</OutputType><TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>
<LangVersion>7.3</LangVersion><TreatWarningsAsErrors>true</TreatWarningsAsErrors>
<UseAppHost>false</UseAppHost><InvariantGlobalization>true</InvariantGlobalization><NuGetAudit>false</NuGetAudit>
</PropertyGroup></Project>"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def skipped_unless(is_there, name):
    """CI sets RLRUN_REQUIRE_TOOLS, so that a missing tool fails the test there."""
    return pytest.mark.skipif(not (is_there or os.getenv("RLRUN_REQUIRE_TOOLS")), reason=f"no {name}")


def needs(*programs):
    return skipped_unless(all(map(shutil.which, programs)), " or ".join(programs))


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def run_godot(folder, body):
    """Runs these lines as a function. Gives the lines that they print, and Godot's errors."""
    lines = "".join(f"\t{line}\n" for line in body.strip().replace("    ", "\t").splitlines())
    (folder / "main.gd").write_text(f"extends SceneTree\n\nfunc _init():\n\tmain()\n\tquit()\n\nfunc main():\n{lines}")
    done = run(folder, "env", f"HOME={folder.absolute()}", "godot3-server", "--script", "main.gd")
    assert "SCRIPT ERROR" not in done.stderr, done.stderr[done.stderr.index("SCRIPT ERROR") :][:2000]
    return done.stdout.splitlines()[2:], done.stderr


def shown_by_chromium(page):
    """Gives the page's HTML once its scripts have run. The browser reaches no host."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={page.parent / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    return run(page.parent, "chromium", *flags, page.as_uri()).stdout


def write_questions(folder, all_calls):
    """Writes each policy's questions as JSON, and all of them as arrays of numbers that each follow their length."""
    with (folder / "questions.txt").open("w") as numbers:
        for number, calls in enumerate(all_calls):
            has_ids = "ids" in calls.forms
            rows = [(*question[:3], question.draw) for question in calls.questions]
            (folder / f"p{number}.json").write_text(json.dumps([calls.has_memory, has_ids, rows]))
            for is_first, arguments, mask, draw in rows:
                for value in (int(is_first), *arguments, mask or [], draw or []):
                    values = value if isinstance(value, list) else [value]
                    print(len(values), " ".join(map(str, values)), file=numbers)


_JAVASCRIPT = """
import { readFileSync } from "node:fs";
function tried(call) {
  try { return call(); } catch (error) { if (error instanceof RangeError) return ""; throw error; }
}
for (let number = 0; number < Number(process.argv[2]); number++) {
  const bot = await import(`./p${number}.mjs`), lines = [];
  const [hasMemory, hasIds, questions] = JSON.parse(readFileSync(`p${number}.json`));
  let memory;
  for (const [isFirst, given, mask, draw] of questions) {
    if (isFirst) memory = hasMemory ? [[]] : [];
    const masks = hasIds ? [] : [mask], copy = [...given, ...structuredClone(memory)], own = [...given, ...memory];
    const scores = tried(() => (draw ? bot.probabilities(...copy, ...masks, draw[0]) : bot.score(...copy)).join(" "));
    const act = () => (draw ? bot.sample(...own, ...masks, ...draw) : bot.choose(...own, mask));
    lines.push(scores + ";" + tried(() => JSON.stringify(act())));
  }
  console.log(lines.join("\\n"));
}
"""


def in_javascript(folder, all_calls):
    (folder / "main.mjs").write_text(_JAVASCRIPT)
    return run(folder, "node", "main.mjs", str(len(all_calls))).stdout.splitlines()


_PYTHON = """
import json, runpy, sys
for number in range(int(sys.argv[1])):
    bot = runpy.run_path(f"p{number}.py")
    with open(f"p{number}.json") as file:
        has_memory, has_ids, questions = json.load(file)
    for is_first, given, mask, draw in questions:
        masks = [] if has_ids else [mask]
        if is_first:
            memory = [[]] if has_memory else []
        try:
            given = [given[0], list(map(int, given[1]))] if has_ids else given
            copy = [*given, *map(list, memory)]
            print(*(bot["probabilities"](*copy, *masks, draw[0]) if draw else bot["score"](*copy)), end="")
        except ValueError:
            pass
        try:
            action = bot["sample" if draw else "choose"](*given, *memory, *masks, *draw or [])
            print(";", json.dumps(str(action) if has_ids else action), sep="")
        except ValueError:
            print(";")
"""


def in_python(folder, all_calls):
    """It runs without site-packages."""
    return run(folder, sys.executable, "-I", "-S", "-c", _PYTHON, str(len(all_calls))).stdout.splitlines()


_GDSCRIPT = """
for number in range(COUNT):
    var bot = load("res://p%d.gd" % number).new()
    var file = File.new()
    file.open("res://p%d.json" % number, File.READ)
    var calls = parse_json(file.get_as_text())
    var memory = []
    var lines = PoolStringArray()
    for question in calls[2]:
        if question[0]:
            memory = [[]] if calls[0] else []
        var masks = [] if calls[1] else [question[2]]
        var draw = question[3] if question[3] else []
        var copy = question[1] + memory.duplicate(true)
        var scores = bot.callv("probabilities", copy + masks + [draw[0]]) if draw else bot.callv("score", copy)
        var action = bot.callv("sample" if draw else "choose", question[1] + memory + masks + draw)
        scores = PoolStringArray(scores).join(" ") if scores else ""
        lines.append(scores + ";" + ("" if action == null else to_json(action)))
    print(lines.join("\\n"))
"""


def in_gdscript(folder, all_calls):
    return run_godot(folder, _GDSCRIPT.replace("COUNT", str(len(all_calls))))[0]


_C = """
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static FILE *input;
static float floats[8][100000], scores[1000], memory[100], before[100];
static uint64_t ids[100];
static bool allowed[1000];
static int lengths[8];
static const char *word(void) { static char text[64]; if (fscanf(input, "%63s", text) != 1) exit(1); return text; }
static void read_floats(int a) {
    lengths[a] = atoi(word()); for (int i = 0; i < lengths[a]; i++) floats[a][i] = strtof(word(), NULL);
}
static void read_ids(int a) {
    lengths[a] = atoi(word()); for (int i = 0; i < lengths[a]; i++) ids[i] = strtoull(word(), NULL, 10);
}
static const bool *read_mask(void) {
    int count = atoi(word());
    for (int i = 0; i < count; i++) allowed[i] = atoi(word());
    return count ? allowed : NULL;
}
static double draw[2];
static bool read_draw(void) {
    int count = atoi(word());
    for (int i = 0; i < count; i++) draw[i] = strtod(word(), NULL);
    return count;
}
static void begin(void) {
    read_floats(0); if (floats[0][0] != 0) memset(memory, 0, sizeof memory); memcpy(before, memory, sizeof memory);
}
static void show(int count) { for (int i = 0; i < count; i++) printf("%.9g ", scores[i]); printf(";"); }
"""


def _c_function(name, calls, header):
    reads, given = ["read_floats(0);"], ""
    for place, form in enumerate(calls.forms, 1):
        reads.append(f"read_{'ids' if form == 'ids' else 'floats'}({place});")
        forms = {"ids": f", ids, lengths[{place}]", "int": f", (int)floats[{place}][0]"}
        given += forms.get(form, f", floats[{place}], lengths[{place}] / {form}")

    def call(function, memory, rest):
        rest = given + f", {memory}" * calls.has_memory + rest
        by_index = f"lengths[0] == 1 ? {name}_{function}_index((int)floats[0][0]{rest}) : " * calls.takes_index
        return f"({by_index}{name}_{function}(floats[0]{rest}))"

    upper = name.upper()
    mask = "" if "ids" in calls.forms else ", mask"
    scratch = ", scores" * (f"{upper}_SCORE_COUNT" not in header)

    def act(rest=""):
        sample = call("sample", "memory", f"{mask}, draw[0], draw[1]{rest}{scratch}")
        return f"(draws ? {sample} : {call('choose', 'memory', mask + rest)})"

    if "ids" in calls.forms:
        choose = f"uint64_t id = {act()}; (void)mask;"
        choose += f'if (id != {upper}_NO_ID) printf("\\"%" PRIu64 "\\"", id);'
    elif array := re.search(r"bool \*mask, (\w+) \*action\) {\n    return", header):
        choose = f"{array[1]} action[{upper}_ACTION_WIDTH]; if ({act(', action')} == 0) {{"
        choose += f'for (int i = 0; i < {upper}_ACTION_WIDTH; i++) printf("%c%.17g", i ? 44 : 91, (double)action[i]);'
        choose += 'printf("]"); }'
    else:
        choose = f'int action = {act()}; if (action != {upper}_ERROR) printf("%d", action);'
    return f"""#include "{name}.h"
static void ask_{name}(void) {{ for (int q = 0; q < {len(calls.questions)}; q++) {{
    begin(); {" ".join(reads)} const bool *mask = read_mask(); bool draws = read_draw();
    show(draws ? {call("probabilities", "before", mask + ", draw[0], scores")} : {call("score", "before", ", scores")});
    {choose}
    puts("");
}} }}
"""


def in_c(folder, all_calls):
    """Also compiles the files as C++, and sees that the program links no allocator."""
    names = [f"p{number}" for number in range(len(all_calls))]
    headers = [(folder / f"{name}.h").read_text() for name in names]
    asks = "".join(f" ask_{name}();" for name in names)
    main = f'int main(void) {{ input = fopen("questions.txt", "r");{asks} }}\n'
    (folder / "main.c").write_text(_C + "".join(map(_c_function, names, all_calls, headers)) + main)
    run(folder, "g++", "-std=c++11", *STRICT, "-fsyntax-only", "main.c")
    run(folder, "gcc", "-std=c99", *STRICT, "-O1", "main.c", "-o", "main", "-lm")
    linked = run(folder, "nm", "--undefined-only", "main").stdout
    assert "fopen" in linked and not re.search("alloc|memalign|mmap", linked)
    return run(folder, "./main").stdout.splitlines()


_CSHARP = """
using System; using System.Linq;
static class Game {
    static System.IO.TextReader input = new System.IO.StreamReader("FOLDER/questions.txt");
    static System.Text.StringBuilder output = new System.Text.StringBuilder();
    static float[] scores = new float[1000];
    static long allocated;
    static string[] Words() => input.ReadLine().Split(' ', StringSplitOptions.RemoveEmptyEntries).Skip(1).ToArray();
    static float[] Floats() => Array.ConvertAll(Words(), float.Parse);
    static bool[] Mask() => Words() is var words && words.Length > 0 ? Array.ConvertAll(words, w => w == "1") : null;
    static string Scores(int count) => string.Join(" ", scores.Take(count));
    static void Show<T>(bool counts, Func<T> call, Func<T, string> text) {
        try {
            long before = GC.GetAllocatedBytesForCurrentThread();
            T result = call();
            if (counts) allocated += GC.GetAllocatedBytesForCurrentThread() - before;
            output.Append(text(result));
        } catch (ArgumentException) { }
    }
    static void Main() { BODY Console.Write(output); Console.WriteLine(allocated); }
"""


def _csharp_method(name, calls, source):
    reads = {"ids": "Array.ConvertAll(Words(), ulong.Parse)", "int": "(int)Floats()[0]"}
    declared = "".join(f" var a{place} = {reads.get(form, 'Floats()')};" for place, form in enumerate(calls.forms))
    given = "".join(f", a{place}" for place in range(len(calls.forms)))

    mask = "" if "ids" in calls.forms else ", mask"

    def call(method, memory, rest, result):
        rest = given + f", {memory}" * calls.has_memory + rest
        by_index = f"if (obs.Length == 1) {result} {name}.{method}((int)obs[0]{rest}); else " * calls.takes_index
        return f"{by_index}{result} {name}.{method}(obs{rest});"

    def act(rest="", result="return"):
        sample = call("Sample", "memory", f"{mask}, draw[0], draw[1]{rest}", result)
        return f"if (draws) {{ {sample} }} else {{ {call('Choose', 'memory', mask + rest, result)} }}"

    if "ids" in calls.forms:
        choose = f'Show(counts, () => {{ {act()} }}, id => "\\"" + id + "\\"");'
    elif array := re.search(r"void Choose\(.* (\w+)\[\] action\)", source):
        choose = f"var action = new {array[1]}[{name}.ActionWidth];"
        choose += f"Show(counts, () => {{ {act(', action', '')} return 0; }},"
        choose += ' _ => "[" + string.Join(",", action) + "]");'
    else:
        choose = f"Show(counts, () => {{ {act()} }}, one => one.ToString());"
    probabilities = call("Probabilities", "before", f"{mask}, draw[0], scores", "return")
    return f"""static void Ask{name}() {{
    var memory = new float[{f"{name}.MemorySize" if calls.has_memory else 0}];
    bool hasDrawn = false;
    for (int q = 0; q < {len(calls.questions)}; q++) {{
        if (Floats()[0] != 0) Array.Clear(memory, 0, memory.Length);
        var before = (float[])memory.Clone(); var obs = Floats();{declared} var mask = Mask();
        var draw = Array.ConvertAll(Words(), double.Parse);
        bool draws = draw.Length > 0, counts = draws ? hasDrawn : q > 0;
        hasDrawn |= draws;
        Show(counts, () => {{ if (draws) {{ {probabilities} }}
            {call("Score", "before", ", scores", "return")} }}, Scores);
        output.Append(";"); {choose} output.Append("\\n");
    }} }}
"""


def in_csharp(folder, all_calls):
    """Also sees that no call after a policy's first, and its first draw, allocates a byte."""
    names = [f"P{number}" for number in range(len(all_calls))]
    sources = [(folder / f"{name.lower()}.cs").read_text() for name in names]
    game = _CSHARP.replace("FOLDER", folder.as_posix()).replace("BODY", " ".join(f"Ask{name}();" for name in names))
    (folder / "Main.cs").write_text(game + "".join(map(_csharp_method, names, all_calls, sources)) + "}")
    (folder / "Game.csproj").write_text(PROJECT)
    *lines, allocated = csharp.output_of(csharp.build(folder)).splitlines()
    assert allocated == "0"
    return lines
