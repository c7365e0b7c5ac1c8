"""Made photos with known objects, and a person who checks patches without fault."""

import csv

import cv2
import numpy as np

CLASSES = ("hare", "deer")
SIZE = (400, 300)


def write_site(folder, images=6, seed=0):
    """Writes photos/ and found.csv, which misses a fifth of the objects. Returns each photo's x, y and label."""
    random, truth = np.random.default_rng(seed), {}
    (folder / "photos").mkdir()
    rows = [["image", "label", "score", "x1", "y1", "x2", "y2"]]
    for name in (f"{number}.png" for number in range(images)):
        points = np.column_stack([random.integers(0, SIZE, (60, 2)), random.random(60) < 0.3])
        pixels = np.zeros(SIZE[::-1], np.uint8)
        pixels[points[:, 1], points[:, 0]] = 255
        cv2.imwrite(folder / "photos" / name, pixels)
        truth[name] = points
        rows += [[name, CLASSES[label], 0.8, x - 4, y - 4, x + 4, y + 4] for x, y, label in points[:48].tolist()]
    write_rows(folder / "found.csv", rows)
    return truth


def read_rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


def write_rows(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def check(folder, truth, patches=None):
    """Fill in the first rows of a sample's table, as in a spreadsheet. Returns all its rows."""
    header, *rows = read_rows(folder / "patches.csv")
    for row in rows[:patches]:
        points, box = truth[row[0]], np.array(row[1:5], int)
        inside = points[((box[:2] <= points[:, :2]) & (points[:, :2] < box[2:])).all(1)]
        row[5:] = [str((inside[:, 2] == CLASSES.index(name)).sum()) for name in header[5:]]
    write_rows(folder / "patches.csv", [header, *rows])
    return [header, *rows]
