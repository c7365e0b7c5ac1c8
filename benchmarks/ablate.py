"""Train variants on an equal budget with several seeds, and print their accuracy beside their latency.

A variant is a preset or a model file, then settings: "mote-s bins=16 ldm=true". Presets start from scratch unless they
say pretrained=true. Finished runs are kept and not repeated, so a list can be stopped, extended or given more seeds.
"""

import argparse
import hashlib
import json
import statistics
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

import motes
from benchmarks.common import hardware, network_seconds, print_table
from motes.inference.backends.pytorch import for_prediction
from motes.models.serialization import load_model
from motes.utils.files import write_text


class Result(NamedTuple):
    variant: str
    ap: list[float]
    ap50: list[float]
    milliseconds: float


def trial(data, variant, seed, options):
    """The scores of one run, and its model file."""
    model, *changes = variant.split()
    settings = dict(change.split("=", 1) for change in [*options.set, *changes])
    budget = {"minutes": options.minutes, "epochs": options.epochs}
    key = json.dumps([data.root.name, data.classes, options.images, model, settings, budget, seed, options.device])
    key += f" of {options.labelled}" if options.labelled else ""
    out = options.out / hashlib.sha256(key.encode()).hexdigest()[:12]
    if not (result := out / "result.json").exists():
        run = {"out": out, "seed": seed, "device": options.device, "overwrite": True}
        detector = motes.train(data, model, settings={"pretrained": False} | settings, **run, **budget)
        write_text(result, json.dumps({"run": key, **detector.card.scores}))
    return json.loads(result.read_text()) | {"model": out / "model.safetensors"}


def latency(path, size, device):
    """Milliseconds in the folded network for an image of `size`, at the model's own scale."""
    network, card = load_model(path)
    sides = [-(-round(side * card.scale_for(size)) // network.stride) * network.stride for side in size[::-1]]
    scan = for_prediction(network, torch.device(device)).scan
    return 1000 * network_seconds(scan, (1, card.bands, *sides), device, repeats=5)


def some(samples, most):
    count = min(most or len(samples), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def spread(values):
    """The mean, and half the range."""
    return f"{statistics.mean(values):.1f}" + (f" ± {(max(values) - min(values)) / 2:.1f}" if len(values) > 1 else "")


def plot(results, marks, title, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure((8, 4.8), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Milliseconds in the network", ylabel="AP, %", title=title)
    presets = [x.variant.split()[0] for x in results]
    labels = presets if len(set(presets)) == len(presets) else [x.variant for x in results]
    points = [
        (label, x.milliseconds, x.ap, "C0" if label.startswith("mote") else "C1")
        for label, x in zip(labels, results, strict=True)
    ]
    for label, milliseconds, scores, colour in points + [(x, float(ms), [float(ap)], "C7") for x, ms, ap in marks]:
        axes.plot([milliseconds] * 2, [min(scores), max(scores)], color=colour)
        axes.plot(milliseconds, statistics.mean(scores), "o", color=colour)
        axes.annotate(label, (milliseconds, statistics.mean(scores)), (6, 2), textcoords="offset points", size=8)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.margins(x=0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("variants", nargs="+")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float)
    budget.add_argument("--epochs", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every variant")
    parser.add_argument("--classes", help="keep only these, to leave out a class so rare that it is all noise")
    parser.add_argument("--images", type=int, help="score on this many evenly spread validation images")
    parser.add_argument("--labelled", type=int, help="train on this many evenly spread training images")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--out", type=Path, default=Path("runs/ablate"))
    parser.add_argument("--plot", type=Path, help="draw AP against latency in this file")
    parser.add_argument(
        "--mark", nargs=3, action="append", default=[], metavar=("PEER", "MS", "AP"), help="on the plot"
    )
    return parser.parse_args()


def main():
    options, results = parse(), []
    data = motes.open_dataset(options.dataset, classes=options.classes.split(",") if options.classes else None)
    validation = some(data.split("val"), options.images)
    data = replace(data, splits={"train": some(data.split("train"), options.labelled), "val": validation})
    size = statistics.mode(sample.size for sample in validation)

    def row(variant):
        runs = [trial(data, variant, seed, options) for seed in range(options.seeds)]
        scores = ([run[name] for run in runs] for name in ("AP", "AP50"))
        results.append(result := Result(variant, *scores, latency(runs[0]["model"], size, options.device)))
        return f"`{variant}`", spread(result.ap), spread(result.ap50), result.milliseconds

    budget = f"{options.minutes:g} minutes" if options.minutes else f"{options.epochs:g} epochs"
    title = f"{data.root.name} after {budget}, on {len(validation)} images of {size[0]}x{size[1]}"
    header = "Variant", "AP", "AP50", "ms"
    print_table(f"{title}; {options.seeds} seeds. {hardware(options.device)}", header, map(row, options.variants))
    if options.plot:
        plot(results, options.mark, title, options.plot)


if __name__ == "__main__":
    main()
