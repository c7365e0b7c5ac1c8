"""An ablation's learning curves, and its accuracy against time. A variant has the same colour in both."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from motes.ablation.results import Ablation
from motes.utils.files import atomic

PLOT_SUFFIXES = ".png", ".svg", ".pdf"


def save_learning_curves(ablation: Ablation, path: Path) -> None:
    """Validation AP against steps and against time, and the training loss, with a line for each seed."""
    figure = Figure((13, 4.6), layout="constrained")
    by_step, by_time, loss = figure.subplots(1, 3)
    by_step.set(xlabel="Step", ylabel="Validation AP, %")
    by_time.set(xlabel="Minutes", ylabel="Validation AP, %")
    loss.set(xlabel="Step", ylabel="Training loss")
    legend = []
    for number, variant in enumerate(ablation.variants):
        colour = f"C{number}"
        for run in variant.runs:
            rows = [row for row in run.history if "validation/AP" in row]
            scores = [row["validation/AP"] for row in rows]
            (line,) = by_step.plot([row["step"] for row in rows], scores, "o-", color=colour)
            by_time.plot([row["seconds"] / 60 for row in rows], scores, "o-", color=colour)
            rows = [row for row in run.history if "lr" in row]
            totals = [sum(value for key, value in row.items() if key.startswith("loss/")) for row in rows]
            loss.plot([row["step"] for row in rows], totals, color=colour, linewidth=1)
        legend.append(line)
    names = [variant.name.replace("$", r"\$") for variant in ablation.variants]
    figure.legend(legend, names, loc="outside lower center", ncols=3, frameon=False)
    _save(figure, path)


def save_accuracy_against_time(ablation: Ablation, path: Path) -> None:
    """Each variant's mean AP, with a bar over the range of its seeds, against its network's time."""
    figure = Figure((8, 4.8), layout="constrained")
    width, height = ablation.timed_size
    axes = figure.add_subplot(xscale="log", xlabel=f"Milliseconds for {width}x{height} pixels", ylabel="AP, %")
    for number, variant in enumerate(ablation.variants):
        scores, point = (
            [run.scores["AP"] or 0 for run in variant.runs],
            (variant.milliseconds, variant.scores["AP"] or 0),
        )
        axes.plot([variant.milliseconds] * 2, [min(scores), max(scores)], color=f"C{number}")
        axes.plot(*point, "o", color=f"C{number}")
        axes.annotate(variant.name, point, (6, 2), textcoords="offset points", size=8, parse_math=False)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.margins(x=0.15)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=110)
