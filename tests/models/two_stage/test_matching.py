import math

import pytest
import shapely
import torch
from torch.distributions import MultivariateNormal, kl_divergence
from torchvision.ops import box_convert, box_iou, nms

from motes.geometry.oriented import rectangle_to_corners
from motes.models.network import IGNORED, PADDING, Targets
from motes.models.two_stage import matching
from motes.models.two_stage.feature_table import FeatureTable
from motes.models.two_stage.matching import by_overlap, by_receptive_field, claim, match, mining_threshold, sample
from motes.models.two_stage.proposers import RATIOS
from motes.models.two_stage.selection import select

LATTICE = FeatureTable([torch.zeros(1, 1, 128 // stride, 128 // stride) for stride in (4, 8, 16, 32)])


def scattered(count, least=2, most=60, angle=False):
    sizes = least * (most / least) ** torch.rand(count, 2)
    return torch.cat([128 * torch.rand(count, 2), sizes, 6 * torch.rand(count, int(angle))], 1)


def ious(a, b):
    if a.shape[1] == 4:
        return box_iou(*(box_convert(x, "cxcywh", "xyxy") for x in (a, b)))
    first, second = (shapely.polygons(rectangle_to_corners(x).numpy()) for x in (a[:, None], b))
    shared, union = shapely.intersection(first, second), shapely.union(first, second)
    return torch.tensor(shapely.area(shared) / shapely.area(union)).float()


def one_an_image(boxes):
    return Targets(torch.arange(len(boxes)), boxes, torch.zeros(len(boxes), dtype=torch.long))


@pytest.mark.parametrize("angle", [False, True])
def test_match_finds_the_best_object_of_the_same_image(angle, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 1500)
    torch.manual_seed(0)
    objects = Targets(torch.arange(60) % 2, scattered(60, 8, angle=angle), torch.randint(PADDING, 5, (60,)))
    boxes = (objects.rectangles * (1 + 0.03 * torch.randn(2, 60, 4 + angle))).contiguous()
    found = match(boxes, objects)
    for image in range(2):
        mine = (objects.images == image) & (objects.labels >= 0)
        fit, rows = (ious(boxes[image], objects.rectangles) * mine).max(1)
        counts = fit >= (0.4 if angle else 1e-3)
        assert counts.sum() > 15
        torch.testing.assert_close(found.fit[image, counts], fit[counts], atol=1e-4, rtol=0)
        assert torch.equal(found.rows[image, counts], rows[counts])
        assert (found.fit[image] <= fit + 1e-4).all()


def test_only_ignored_regions_shield():
    regions = torch.tensor([[50.0, 50, 80, 80], [200, 50, 4, 4], [300, 50, 80, 80]])
    boxes = torch.tensor([[20.0, 20, 5, 5], [202, 50, 32, 32], [300, 50, 80, 80], [120, 50, 20, 20]]).expand(2, -1, -1)
    found = match(boxes, Targets(torch.zeros(3, dtype=torch.long), regions, torch.tensor([IGNORED, IGNORED, PADDING])))
    assert found.shielded.tolist() == [[True, True, False, False], [False] * 4]
    assert (found.fit == -1).all()


def test_rfla_picks_what_a_search_of_all_anchors_does():
    def scores(anchors, box):
        a, b = (MultivariateNormal(x[..., :2], scale_tril=torch.diag_embed(x[..., 2:] / 2)) for x in (anchors, box))
        return 1 / (1 + kl_divergence(a, b))

    torch.manual_seed(0)
    anchors, boxes = LATTICE.anchors([17.5, 45.5, 133.5, 213.5], RATIOS), scattered(12, 3, 100)
    claimed, _ = claim(LATTICE, anchors.expand(12, -1, -1), one_an_image(boxes), by_receptive_field)
    for box, found in zip(boxes, claimed, strict=True):
        first, second = scores(anchors, box), scores(anchors * torch.tensor([1, 1, 0.9, 0.9]), box)
        torch.testing.assert_close(matching.receptive_fit(anchors, box), first)
        assert set(found.nonzero()[:, 0].tolist()) == {*first.topk(3).indices.tolist(), second.argmax().item()}


@pytest.mark.parametrize("cap", [0.25, 0.7])
def test_the_coarse_stage_mines_by_the_dynamic_threshold(cap):
    torch.manual_seed(0)
    anchors, boxes = LATTICE.anchors([8, 16, 32, 64], [1]), scattered(40, 4, 100)
    boxes[:, 3] = boxes[:, 2] * (0.7 + 0.6 * torch.rand(40))
    rule = by_overlap(mining_threshold(boxes, cap)[:, None])
    claimed, _ = claim(LATTICE, anchors.expand(40, -1, -1), one_an_image(boxes), rule)
    for box, found, fit in zip(boxes, claimed, ious(boxes, anchors), strict=True):
        least = min(max(0.25 + 0.15 * math.log2(math.sqrt(box[2] * box[3]) / 12), 0.2), cap)
        assert torch.equal(found, fit >= least) if fit.max() >= least else found.sum() == 1
        assert fit[found].max() > fit.max() - 1e-3


def test_a_speck_gets_the_nearest_anchor_and_padding_gets_none():
    anchors = LATTICE.anchors([32, 64, 128, 256], [1])
    objects = Targets(torch.tensor([0, 0]), torch.tensor([[41.0, 71, 1, 1], [90, 90, 32, 32]]), torch.tensor([0, -2]))
    claimed, rows = claim(LATTICE, anchors[None], objects, by_overlap(0.7))
    assert anchors[claimed[0]].tolist() == [[42, 70, 32, 32]]
    assert rows[claimed].tolist() == [0]


def test_sampling_puts_a_bounded_number_of_positives_first_and_then_negatives():
    torch.manual_seed(0)
    kinds = torch.arange(100).expand(3, -1)
    positive, negative = kinds < torch.tensor([[0], [3], [40]]), kinds >= 60
    numbers, drawn = sample(positive, negative, 20, 5)
    assert torch.equal(drawn, torch.arange(20) < torch.tensor([[0], [3], [5]]))
    assert torch.where(drawn, positive.gather(1, numbers), negative.gather(1, numbers)).all()
    assert all(len(set(row)) == 20 for row in numbers.tolist())


def test_selection_keeps_what_greedy_suppression_does_of_guesses_that_cluster_on_objects():
    torch.manual_seed(0)
    anchors = LATTICE.anchors([8, 16, 32, 64], [1])
    boxes = torch.cat([torch.cartesian_prod(*[torch.arange(13.0, 128, 25)] * 2), 10 + 8 * torch.rand(25, 2)], 1)
    apart, nearest = torch.cdist(anchors[:, :2], boxes[:, :2]).min(1)
    guesses, logits = boxes[nearest] + 0.1 * torch.randn(len(anchors), 4), 3 - apart + 0.1 * torch.rand(len(anchors))
    proposals, real = select(LATTICE, guesses[None], logits[None], 500, 100, 0.7, -2.0)
    kept = nms(box_convert(guesses, "cxcywh", "xyxy"), logits, 0.7)
    assert len(kept) == 25
    assert torch.equal(proposals[real], guesses[kept.sort().values])


def test_selection_keeps_one_of_equal_twins_and_nothing_unlikely():
    guesses, logits = LATTICE.anchors([2, 2, 2, 2], [1]), torch.full((LATTICE.cells,), -5.0)
    guesses[:2], logits[:2] = torch.tensor([4.0, 3, 9, 9]), 1
    proposals, real = select(LATTICE, guesses[None], logits[None], 50, 10, 0.7, -4.0)
    assert proposals[real].tolist() == [[4, 3, 9, 9]]


def test_in_prediction_a_faint_object_comes_before_a_second_guess_at_a_clear_one():
    guesses, logits = LATTICE.anchors([2, 2, 2, 2], [1]), torch.full((LATTICE.cells,), -5.0)
    guesses[:2], logits[[0, 1, 9]] = torch.tensor([[4.0, 3, 9, 9], [6, 3, 9, 9]]), torch.tensor([3.0, 2, -1])
    for least, count, expected in [(None, 2, [0, 1]), (-4.0, 2, [0, 9]), (-4.0, 3, [0, 1, 9])]:
        assert torch.equal(select(LATTICE, guesses[None], logits[None], 9, count, 0.7, least)[0][0], guesses[expected])
