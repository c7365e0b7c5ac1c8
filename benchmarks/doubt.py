"""Whether `motes check --model` finds labels that were shifted on purpose, and what LDM does for AP on them.

A tenth of the thermal set's training boxes keep their size and move, in a random direction, by a tenth to a half of
their side, drawn uniformly. That leaves an IoU of 0.8 to 0.3 with where they were. The bundled weights are fine-tuned
on those labels, with and without LDM, and each model then ranks the labels that it was trained on.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import motes
from benchmarks.common import data, hardware, make_parser, print_table
from motes.audit.review import review

SHIFTS = (0.1, 0.5)


def shifted(dataset):
    """The dataset with noisy training labels, and for each training image how far its boxes moved, in sides."""
    random, samples = np.random.default_rng(0), dataset.split("train")
    counts = [len(sample.annotations.boxes) for sample in samples]
    total = sum(counts)
    distances = random.uniform(*SHIFTS, total) * (random.permutation(total) < total // 10)
    angles = random.uniform(0, 2 * np.pi, total)
    moves = distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    noisy, starts = [], np.cumsum(counts)[:-1]
    for sample, move in zip(samples, np.split(moves, starts), strict=True):
        boxes = sample.annotations.boxes
        boxes = (boxes + np.tile(move * (boxes[:, 2:] - boxes[:, :2]), 2)).clip(0, sample.size * 2)
        noisy.append(replace(sample, annotations=replace(sample.annotations, boxes=boxes)))
    return replace(dataset, splits=dataset.splits | {"train": noisy}), np.split(distances, starts)


def trained(dataset, ldm, folder, epochs, device):
    out = Path(folder, "ldm" if ldm else "plain")
    return motes.train(dataset, "bundled", out=out, epochs=epochs, settings={"ldm": ldm}, resume=True, device=device)


def auroc(scores, wrong):
    """The chance that a wrong label outranks a right one, a tie counting half."""
    right = np.sort(scores[~wrong])
    return float(sum(right.searchsorted(scores[wrong], side).mean() for side in ("left", "right")) / 2 / len(right))


def rankings(detector, samples, distances, dataset):
    """For each way to rank, a score for each label, and how far each label had been moved."""
    moved = {
        (str(sample.path), line): distance
        for sample, own in zip(samples, distances, strict=True)
        for line, distance in zip(sample.annotations.lines.tolist(), own, strict=True)
    }
    entries = review(detector, replace(dataset, splits={"train": samples})).doubtful
    scores = {"doubt": np.array([entry.doubt for entry in entries])}
    if detector.backend.info.uncertain:
        scores["uncertainty"] = np.array([entry.uncertainty or 0 for entry in entries])
    return scores, np.array([moved[entry.image, entry.line] for entry in entries])


def shifted_labels(options):
    dataset, distances = shifted(motes.open_dataset(data("hituav")))
    chosen = np.random.default_rng(1).permutation(len(distances))[-(options.images or (50 if options.quick else 0)) :]
    samples, distances = [dataset.split("train")[i] for i in chosen], [distances[i] for i in chosen]
    epochs = options.epochs or (0.02 if options.quick else 0.16)

    def rows(folder):
        for ldm in (True, False):
            detector = trained(dataset, ldm, folder, epochs, options.device)
            scores, moved = rankings(detector, samples, distances, dataset)
            wrong, accuracy = moved > 0, [detector.card.scores[name] for name in ("AP", "AP50")]
            for name, score in scores.items():
                parts = [~wrong | (moved < 0.2), ~wrong | (moved >= 0.2)]
                areas = [auroc(score, wrong), *(auroc(score[part], wrong[part]) for part in parts)]
                yield "with" if ldm else "without", *accuracy, name, f"{wrong.sum():,} of {len(wrong):,}", *areas

    header = ["LDM", "AP", "AP50", "Ranked by", "Shifted", "AUROC", "Shifts under 0.2", "Shifts from 0.2"]
    title = f"{epochs:g} epochs; AP on the untouched validation labels; the labels of {len(samples):,} images ranked"
    with tempfile.TemporaryDirectory() as scratch:
        print_table(title, header, rows(options.runs or scratch))


if __name__ == "__main__":
    parser = make_parser(__doc__, {"shifted": shifted_labels})
    parser.add_argument("--epochs", type=float, help="default: 0.16, which takes a few minutes on one core")
    parser.add_argument("--images", type=int, help="rank the labels of this many training images; default: all")
    parser.add_argument("--runs", metavar="DIR", help="keep the two models here, and use those that are finished")
    arguments = parser.parse_args()
    print(hardware(arguments.device))
    for table in arguments.tables:
        table(arguments)
