"""The example games, from their own configs to a bot that plays with no Python."""

import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.policy.toolchains import needs, run
from tests.support import ROOT, run_cli

pytestmark = pytest.mark.slow


def train_and_export(example, config, bot):
    shutil.copytree(ROOT / "examples" / example, Path(), dirs_exist_ok=True)
    run_cli("train", config, "--out", "run", env={"HOME": str(Path.cwd())})
    run_cli("export", "run", "--out", bot)


@needs("godot3-server")
def test_the_bot_of_the_godot_game_earns_95_percent_of_the_best_return():
    train_and_export("godot", "coins.yaml", "bot.gd")
    assert "arenas: 16" in Path("run/config.yaml").read_text()
    played = run(Path(), "env", f"HOME={Path.cwd()}", "godot3-server", "--path", ".", "--fixed-fps", "60", "play.tscn")
    assert "SCRIPT ERROR" not in played.stderr + Path("run/game.log").read_text()
    assert 0.95 * 5 <= float(played.stdout.split("mean return:")[1]) <= 5


def watched(port, seconds):
    """Gives the texts of the page's named elements after this much of its own time."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={Path.cwd()}/profile"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", f"--virtual-time-budget={1000 * seconds}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shutil.rmtree("profile", ignore_errors=True)
    page = run(Path(), "chromium", *flags, f"http://127.0.0.1:{port}/").stdout
    return dict(re.findall(r'<(?:b|span) id="(\w+)">([^<]*)', page))


@needs("node", "chromium")
def test_the_bot_of_the_browser_game_flies_in_chromium():
    """Eighty seconds hold 83 gates."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            shutil.copy(ROOT / "examples/browser/index.html", ".")
            alone = watched(server.server_port, 10)
            train_and_export("browser", "balloon.yaml", "bot.mjs")
            flown = watched(server.server_port, 80)
        finally:
            server.shutdown()
    assert alone["gates"] == "0" and int(alone["crashes"]) > 5
    assert flown["pilot"] == "The bot flies." and int(flown["gates"]) >= 75 and int(flown["crashes"]) <= 3
