"""The report of `motes eval`: the scores of a model, and of its baseline if any, and the reasons for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
from markupsafe import Markup

from motes.datasets.dataset import Dataset
from motes.drawing.plots import ticks
from motes.evaluation.bootstrap import FEWEST_IMAGES
from motes.evaluation.count_errors import image_counts
from motes.evaluation.curves import precision_curves
from motes.evaluation.metrics import Analysis, Comparison, CountError, Metrics
from motes.evaluation.outcomes import OPERATING_IOU
from motes.evaluation.protocols import PROTOCOLS, Protocol, SizeRange
from motes.evaluation.scoring import Assessment, Scorer
from motes.evaluation.tables import image_order
from motes.report.errors import KINDS, Errors, find_errors
from motes.report.examples import errors_by_class
from motes.report.page import VIEWER, Section, page, render, table
from motes.report.worst import viewer

_ROLES = ("Model", "Baseline")
_MATRIX_CLASSES = 20
_RECALLS = np.linspace(0, 1, 101)
_NAMED_CLASSES = 3
_ERRORS = {
    "Cls": ("Wrong class", "on an object, with another class"),
    "Loc": ("Poor location", "the right class, but too far off"),
    "Both": ("Wrong class and location", "near an object of another class"),
    "Dupe": ("Duplicate", "on an object that is already found"),
    "Bkg": ("Background", "on nothing that is labelled"),
    "Miss": ("Never detected", "an object that no detection of any score comes near"),
    "FalsePos": ("All false positives", "if every true positive scored above them"),
    "FalseNeg": ("All false negatives", "if they did not count"),
}


def report(dataset: Dataset, assessments: Sequence[Assessment]) -> str:
    """The page for a model and, as a second assessment, its baseline. Each one's metrics must have an analysis."""
    models = [assessment.metrics for assessment in assessments]
    metrics, protocol = models[0], assessments[0].scorer.protocol
    analyses = [model.analysis for model in models if model.analysis]
    samples = dataset.split(str(metrics.split))
    roles = _ROLES[: len(models)] if metrics.comparison else ("",)
    samples = [samples[at] for at in image_order(samples)]
    errors = [find_errors(assessment) for assessment in assessments]
    # Points have no size of their own.
    bands = protocol.bands or (() if protocol.by_distance or dataset.points else PROTOCOLS["dense"].bands)
    sections = [
        _summary(metrics, analyses[0], errors[0]),
        *([_differences(metrics, metrics.comparison)] if metrics.comparison else []),
        Section("Classes", [_classes(model, role) for model, role in zip(models, roles, strict=True)], True),
        errors_by_class(assessments, errors, roles, samples),
        Section("Worst images", [render("worst.html", **viewer(assessments, errors[0], samples))], True),
        *([_sizes(assessments, protocol, bands)] if bands else []),
        _curves(assessments, protocol, bands),
        _errors(analyses, protocol),
        _confusion(assessments[0].names, analyses, roles),
        _counting(assessments, analyses, roles, [sample.name for sample in samples]),
    ]
    facts = {role: model.model for role, model in zip(_ROLES, models, strict=False)}
    facts |= {"Split": f"{metrics.split}: {metrics.images_and_objects}"}
    facts |= {"Protocol": "; for the baseline, ".join(dict.fromkeys(model.rules for model in models))}
    title = f"Evaluation on {dataset.root.resolve().name}"
    return page(
        title,
        sections,
        facts,
        ["scores.css", "worst.css", "sort.js", "filter.js", VIEWER, "worst.js"],
        assessments[0].names,
    )


def _summary(metrics: Metrics, analysis: Analysis, errors: Errors) -> Section:
    shown = ("AP", "AP50", "AP75", "precision", "recall", "F1", "count_bias")
    figures = {name: metrics.summary[name] for name in shown if name in metrics.summary}
    others = {name: value for name, value in metrics.summary.items() if name.startswith("AR") or name == "AP25"}
    differences = metrics.comparison.summary if metrics.comparison else {}
    by_class = ({name: getattr(row, name) for name in figures if hasattr(row, name)} for row in metrics.per_class)
    groups = [(-1, figures), *(enumerate(by_class) if len(metrics.per_class) > 1 else ())]
    tiles = render("summary.html", groups=groups, others=others, differences=differences)
    note = f"In percent. Precision, recall, F1 and count bias are at {metrics.operating_rule}"
    flattered = ", which flatters them" * (metrics.operating_point == "best")
    gains = {words[0].lower(): analysis.tide[name] or 0 for name, words in _ERRORS.items() if "False" not in name}
    worst = max(gains, key=gains.__getitem__)
    cause = f' The costliest kind of error is "{worst}", at {gains[worst]:.1f} points of AP50.' * (gains[worst] >= 0.05)
    return Section("Summary", [tiles, f"{note}{flattered}.{cause}", *_weakest_classes(metrics, errors)], True)


def _weakest_classes(metrics: Metrics, errors: Errors) -> list[Markup]:
    """Those of lowest AP, each with its commonest kind of error."""
    scored = sorted((row.AP, label) for label, row in enumerate(metrics.per_class) if row.AP is not None)
    items = []
    for precision, label in scored[: min(_NAMED_CLASSES, len(scored) - 1)]:
        row, kinds = metrics.per_class[label], np.bincount(errors.kinds[errors.labels == label], minlength=1)
        commonest = (
            f' Its commonest error is "{list(KINDS)[kinds.argmax()].lower()}": {kinds.max():,} of {kinds.sum():,}.'
        )
        text = f"has an AP of {precision:.1f}, on {row.objects:,} objects.{commonest if kinds.any() else ''}"
        items.append(Markup("<li><b>{}</b> {}</li>").format(row.name, text))
    listed = Markup('<div class="weakest" data-only="-1"><h3>The worst classes</h3><ol>{}</ol></div>')
    return [listed.format(Markup().join(items))] if items else []


def _differences(metrics: Metrics, comparison: Comparison) -> Section:
    baseline = comparison.baseline
    figures = [
        (name.replace("_", " "), metrics.summary[name], baseline.summary[name], difference)
        for name, difference in comparison.summary.items()
    ]
    classes = [
        (ours.name, ours.AP, theirs.AP, difference)
        for ours, theirs, difference in zip(metrics.per_class, baseline.per_class, comparison.per_class, strict=True)
    ]
    note = (
        f"The model minus the baseline, with a 95% interval from {comparison.resamples:,} resamples of the images, the "
        "same for both. A hollow dot means that these images cannot tell the two apart. A figure whose objects "
        f"lie in fewer than {FEWEST_IMAGES} images has no interval. The baseline is at {baseline.operating_rule}."
    )
    parts = [note]
    for title, rows in (("figure", figures), ("AP of", classes if len(classes) > 1 else [])):
        if rows := [row for row in rows if row[-1].difference is not None]:
            reach = max(abs(value or 0) for row in rows for value in astuple(row[-1])) or 1
            parts.append(render("differences.html", title=title, rows=rows, reach=reach))
    return Section("Comparison", parts)


def _meter(value: float | None) -> Markup | None:
    return (
        None if value is None else Markup('<span class="meter" style="--share:{0:.1f}%">{0:.1f}</span>').format(value)
    )


def _classes(metrics: Metrics, role: str) -> Markup:
    header = ["class", "objects", "AP", "AP50", "precision", "recall", "F1", "count bias", "threshold"]
    rows = []
    for row in metrics.per_class:
        name, objects, precision, *rest, threshold = astuple(row)
        rows.append([name, objects, _meter(precision), *rest, None if threshold is None else f"{threshold:.3f}"])
    return table(header, rows, role, range(len(rows)))


def _sizes(assessments: Sequence[Assessment], protocol: Protocol, bands: Sequence[SizeRange]) -> Section:
    header = ["size", "pixels", "objects"]
    header += [
        role + name for role in ("", "baseline ")[: len(assessments)] for name in protocol.figures(protocol.scope)
    ]
    rows = []
    for band in bands:
        row: list[object] = [band.name, band.sides, int(assessments[0].scorer.count(band).sum())]
        for assessment in assessments:
            mean, *named = assessment.scorer.breakdown(band).values()
            row += [_meter(mean), *named]
        rows.append(row)
    note = "An object's size is the side of a square of its area."
    note += f" The {protocol.name} protocol has no sizes, so these figures are not official." * (not protocol.bands)
    return Section("Sizes", [note, table(header, rows)])


def _curves(assessments: Sequence[Assessment], protocol: Protocol, bands: Sequence[SizeRange]) -> Section:
    iou = OPERATING_IOU if OPERATING_IOU in protocol.ious else protocol.ious[0]
    scorers, metrics = [each.scorer for each in assessments], assessments[0].metrics

    def curves(scorer: Scorer, band: SizeRange) -> np.ndarray:
        (outcome,) = scorer.matcher.match(band, [iou])
        found, objects = scorer.found, scorer.count(band, protocol.recall_counts_ignored)
        return precision_curves(found.labels, band.holds(found.shapes.areas), outcome, objects, _RECALLS)

    def chart(name: str, by_model: Sequence[np.ndarray], rows: Any, dot: Any = None) -> dict[str, Any]:
        """The mean curve of the classes `rows`, for each model that has objects among them."""
        lines = []
        for scorer, precisions in zip(scorers, by_model, strict=True):
            chosen, weights = precisions[rows], scorer.class_weights()[rows]
            if (known := ~np.isnan(chosen[:, 0])).any():
                lines.append((100 * np.average(chosen[known], 0, weights[known])).round(1).tolist())
        label = rows[0] if dot else -1
        return {
            "name": name,
            "label": label,
            "lines": lines,
            "dot": dot if iou == OPERATING_IOU and dot and None not in dot else None,
        }

    everything, whole = slice(None), [curves(scorer, protocol.scope) for scorer in scorers]
    means = [chart("all classes", whole, everything)] if len(metrics.per_class) > 1 else []
    for band in bands:
        means.append(chart(f"{band.name}, {band.sides} px", [curves(scorer, band) for scorer in scorers], everything))
    classes = [chart(row.name, whole, [at], (row.recall, row.precision)) for at, row in enumerate(metrics.per_class)]
    match = "half a label's size" if protocol.by_distance else f"IoU {iou:g}"
    note = f"Precision, upwards, against recall, at {match}." + " The baseline is dashed." * (len(whole) > 1)
    note += " A dot marks the class's threshold." * (iou == OPERATING_IOU)
    groups = [means, classes] if bands and len(classes) > 1 else [means + classes]
    drawn = [[each for each in group if each["lines"]] for group in groups]
    return Section("Curves", [note, render("curves.html", groups=drawn)], True)


def _errors(analyses: Sequence[Analysis], protocol: Protocol) -> Section:
    tides = [analysis.tide for analysis in analyses]
    rows = [(name, *words, [tide[name] for tide in tides]) for name, words in _ERRORS.items()]
    reach = max(tide[name] or 0 for tide in tides for name in _ERRORS) or 1
    hit, far = ("half a label's size", "0.9 of it") if protocol.by_distance else ("IoU 0.5", "0.1")
    note = (
        "The points of AP50 to gain by putting right one kind of error alone, at any score (TIDE). They do not add up. "
        f"True positives end at {hit}, and background begins at {far}."
    )
    return Section(
        "Cost of errors", [note, render("errors.html", rows=rows, reach=reach, bases=[x["AP50"] for x in tides])]
    )


def _confusion(classes: Sequence[str], analyses: Sequence[Analysis], roles: Sequence[str]) -> Section:
    blame: Counter[str | None] = Counter()
    for cell in (cell for analysis in analyses for cell in analysis.confusions):
        blame.update(dict.fromkeys((cell.labelled, cell.detected), cell.count * (cell.labelled != cell.detected)))
    del blame[None]
    worst = dict(blame.most_common(_MATRIX_CLASSES))
    shown = [name for name in classes if name in worst]
    note = "Rows are labels and columns detections, at the thresholds. A cell's shade is its fraction of the row."
    note += (
        ' "No match" holds the rest: unmatched objects in the last column, and unmatched detections in the last row.'
    )
    note += f" These are the {len(shown)} classes with most errors, of {len(blame):,}." * (len(shown) < len(blame))
    parts = [note]
    for analysis, role in zip(analyses, roles, strict=True):
        totals: Counter[str | None] = Counter()
        for cell in analysis.confusions:
            totals[cell.labelled] += cell.count
        cells = {(cell.labelled, cell.detected): cell.count for cell in analysis.confusions}
        mixed = [(a, b, n, 100 * n / totals[a]) for (a, b), n in cells.items() if a != b and None not in (a, b)][:10]
        commonest = table(["labelled", "detected as", "objects", "% of class"], mixed, "Most confused") if mixed else ""
        parts.append(render("confusion.html", names=shown, cells=cells, totals=totals, role=role, commonest=commonest))
    return Section("Confusion", parts)


def _counting(
    assessments: Sequence[Assessment], analyses: Sequence[Analysis], roles: Sequence[str], images: Sequence[str]
) -> Section:
    counts = [np.column_stack(image_counts(assessment)) for assessment in assessments]
    axis = ticks(0, max(4, *(int(pairs.max()) for pairs in counts)), whole=True)
    parts = [
        "An image's error is its detections minus its objects, at the thresholds. A dot on the diagonal is an image "
        f"that was counted exactly. Intervals treat images as independent, and need objects in {FEWEST_IMAGES} of them."
    ]
    for pairs, analysis, role in zip(counts, analyses, roles, strict=True):
        # One dot stands for all the images on its spot.
        spots, firsts = np.unique((100 * pairs / axis[-1]).round().astype(int), axis=0, return_index=True)
        dots = [(*spot, images[at], *pairs[at].tolist()) for spot, at in zip(spots.tolist(), firsts, strict=True)]
        errors = analysis.counting if len(analysis.counting) > 2 else analysis.counting[:1]
        listed = table(CountError.HEADER, [row.as_row() for row in errors], role)
        parts.append(render("counting.html", dots=dots, axis=axis, table=listed))
    return Section("Counting", parts)
