"""Coverage and width of `motes estimate`'s intervals in simulated surveys, beside DISCount and random sampling.

    python benchmarks/surveys.py DATASET PREDICTIONS [DATASET PREDICTIONS]... [--surveys N]

The labels of the dataset's val split, or else of all its images, stand in for the person who checks patches. All three
methods get the same patches to draw from, and check the same number of distinct ones. The useless detector is the
real one's detections, moved to random places in random images.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import motes
from motes.io.prediction import Prediction
from motes.results.files import read_predictions
from motes.survey.design import sampling_order, size_measures
from motes.survey.estimator import Estimator
from motes.survey.frame import Frame, Region

SAMPLE_SIZES = (40, 100)
COLUMNS = (
    *("Motes: coverage", "±", "objects", "area"),
    *("DISCount: coverage", "±", "± at Motes' coverage", "objects", "area"),
    *("Random: coverage", "±"),
)


def scattered(samples, found, random):
    moved = []
    for sample, source in zip(samples, random.permutation(len(found)), strict=True):
        boxes = found[source].boxes
        centres, half = random.uniform(0, sample.size, (len(boxes), 2)), (boxes[:, 2:] - boxes[:, :2]) / 2
        moved.append(replace(found[source], boxes=np.hstack([centres - half, centres + half])))
    return moved


def true_counts(frame, samples):
    counts = np.zeros(len(frame.boxes))
    for region, sample in enumerate(samples):
        boxes, rows = sample.annotations.boxes[~sample.annotations.ignored], np.flatnonzero(frame.regions == region)
        centres = ((boxes[:, :2] + boxes[:, 2:]) / 2).clip(0, np.subtract(sample.size, 0.5))[:, None]
        counts[rows] = ((frame.boxes[rows, :2] <= centres) & (centres < frame.boxes[rows, 2:])).all(2).sum(0)
    return counts


def with_motes(frame, truth, patches, surveys):
    """Each survey's low end, high end, objects checked and pixels checked."""
    detected = frame.detected()
    sizes = size_measures(detected, frame.areas)
    for seed in range(surveys):
        rows = sampling_order(sizes, seed)[:patches]
        bounds = Estimator(sizes, rows).total(detected, truth[rows])
        yield bounds.low[0], bounds.high[0], truth[rows].sum(), frame.areas[rows].sum()


def with_discount(frame, truth, patches, surveys, constant):
    """Each survey's estimate, standard error, objects checked and pixels checked.

    DISCount draws with replacement, in proportion to the detector's count plus a constant. Of 0.05, 0.25, 0.5, 1 and 2
    times the mean count, 1 and 2 served it best on the data that Motes' constants were chosen on.
    """
    counted = np.bincount(frame.homes, minlength=len(truth))
    chances = (counted + constant * counted.mean()) / ((1 + constant) * counted.sum())
    for draws in np.random.default_rng(0).choice(len(truth), (surveys, 8 * patches), p=chances):
        firsts = np.sort(np.unique(draws, return_index=True)[1])[:patches]
        values = (truth / chances)[draws[: firsts[-1] + 1]]
        rows = draws[firsts]
        yield values.mean(), values.std(ddof=1) / len(values) ** 0.5, truth[rows].sum(), frame.areas[rows].sum()


def at_random(truth, patches, surveys):
    """Each survey's estimate and standard error, without replacement."""
    random = np.random.default_rng(0)
    values = len(truth) * truth[[random.choice(len(truth), patches, replace=False) for _ in range(surveys)]]
    return values.mean(1), values.std(1, ddof=1) * (1 / patches - 1 / len(truth)) ** 0.5


def compare(frame, truth, patches, surveys, constant):
    """The figures under COLUMNS. All but the objects are in percent."""
    total, pixels = truth.sum(), frame.areas.sum()
    low, high, objects, area = np.transpose(list(with_motes(frame, truth, patches, surveys)))
    coverage = ((low <= total) & (total <= high)).mean()
    ours = [100 * coverage, 50 * (high - low).mean() / total, objects.mean(), 100 * area.mean() / pixels]

    def normal(estimates, errors):
        return [100 * (abs(estimates - total) <= 1.96 * errors).mean(), 196 * errors.mean() / total]

    estimates, errors, objects, area = np.transpose(list(with_discount(frame, truth, patches, surveys, constant)))
    # The least factor that gives DISCount the same coverage. Only a simulation can know it.
    factor = np.quantile(abs(estimates - total) / errors.clip(min=1e-9), min(coverage, 0.99))
    theirs = [100 * factor * errors.mean() / total, objects.mean(), 100 * area.mean() / pixels]
    return [*ours, *normal(estimates, errors), *theirs, *normal(*at_random(truth, patches, surveys))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="DATASET PREDICTIONS")
    parser.add_argument("--surveys", type=int, default=1000)
    parser.add_argument("--constant", type=float, default=1, help="DISCount's, as a multiple of the mean count")
    arguments, results = parser.parse_args(), {}
    for path, file in zip(arguments.paths[::2], arguments.paths[1::2], strict=True):
        dataset = motes.open_dataset(path)
        samples = dataset.splits.get("val") or dataset.samples
        real = read_predictions(file, replace(dataset, splits={"all": samples}), "all")
        for detector, found in (("real", real), ("useless", scattered(samples, real, np.random.default_rng(0)))):
            frame = Frame.over([Region(Prediction(x.name, x.size, y)) for x, y in zip(samples, found, strict=True)])
            truth = true_counts(frame, samples)
            for patches in SAMPLE_SIZES:
                row = compare(frame, truth, min(patches, len(truth)), arguments.surveys, arguments.constant)
                results.setdefault((detector, patches), {})[f"{file.stem} ({len(truth)})"] = row
    for (detector, patches), rows in results.items():
        print(f"\n{patches} patches, {detector} detector\n\n| Set (patches) | {' | '.join(COLUMNS)} |")
        print("|---" + "|---:" * len(COLUMNS) + "|")
        for name, row in (rows | {"Mean": np.mean(list(rows.values()), 0)}).items():
            print(f"| {name} | {' | '.join(f'{value:.1f}' for value in row)} |")


if __name__ == "__main__":
    main()
