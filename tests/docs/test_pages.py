"""The manual's links lead somewhere, and its configs and flags exist."""

import re

import pytest
import typer
import yaml

from rlrun.cli.app import app
from rlrun.config.resolve import resolve
from rlrun.config.settings import Settings, shipped_configs
from tests.support import CARTPOLE, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
COMMANDS = typer.main.get_command(app).commands
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    """Gives each link within the repository, as a file and an anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    """Gives the anchors that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(command):
    return {name for parameter in command.params for name in parameter.opts if name.startswith("--")}


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    assert [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


def test_the_readme_links_every_page():
    linked = {path for path, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


def test_configs_resolve():
    configs = [
        yaml.safe_load(text)
        for page in PAGES
        for text in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    assert len(configs) > 10
    for config in configs:
        assert resolve(Settings({"env": CARTPOLE} | config)).env.name


def test_commands_on_shipped_configs_resolve():
    pattern = r"^    rlrun (?:train|sweep|tune) ([a-z-]+)((?: [\w.]+=\S+)*)(?= |$)"
    found = [match for page in PAGES for match in re.findall(pattern, prose(page), re.MULTILINE)]
    assert len(found) > 5
    for name, overrides in found:
        assert name in shipped_configs()
        resolve(Settings(name, [each for each in overrides.split() if not each.startswith("train.init_from")]))


def test_the_manual_has_every_command_and_flag_and_no_others():
    manual = "\n".join(page.read_text("utf-8") for page in PAGES)
    lines = re.findall(r"^(?:    |\$ )rlrun ([a-z]+)([^#\n]*)", manual, re.MULTILINE)
    assert {name for name, _ in lines} == set(COMMANDS)
    for name, arguments in lines:
        assert set(re.findall(r"--[a-z-]+", arguments)) <= flags_of(COMMANDS[name]), name
    flags = set().union(*map(flags_of, COMMANDS.values()))
    assert flags - set(re.findall(r"--[a-z-]+", manual)) == set()
