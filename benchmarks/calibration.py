"""Count bias, calibration error and F1 on images that tuned nothing: python benchmarks/calibration.py DRONE_SET

The validation sequences are dealt alternately into two halves. Each half tunes the scores and thresholds with which the
other is measured. With --save FILE, the bundled weights are written again, tuned on both halves.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import motes
from motes.checkpoint.card import METADATA_KEY
from motes.evaluation.calibration import choose_operating_point
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.inference.labelled import predict_samples
from motes.training.validation import LOWEST_SCORE

FEWEST_OBJECTS = 300
LOW_SCORE = 0.05


def calibration_error(scores, hits):
    """Expected calibration error over ten equal bins of score."""
    return abs(np.bincount((10 * scores).astype(int), scores - hits)).sum() / len(scores)


def describe(name, assessment, best):
    outcomes, kept, metrics = assessment.outcomes, assessment.kept, assessment.metrics
    scores, hits = outcomes.found.scores, outcomes.hits
    errors = (calibration_error(scores[x], hits[x]) for x in (kept, outcomes.counted & (scores >= LOW_SCORE)))
    biases = (f"{row.name} {row.count_bias:+.0f}" for row in metrics.per_class if row.objects > FEWEST_OBJECTS)
    cells = f"{metrics.summary['count_bias']:+.1f}", ", ".join(biases), *(f"{error:.3f}" for error in errors)
    print(f"| {name} | {' | '.join(cells)} | {metrics.summary['F1']:.1f} | {best.metrics.summary['F1']:.1f} |")


def report(samples, raw, classes):
    def assessed(rows, found, thresholds=None):
        return assess([samples[at] for at in rows], [found[at] for at in rows], classes, PROTOCOLS["dense"], thresholds)

    sequences = np.unique([sample.name.split("_")[0] for sample in samples], return_inverse=True)[1]
    halves, everything = [np.flatnonzero(sequences % 2 == half) for half in (0, 1)], range(len(samples))
    print(f"| Measured on | Bias, % | Classes of over {FEWEST_OBJECTS} objects, % | Calibration error | ", end="")
    print(f"at scores from {LOW_SCORE} | F1 | Best F1 there |\n|---|---:|---|---:|---:|---:|---:|")
    for goal in ("count", "f1"):
        crossed = list(raw)
        for name, tuning, measured in (("second half", *halves), ("first half", *halves[::-1])):
            calibration, thresholds = choose_operating_point(assessed(tuning, raw), goal)
            found = [replace(part, scores=calibration.apply(part.scores, part.labels)) for part in raw]
            describe(f"{name}, tune={goal}", assessed(measured, found, thresholds), assessed(measured, raw))
            for at in measured:
                crossed[at] = found[at][found[at].scores >= np.take(thresholds, found[at].labels)]
        describe(f"both, tune={goal}", assessed(everything, crossed, [0] * len(classes)), assessed(everything, raw))
    return choose_operating_point(assessed(everything, raw))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--save", type=Path)
    arguments, detector = parser.parse_args(), motes.load()
    samples, detector.card = (
        motes.open_dataset(arguments.dataset).split("val"),
        replace(detector.card, calibration=None),
    )
    raw = [result.detections.distinct() for result in predict_samples(detector, samples, LOWEST_SCORE, print)]
    calibration, thresholds = report(samples, raw, detector.card.classes)
    found = [replace(part, scores=calibration.apply(part.scores, part.labels)) for part in raw]
    assessment = assess(samples, found, detector.card.classes, PROTOCOLS["dense"], thresholds)
    scores = detector.card.scores | {"F1": assessment.metrics.summary["F1"]}
    card = replace(detector.card, calibration=calibration, thresholds=thresholds, scores=scores)
    for row in assessment.metrics.per_class:
        print(f"Tuned on both halves, {row.name}: F1 {row.F1:.1f}, bias {row.count_bias:+.0f}%")
    if arguments.save:
        from safetensors.numpy import load_file, save_file

        save_file(load_file(detector.path), arguments.save, {METADATA_KEY: card.to_json()})


if __name__ == "__main__":
    main()
