import math

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d, roi_align
from torchvision.ops.poolers import LevelMapper

from motes.models.two_stage.feature_table import FeatureTable, table_of
from motes.models.two_stage.proposers import CoarseToFineProposer


def pyramid(height=96, width=160, channels=3):
    torch.manual_seed(0)
    return [torch.randn(2, channels, height // stride, width // stride) for stride in (4, 8, 16, 32)]


@pytest.mark.parametrize("samples", [1, 2])
def test_align_equals_torchvision_on_maps_padded_with_zeros(samples):
    maps = [x.requires_grad_() for x in pyramid()]
    images, centres, sizes = torch.arange(60) % 2, torch.rand(60, 2) * 130 - 10, 2 ** (torch.rand(60, 2) * 10)
    sizes[:4] = torch.tensor([1.0, 150, 300, 600])[:, None]
    found = FeatureTable(maps).align(table_of(maps), images, torch.cat([centres, sizes], 1), samples)

    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
    levels, expected = LevelMapper(2, 5)([corners]), []
    for image, box, level in zip(images, corners, levels.tolist(), strict=True):
        stride, padded = 4 << level, F.pad(maps[level][image, None], (1, 1, 1, 1))
        expected.append(roi_align(padded, [box[None] + stride], 7, 1 / stride, samples, aligned=True))
    expected = torch.cat(expected).permute(0, 2, 3, 1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    weights = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(x, maps, weights) for x in (found, expected)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("angle", [0.0, 0.4, -1.1, math.pi / 2, 3.0])
def test_rotated_align_reads_the_centres_of_the_turned_bins(angle):
    """A map that holds its own coordinates gives back where it was read."""
    y, x = torch.meshgrid(torch.arange(2.0, 96, 4), torch.arange(2.0, 160, 4), indexing="ij")
    maps = [torch.stack([x, y])[None], *(level[:1] for level in pyramid(channels=2)[1:])]
    found = FeatureTable(maps).align(table_of(maps), torch.tensor([0]), torch.tensor([[70, 50, 42, 14, angle]]), 2)
    turn = complex(math.cos(angle), math.sin(angle))
    expected = [[70 + 50j + complex(6 * column, 2 * row) * turn for column in range(-3, 4)] for row in range(-3, 4)]
    torch.testing.assert_close(found[0], torch.view_as_real(torch.tensor(expected)), atol=1e-4, rtol=0)


def test_the_fine_stage_is_a_deformable_convolution_whose_taps_span_the_box():
    maps, proposer = pyramid(32, 64, channels=8), CoarseToFineProposer(8, False, 2.0, 0.25)
    grid = FeatureTable(maps)
    centres, levels = grid.places()
    boxes = torch.cat([centres + 6 * torch.randn(2, *centres.shape), 1 + 30 * torch.rand(2, *centres.shape)], 2)
    found = proposer.taps(grid, table_of(maps), boxes, levels.expand(2, -1))

    kernel, expected = proposer.deformable.weight.view(8, 3, 3, 8).permute(0, 3, 1, 2), []
    for level, x in enumerate(maps):
        own, stride = boxes[:, levels == level], 4 << level
        shift, half = (own[..., :2] - centres[levels == level]) / stride, own[..., 2:] / stride / 2
        taps = [torch.tensor([column, row]) for row in (-1, 0, 1) for column in (-1, 0, 1)]
        offsets = torch.cat([(shift + tap * half - tap).flip(-1) for tap in taps], 2)
        expected.append(deform_conv2d(x, offsets.mT.unflatten(2, x.shape[2:]), kernel, padding=1))
    torch.testing.assert_close(found, table_of(expected).flatten(0, 1), atol=1e-4, rtol=0)


def test_anchors_run_by_level_row_column_and_ratio():
    sides, ratios = (8, 20, 30, 70), (0.5, 2)
    expected = [
        [x + stride / 2, y + stride / 2, side / ratio**0.5, side * ratio**0.5]
        for stride, side in zip((4, 8, 16, 32), sides, strict=True)
        for y in range(0, 32, stride)
        for x in range(0, 64, stride)
        for ratio in ratios
    ]
    torch.testing.assert_close(FeatureTable(pyramid(32, 64)).anchors(sides, ratios), torch.tensor(expected))
