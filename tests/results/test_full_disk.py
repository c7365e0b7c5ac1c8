import subprocess
import sys

import pytest

pytest.importorskip("resource")

# A limit on the size of files fails each write as a full disk would.
PROGRAM = """
import resource, sys
from contextlib import closing
from pathlib import Path
import numpy as np
from motes.geometry.detections import Detections
from motes.io import Georeference
from motes.io.prediction import Prediction
from motes.results.files import write_predictions
from motes.results.resume import Journal
from motes.utils.errors import MotesError

home, place = Path(sys.argv[1]), Georeference((1, 0, 5e5, 0, -1, 5e6), "EPSG:32633", 1)

def result(count):
    boxes = np.arange(count, dtype=np.float32)[:, None] + np.float32([0, 0, 5, 5])
    found = Detections(boxes, np.ones(count, np.float32), np.zeros(count, int), ("a",))
    return Prediction("a.tif", (9000, 9000), found, Path(sys.executable), place)

def journal():
    with closing(Journal(home / "j.csv", "")) as kept:
        kept.begin()
        list(kept.note([result(200_000)]))

jobs = [(20_000, "a.gpkg", 0), (20_000, "a.csv", 3000), (20_000, "a.geojson", 3000), (20_000, "a.yolo", 3000)]
jobs += [(limit, "a.gpkg", 3000) for limit in (150_000, 550_000, 650_000)]
for limit, name, count in [*jobs, (20_000, "journal", 0)]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        write_predictions([result(count)], home / name, name[2:], ["a"], [0]) if "." in name else journal()
        print("wrote", name, limit)
    except MotesError as error:
        print(error)
"""


def test_a_full_disk_gives_one_line_and_no_result(tmp_path):
    run = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert [line[:12] for line in run.stdout.splitlines()] == ["cannot write"] * 8, run.stdout
    assert not [path for path in tmp_path.rglob("[!.]*") if path.is_file()]
