"""Runs docs/tutorial.md as it is written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import ROOT, run_cli

PAGE = (ROOT / "docs/tutorial.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def labels(output):
    """Gives the left column of a command's summary, whose figures depend on the CPU."""
    return set(re.findall(r"^(\w+(?: \w+)*)  ", output, re.MULTILINE))


def test_the_tutorial_leads_from_an_environment_to_an_exported_policy(real_curve):
    environment, use_of_the_export = blocks("python")
    (config,) = blocks("yaml")
    Path("catch.py").write_text(environment)
    Path("catch.yaml").write_text(config)

    outputs = []
    for block in blocks("console"):
        command, shown = block.removeprefix("$ rlrun ").split("\n", 1)
        outputs.append(run_cli(*shlex.split(command)))
        assert labels(shown) - {"diagnosis"} <= labels(outputs[-1].stdout), command
    check, _train, resume, held_out, more_wind, _export = outputs

    assert float(re.search(r"random return +(\S+),", check.stdout)[1]) == pytest.approx(0.19, abs=0.01)
    assert Path("runs/catch/curve.png").read_bytes().startswith(b"\x89PNG")
    assert re.search(r"these schedules follow.*", PAGE)[0] in resume.stderr
    assert "diagnosis" not in labels(resume.stdout)
    assert float(re.search(r"return +(\S+)", held_out.stdout)[1]) > 0.95
    assert float(re.search(r"return +(\S+)", more_wind.stdout)[1]) > 0.85

    names = {}
    exec(use_of_the_export, names)
    assert names["action"] == 1
