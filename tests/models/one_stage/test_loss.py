"""The host detectors' assigners and losses, against dense transcriptions, torchvision and shapely."""

import math

import pytest
import shapely
import torch
from torch.nn import functional as F

from motes.geometry.oriented import rectangle_to_corners
from motes.models.iou_loss import probabilistic_iou
from motes.models.network import IGNORED, PADDING, Targets
from motes.models.one_stage.assignment import Level
from motes.models.one_stage.coders import CentreCoder, OrientedCoder
from motes.models.one_stage.loss import DetectionLoss, LossConfig
from motes.models.one_stage.network import OneStageConfig
from tests.models import dense

EARLY, LATE = torch.tensor(0.1), torch.tensor(0.9)
PICODET = OneStageConfig(None, bins=8, loss=LossConfig(assigner="atss", top_k=13, score_power=1))
CASES = {
    "task": (OneStageConfig(None, bins=4, loss=LossConfig(assigner="task", iou_loss="ciou")), LATE),
    "atss": (PICODET, EARLY),
    "after atss": (PICODET, LATE),
    "soft": (OneStageConfig(None, loss=LossConfig(assigner="soft", top_k=13, iou_loss="iou")), LATE),
}
each_assigner = pytest.mark.parametrize(("model", "progress"), CASES.values(), ids=CASES)
each_kind = pytest.mark.parametrize("oriented", [False, True], ids=["horizontal", "oriented"])


def predictions(coder, batch, height, width):
    levels = [Level(stride, batch, height // stride, width // stride) for stride in (8, 16, 32)]
    cells = sum(level.batch * level.height * level.width for level in levels)
    return torch.randn(cells, 3) - 2, torch.randn(cells, coder.channels) / 2, levels


def scene(count, batch, height, width, oriented, longest=48):
    rectangles = torch.rand(count, 5) * torch.tensor([width, height, longest - 1, longest - 1, math.pi * oriented])
    rectangles[:, 2:4] += 1
    return Targets(torch.randint(batch, (count,)), rectangles, torch.randint(3, (count,)))


@each_assigner
@each_kind
@pytest.mark.parametrize("seed", range(3))
def test_assigners_equal_their_dense_transcriptions(model, progress, oriented, seed):
    torch.manual_seed(seed)
    coder, targets = model.coder(oriented), scene(24, 2, 96, 128, oriented)
    logits, parameters, levels = predictions(coder, 2, 96, 128)
    cells, _, quality, _ = DetectionLoss(model.loss, coder).assign(logits, parameters, levels, targets, progress)
    found = {(row, cells[row, slot].item()): quality[row, slot].item() for row, slot in quality.nonzero().tolist()}

    places = [
        ((x + 0.5) * s, (y + 0.5) * s, s, i)
        for s, b, h, w in levels
        for i in range(b)
        for y in range(h)
        for x in range(w)
    ]
    grid, local = torch.tensor(places).double(), F.pad(coder.decode(parameters), (0, 1 - oriented)).double()
    boxes = torch.cat([grid[:, :2] + local[:, :2] * grid[:, 2:3], local[:, 2:4] * grid[:, 2:3], local[:, 4:]], 1)
    expected = {}
    for image in range(2):
        own, rows = (grid[:, 3] == image).nonzero()[:, 0], (targets.images == image).nonzero()[:, 0]
        given = grid[own, :3], logits[own].double(), boxes[own], targets.rectangles[rows].double(), targets.labels[rows]
        scores = dense.assignment(model.loss, progress is EARLY, *given, oriented)
        expected |= {(rows[row].item(), own[cell].item()): score for (row, cell), score in scores.items()}
    assert len(expected) >= 24
    assert found == pytest.approx(expected, rel=2e-3)


@each_assigner
@each_kind
def test_tiny_objects_get_a_positive_at_every_offset(model, progress, oriented):
    torch.manual_seed(0)
    places = torch.arange(0, 32.1, 2).tolist()
    boxes = torch.tensor(
        [(x, y, side, side, 0.7 * oriented) for side in (0.5, 1, 3, 8) for x in places for y in places]
    )
    targets, coder = Targets(torch.arange(len(boxes)), boxes, torch.zeros(len(boxes)).long()), model.coder(oriented)
    assigned = DetectionLoss(model.loss, coder).assign(*predictions(coder, len(boxes), 32, 32), targets, progress)
    assert (assigned.quality.amax(1) >= 0.199).all()


@each_assigner
def test_ignored_regions_teach_nothing_and_padding_means_nothing(model, progress):
    torch.manual_seed(0)
    coder = model.coder(False)
    rectangles = torch.tensor([[16.0, 16, 12, 12, 0], [48, 48, 32, 32, 0], [16, 16, 12, 12, 0], [48, 16, 20, 20, 0]])
    targets = Targets(torch.zeros(4).long(), rectangles, torch.tensor([1, IGNORED, PADDING, PADDING]))
    predicted = predictions(coder, 1, 64, 64)
    assigned = DetectionLoss(model.loss, coder).assign(*predicted, targets, progress)
    alone = DetectionLoss(model.loss, coder).assign(
        *predicted, Targets(*(column[:1] for column in targets[:3])), progress
    )
    assert assigned.quality[0].equal(alone.quality[0])
    assert not assigned.quality[1:].any()
    corner = [x >= 32 and y >= 32 for s in (8, 16, 32) for y in range(0, 64, s) for x in range(0, 64, s)]
    assert (~assigned.taught).tolist() == corner


@each_assigner
@each_kind
def test_nothing_is_read_and_nothing_has_objects_times_cells_numbers(model, progress, oriented):
    class Largest(torch.overrides.TorchFunctionMode):
        numbers = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.numbers = max(self.numbers, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with torch.device("meta"):
        coder, targets = model.coder(oriented), scene(8192, 1, 2048, 2048, oriented)
        logits, parameters, levels = predictions(coder, 1, 2048, 2048)
    with Largest() as largest:
        assigned = DetectionLoss(model.loss, coder).assign(logits, parameters, levels, targets, progress.to("meta"))
        DetectionLoss(model.loss, coder).box_costs(parameters[assigned.cells], assigned.truth)
    assert 8192 < largest.numbers < 8192 * len(logits) / 50


@pytest.mark.parametrize("class_loss", ["varifocal", "quality"])
def test_class_losses_equal_their_dense_forms_in_value_and_gradient(class_loss):
    torch.manual_seed(0)
    criterion = DetectionLoss(LossConfig(class_loss=class_loss, class_weight=2), coder := CentreCoder())
    logits, parameters, levels = predictions(coder, 1, 96, 96)
    targets = scene(8, 1, 96, 96, False)._replace(labels=torch.tensor([0, 1, 2, 0, 1, 2, IGNORED, PADDING]))
    assigned = criterion.assign(logits.requires_grad_(), parameters, levels, targets, LATE)
    wanted = torch.zeros_like(logits)
    for row, slot in assigned.quality.nonzero().tolist():
        wanted[assigned.cells[row, slot], targets.labels[row]] = assigned.quality[row, slot]
    p = logits.sigmoid()
    weight = torch.where(wanted > 0, wanted, 0.75 * p**2) if class_loss == "varifocal" else (wanted - p) ** 2
    expected = -2 * (weight * (wanted * p.log() + (1 - wanted) * (1 - p).log()))[assigned.taught].sum()
    found = criterion.class_cost(logits, assigned, targets)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, logits), torch.autograd.grad(expected, logits))


def test_the_rotated_iou_loss_equals_shapelys_and_has_its_gradient():
    torch.manual_seed(0)
    criterion = DetectionLoss(LossConfig(iou_loss="iou", box_weight=1, coder_weight=0), coder := OrientedCoder())
    parameters, truth = torch.randn(8, 8, 7).double() / 2, torch.rand(8, 8, 6).double() * 3 + 0.1
    truth[0, :, 4] = 0

    def by_shapely(parameters):
        a, b = (shapely.polygons(rectangle_to_corners(x).numpy()) for x in (coder.decode(parameters), truth))
        return 1 - torch.from_numpy(shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b)))

    slopes = [(by_shapely(parameters + step) - by_shapely(parameters - step)) / 2e-5 for step in 1e-5 * torch.eye(7)]
    expected, found = by_shapely(parameters), criterion.box_costs(parameters.requires_grad_(), truth)
    assert (expected < 1).sum() > 32
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found.sum(), parameters)[0], torch.stack(slopes, -1), atol=1e-4, rtol=1e-3
    )


def test_probiou_holds_for_thin_and_tiny_boxes():
    torch.manual_seed(0)
    a = torch.cat([torch.randn(500, 2), (torch.rand(500, 2) * 7 - 2).exp(), torch.randn(500, 1)], 1)
    b = a * (1 + torch.randn(500, 5) / 10)
    torch.testing.assert_close(
        probabilistic_iou(a, b), dense.probiou(a.double(), b.double()).float(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(
    "key", [{"top_k": 0}, {"score_power": 2}, {"assigner": "x"}, {"atss_share": math.nan}], ids=str
)
def test_bad_keys_are_named(key):
    with pytest.raises(ValueError, match=next(iter(key))):
        LossConfig(**key)
