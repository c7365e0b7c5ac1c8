"""Copying weights between networks that differ in their classes, bands, box type or size."""

import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.models.network import Network
from motes.models.registry import from_description
from motes.nn.conv import SPPF

# More than any hidden layer grows by: YOLO's class towers widen with the classes, up to 100.
_MORE_CLASSES = 101


@torch.no_grad()
def transfer(source: Network, source_card: ModelCard, target: Network, card: ModelCard) -> float:
    """Copy every weight that fits, and the rows of the classes that both know by name. Returns the fraction copied.

    With other bands, each takes an equal part of what the source's first layer made of a grey image.
    """
    old, new = source.state_dict(), target.state_dict()
    # Whatever grows exactly with the classes has a row for each class, and likewise a column for each band.
    with torch.random.fork_rng(devices=[]):
        config = from_description(card.architecture)
        wider = config.build(card.bands + 1, len(card.classes) + _MORE_CLASSES, card.oriented).state_dict()
    known = {name.casefold(): row for row, name in enumerate(source_card.classes)}
    rows = [(row, known[name.casefold()]) for row, name in enumerate(card.classes) if name.casefold() in known]
    copied = 0
    for name, weights in new.items():
        if name in old and source_card.bands != card.bands and wider[name].shape[1:2] != weights.shape[1:2]:
            old[name] = _for_bands(old[name], source_card.bands, card.bands)
        if name not in old or old[name].shape[1:] != weights.shape[1:]:
            continue
        if weights.ndim and len(wider[name]) - len(weights) == _MORE_CLASSES:
            for row, old_row in rows:
                weights[row] = old[name][old_row]
                copied += weights[row].numel()
        elif old[name].shape == weights.shape:
            copied += weights.copy_(old[name]).numel()
    return copied / sum(weights.numel() for weights in new.values())


@torch.no_grad()
def resize_into(source: Network, target: Network) -> None:
    """Give `target`, which has the layers of `source` at other widths and depths, the channels that both have.

    Those channels do not read the added ones at first, so a wider network starts with the narrower one's outputs.
    """
    old = source.state_dict()
    # These read four maps side by side.
    merges = {f"{name}.merge.conv.weight" for name, block in target.named_modules() if isinstance(block, SPPF)}
    for name, new in target.state_dict().items():
        if name in old:
            ours, theirs = (x.unflatten(1, (4, -1)) if name in merges else x for x in (new, old[name]))
            shared = tuple(map(slice, map(min, ours.shape, theirs.shape, strict=True)))
            ours[shared[:1]] = 0
            ours[shared] = theirs[shared]
        elif name.endswith(".second.norm.weight"):  # An added residual block starts by adding nothing.
            new.zero_()


def _for_bands(kernel: Tensor, before: int, after: int) -> Tensor:
    if kernel.ndim != 4 or kernel.shape[1] != before:
        return kernel
    return (kernel.sum(1, keepdim=True) / after).expand(-1, after, -1, -1)
