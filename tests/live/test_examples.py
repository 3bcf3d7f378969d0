"""The example games, from their own configs to a bot that plays with no Python."""

import os
import re
import shutil
import threading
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


# The page's timer runs its ticks at once. The picture holds back the page's load, and so the dump, until they are over.
FAST_FORWARD = """<img src="until-seen"><script>
setInterval = (tick) => { for (let count = 0; count < 1000; count++) tick(); fetch("seen"); };
</script>"""


def after_1000_ticks():
    """Serves this folder's page to Chromium, and gives the texts of its named elements."""
    is_seen = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/seen":
                is_seen.set()
            elif self.path == "/until-seen":
                is_seen.wait(300)
            super().do_GET()

    page = (ROOT / "examples/browser/index.html").read_text()
    Path("watched.html").write_text(page.replace("<main>", FAST_FORWARD + "<main>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={Path.cwd()}/profile"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            shown = run(Path(), "chromium", *flags, f"http://127.0.0.1:{server.server_port}/watched.html").stdout
        finally:
            server.shutdown()
    return dict(re.findall(r'<(?:b|span) id="(\w+)">([^<]*)', shown))


@needs("node", "chromium")
def test_the_bot_of_the_browser_game_flies_in_chromium():
    """A flight without a crash passes 83 gates."""
    alone = after_1000_ticks()
    assert alone["gates"] == "0" and int(alone["crashes"]) > 50
    train_and_export("browser", "balloon.yaml", "bot.mjs")
    flown = after_1000_ticks()
    assert flown["pilot"] == "The bot flies." and int(flown["gates"]) >= 75 and int(flown["crashes"]) <= 3
