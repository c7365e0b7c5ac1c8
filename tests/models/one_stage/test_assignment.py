import itertools
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from motes.models.network import IGNORED, PADDING, Targets
from motes.models.one_stage.assignment import Level, assign
from motes.models.one_stage.coders import CentreCoder, DistributionCoder, GrowingCoder, OrientedCoder
from motes.models.registry import PRESETS

CODERS = [CentreCoder(), DistributionCoder(16), GrowingCoder(10), OrientedCoder()]


def table(rectangles, labels=None, images=None):
    rectangles = torch.nn.functional.pad(torch.as_tensor(rectangles, dtype=torch.float32), (0, 1))
    zeros = [0] * len(rectangles)
    return Targets(torch.as_tensor(zeros if images is None else images), rectangles, torch.as_tensor(labels or zeros))


def assigned(targets, coder=CODERS[0], batch=1, side=64, seed=0):
    levels = [Level(stride, batch, side // stride, side // stride) for stride in (4, 8, 16)]
    cells = sum(level.batch * level.height * level.width for level in levels)
    random = torch.Generator().manual_seed(seed)
    logits, parameters = (
        torch.randn(cells, 3, generator=random) - 6,
        torch.randn(cells, coder.channels, generator=random),
    )
    return assign(logits, parameters, levels, targets, coder)


@pytest.mark.parametrize("coder", CODERS, ids=lambda coder: type(coder).__name__)
def test_boxes_of_1_to_8_px_get_a_positive_at_every_offset(coder):
    offsets = torch.arange(0, 4.01, 0.5).tolist()
    places = [(corner + x, corner + y) for corner in (0, 12, 28) for x in offsets for y in offsets]
    boxes = [(x, y, side, side) for side in range(1, 9) for x, y in places]
    result = assigned(table(boxes, images=range(len(boxes))), coder, batch=len(boxes), side=32)
    assert (result.quality.amax(1) >= 0.199).all()


@given(st.integers(0, 1000))
def test_a_cell_has_one_object_and_padding_has_no_cell(seed):
    boxes = torch.rand(12, 4, generator=torch.Generator().manual_seed(seed)) * 20 + 8
    result = assigned(table(boxes.repeat(3, 1), [0] * 12 + [1] * 12 + [PADDING] * 12), seed=seed)
    positives = result.cells[result.quality > 0]
    assert len(positives) == len(positives.unique()) >= 12
    assert not result.quality[24:].any()


def test_no_box_of_5000_is_taught_as_background():
    random = torch.Generator().manual_seed(0)
    boxes = torch.cat([torch.rand(5000, 2, generator=random) * 255, torch.rand(5000, 2, generator=random) * 7 + 1], 1)
    result = assigned(table(boxes), batch=4, side=256)
    has_positive = result.quality.amax(1) > 0
    centres = (boxes[:, 1] // 4 * 64 + boxes[:, 0] // 4).long()
    positive = torch.zeros_like(result.taught).index_fill(0, result.cells[result.quality > 0], True)
    assert 2000 < has_positive.sum() < 5000
    assert (has_positive | positive[centres] | ~result.taught[centres]).all()
    assert result.taught[64 * 64 : 4 * 64 * 64].all()


def test_an_ignored_region_covers_exactly_the_cells_that_it_touches():
    result = assigned(table([(20, 13, 18, 6)], [IGNORED], images=[1]), batch=2)
    expected = [
        not (image == 1 and x + stride > 11 and x < 29 and y + stride > 10 and y < 16)
        for stride in (4, 8, 16)
        for image, y, x in itertools.product(range(2), range(0, 64, stride), range(0, 64, stride))
    ]
    assert result.taught.tolist() == expected
    assert not result.quality.any()


def test_an_object_inside_an_ignored_region_is_still_taught():
    result = assigned(table([(32, 32, 64, 64), (30, 30, 10, 10)], [IGNORED, 2]))
    assert result.taught.nonzero()[:, 0].tolist() == result.cells[1][result.quality[1] > 0].sort().values.tolist() != []


def test_the_loss_equals_a_dense_one_from_torch_and_torchvision():
    network = replace(PRESETS["mote-s"], bins=0).build(3, 3)
    levels = [Level(stride, 1, 64 // stride, 64 // stride) for stride in network.strides]
    torch.manual_seed(0)
    logits, parameters = torch.randn(336, 3), torch.randn(336, 4) / 2
    targets = table([(20, 20, 12, 9), (24, 22, 30, 20), (50, 50, 20, 20), (9, 9, 4, 4)], [0, 2, IGNORED, PADDING])
    cells, _, quality, taught = assign(logits, parameters, levels, targets, network.coder)

    grid = torch.tensor([(x + 0.5, y + 0.5, s) for s in (4, 8, 16) for y in range(64 // s) for x in range(64 // s)])
    predicted = torch.cat([grid[:, :2] + parameters[:, :2], 3 * parameters[:, 2:].exp()], 1) * grid[:, 2:]
    wanted, box = torch.zeros_like(logits), 0
    for row, slot in quality.nonzero().tolist():
        wanted[cells[row, slot], targets.labels[row]] = quality[row, slot]
        pair = (
            ops.box_convert(x, "cxcywh", "xyxy") for x in (predicted[cells[row, slot]], targets.rectangles[row, :4])
        )
        box += quality[row, slot] * ops.generalized_box_iou_loss(*pair)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits[taught], wanted[taught], reduction="sum")

    terms, weights = (
        network._terms(logits, parameters, [], levels, targets, torch.tensor(0.0)),
        network.architecture.loss,
    )
    torch.testing.assert_close(terms["class"], weights.class_weight * entropy / quality.sum())
    torch.testing.assert_close(terms["box"], weights.box_weight * box / quality.sum())
