"""The published assigners as they are written down: every object against every cell, in pixels and in float64.

Motes adds three rules, which are marked: an object always has a cell, its first choice beats others' later ones, and
its best cell is asked for a score of at least 0.2.
"""

import numpy as np
import torch
from torch.nn import functional as F
from torchvision import ops


def probiou(a, b):
    def covariance(box):
        cos, sin = box[..., 4].cos(), box[..., 4].sin()
        turn = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))
        return turn @ torch.diag_embed(box[..., 2:4] ** 2 / 12) @ turn.mT

    first, second, apart = covariance(a), covariance(b), (a - b)[..., :2, None]
    mean = (first + second) / 2
    distance = (apart.mT @ mean.inverse() @ apart)[..., 0, 0] / 8
    distance += (mean.det() / (first.det() * second.det()).sqrt()).log() / 2
    return 1 - (1 - (-distance).exp()).sqrt()


def box_overlap(boxes, truth, measure=ops.box_iou):
    return measure(*(ops.box_convert(x[:, :4], "cxcywh", "xyxy") for x in (boxes, truth[None])))[:, 0]


def assignment(criterion, early, grid, logits, boxes, rectangles, labels, oriented):
    """{(object, cell): score} for one image. `grid` is (cells, 3): x, y and stride."""
    claims, fits, weights = {}, [], []
    for row, (truth, label) in enumerate(zip(rectangles, labels, strict=True)):
        x, y = (grid[:, :2] - truth[:2]).T
        along, across = x * truth[4].cos() + y * truth[4].sin(), y * truth[4].cos() - x * truth[4].sin()
        distance = torch.hypot(x, y) / grid[:, 2]
        home = torch.where(grid[:, 2] == grid[0, 2], distance, np.inf).argmin().item()
        inside = (along.abs() < truth[2] / 2) & (across.abs() < truth[3] / 2)
        inside[home] = True  # Motes's first rule.
        if oriented or criterion.assigner == "soft":
            fit = probiou(boxes, truth)
        else:
            fit = box_overlap(boxes, truth, ops.complete_box_iou if criterion.iou_loss == "ciou" else ops.box_iou)
        fit = weight = fit.clamp(min=1e-3)

        if criterion.assigner == "soft":
            soft = F.one_hot(label, logits.shape[1]) * fit[:, None]
            entropy = F.binary_cross_entropy_with_logits(logits, soft, reduction="none")
            cost = (entropy * (soft - logits.sigmoid()) ** 2).sum(1) - 3 * fit.log() + 10 ** (distance - 3)
            valid = (inside & (fit >= 0.075)).nonzero()[:, 0].tolist() or [home]
            count = max(1, int(fit[valid].sort(descending=True).values[: criterion.top_k].sum()))
            wanted, bids = sorted(valid, key=lambda cell: cost[cell])[:count], -cost
        elif criterion.assigner == "atss" and early:
            anchors = torch.stack([along, across, 5 * grid[:, 2], 5 * grid[:, 2]], 1)
            bids = box_overlap(anchors, F.pad(truth[2:4], (2, 0)))
            order = distance.argsort()
            nearest = torch.cat([order[grid[order, 2] == stride][:9] for stride in grid[:, 2].unique()])
            good = nearest[(bids[nearest] > bids[nearest].mean() + bids[nearest].std()) & inside[nearest]]
            wanted = sorted(good.tolist(), key=lambda cell: distance[cell]) or [home]
        else:
            weight, bids = logits[:, label].sigmoid() ** criterion.score_power * fit**6, fit
            wanted = sorted(inside.nonzero()[:, 0].tolist(), key=lambda cell: -weight[cell])[: criterion.top_k]
        for cell in wanted:
            claims.setdefault(cell, []).append((cell == wanted[0], bids[cell].item(), row))  # The second rule.
        fits.append(fit)
        weights.append(weight)

    scores = {}
    for row, (fit, weight) in enumerate(zip(fits, weights, strict=True)):
        won = [cell for cell, bids in claims.items() if max(bids)[2] == row]
        for cell in won:
            scores[row, cell] = (weight[cell] / weight[won].max() * fit[won].max().clamp(min=0.2)).item()  # The third.
    return scores
