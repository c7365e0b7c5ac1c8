"""Starting a network from another one's weights, when classes, bands or box kind differ."""

from dataclasses import replace

import torch

from motes.models.card import ModelCard
from motes.models.file import build
from motes.models.network import Network


@torch.no_grad()
def transfer(source: Network, source_card: ModelCard, target: Network, card: ModelCard) -> float:
    """Copy every weight that fits, and the rows of the classes that both know by name. Returns the share copied."""
    old, new = source.state_dict(), target.state_dict()
    # Whatever changes shape with one more class has a row for each class.
    with torch.random.fork_rng(devices=[]):
        one_more = replace(
            card, classes=(*card.classes, ""), class_ids=(*card.class_ids, 0), thresholds=(*card.thresholds, 0)
        )
        wider = build(one_more).state_dict()
    known = {name.casefold(): row for row, name in enumerate(source_card.classes)}
    rows = [(row, known[name.casefold()]) for row, name in enumerate(card.classes) if name.casefold() in known]
    copied = 0
    for name, weights in new.items():
        if name not in old or old[name].shape[1:] != weights.shape[1:]:
            continue
        if wider[name].shape != weights.shape:
            for row, old_row in rows:
                weights[row] = old[name][old_row]
                copied += weights[row].numel()
        elif old[name].shape == weights.shape:
            copied += weights.copy_(old[name]).numel()
    return copied / sum(weights.numel() for weights in new.values())
