"""Prints pip constraints that hold each dependency at the lowest version that pyproject.toml allows.

torch keeps its version from constraints.txt, since each other version is a download of gigabytes.
"""

import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parent.parent


def constraints() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    bounds = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement) for requirement in requirements)
    pinned = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    lowest = [f"{bound[1]}=={bound[2]}" for bound in bounds if bound and bound[1] != "torch"]
    return lowest + [line for line in pinned if line.startswith("torch==")]


if __name__ == "__main__":
    print(*constraints(), sep="\n")
