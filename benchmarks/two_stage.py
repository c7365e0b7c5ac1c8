"""The two-stage detectors: python -m benchmarks.two_stage [TABLE...] [--device cuda]

speed   training `dyfrdet-r50` beside torchvision's Faster R-CNN R50-FPN

Both start from random weights, train every layer by SGD, and see the same crops of the drone set, in mixed precision on
CUDA. Motes' time includes making the crops, and torchvision gets them ready on the device. MOTES_DATA holds visdrone/.
"""

import gc
import itertools

import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.ops import box_convert

from benchmarks.common import data, hardware, make_parser, print_table, seconds
from benchmarks.training import new_trainer, take_steps
from motes.datasets.discovery.loading import open_dataset
from motes.models.network import Targets
from motes.training.gradients import training_dtype

RATE = 1e-3


def remembering(network, batches, most):
    """Keep the first `most` batches that `network` learns from. A CUDA graph is captured only later."""
    loss = network.loss

    def kept(images, targets, progress):
        if len(batches) < most:
            batches.append((images.clone(), Targets(*(column.clone() for column in targets[:3]))))
        return loss(images, targets, progress)

    network.loss = kept


def as_lists(images, targets):
    boxes = box_convert(targets.rectangles[:, :4], "cxcywh", "xyxy")
    objects = (targets.labels >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    rows = (objects & (targets.images == image) for image in range(len(images)))
    return list(images.float()), [{"boxes": boxes[own], "labels": targets.labels[own] + 1} for own in rows]


def stock_steps(batches, classes, crop, device):
    """A function that takes a number of steps with torchvision's model, and waits for the last."""
    model = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=classes + 1, min_size=crop, max_size=crop)
    model, dtype = model.to(device), training_dtype(torch.device(device))
    optimiser = torch.optim.SGD(model.parameters(), RATE, momentum=0.9, weight_decay=1e-4)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    endless = itertools.cycle([as_lists(*batch) for batch in batches])
    torch.backends.cudnn.benchmark = True

    def take(steps):
        for images, targets in itertools.islice(endless, steps):
            with torch.autocast(device, enabled=device == "cuda", dtype=dtype if device == "cuda" else None):
                loss = sum(model(images, targets).values())
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        return loss.item()

    return take


def speed(options):
    crop, batch, warm_ups, steps = (800, 4, 100, 60) if options.device == "cuda" else (160, 2, 1, 2)
    steps = steps // 2 if options.quick else steps
    dataset, batches = open_dataset(data("visdrone")), []

    def rate(take):
        take(warm_ups)
        return steps * batch / seconds(lambda: take(steps))

    settings = {"crop": crop, "batch": batch, "optimizer": "sgd", "lr": RATE, "weight_decay": 1e-4, "suppress_from": 0}
    pool = {} if options.device == "cuda" else {"cache_mb": 64}
    run, trainer = new_trainer(dataset, "dyfrdet-r50", options.device, compile=False, **settings, **pool)
    remembering(trainer.train_step.network, batches, 3)
    ours = rate(lambda count: take_steps(count, run, trainer))
    trainer.train_step.close()
    gc.collect()
    theirs = rate(stock_steps(batches, len(dataset.classes), crop, options.device))
    rows = [("dyfrdet-r50", ours, ours / theirs), ("torchvision's Faster R-CNN R50-FPN", theirs, 1.0)]
    title = f"Training on {batch} crops of {crop} px a step. {hardware(options.device)}"
    print_table(title, ["Model", "Images/s", "Ratio"], rows)


if __name__ == "__main__":
    arguments = make_parser(__doc__, {"speed": speed}).parse_args()
    for table in arguments.tables:
        table(arguments)
