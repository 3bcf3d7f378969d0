from pathlib import Path

import numpy as np

from rlrun.store.logger import RunLogger

NAMES = ["=1+1", "+a", "-a", "@a", " =a", "a;=b", "a-b"]
HEADER = "step,lane,length,return,shaped_return,'=1+1,'+a,'-a,'@a,' =a,a;'=b,a-b"
ROW = "1,0,1,-2,-2" + ",-3" * len(NAMES)


def add_row(logger):
    logger.add_episodes(np.array([[1, 0, 1, -2, -2]]), {name: np.array([-3.0]) for name in NAMES})


def test_a_name_is_never_a_formula_also_after_a_resume():
    logger = RunLogger(Path())
    logger.restore(None)
    add_row(logger)
    path = Path("episodes.csv")
    assert path.read_text().splitlines() == [HEADER, ROW]
    path.write_text(path.read_text().replace("'", ""))  # as an earlier release wrote it
    resumed = RunLogger(Path())
    resumed.restore(logger.state())
    add_row(resumed)
    assert path.read_text().splitlines() == [HEADER, ROW, ROW]
