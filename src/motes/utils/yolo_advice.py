"""What to do in Motes in place of YOLO's arguments and training settings."""

from collections.abc import Collection

from motes.utils.errors import PARAMETER

_RESULT_FILES = "name a file or folder with `out`", "to write files, use motes.predict()"
# The first advice whose parameters the function or command has is given.
_ARGUMENTS = {
    "conf": ("use `threshold`", "mAP takes the boxes of every score, and a model's thresholds are tuned in training"),
    "iou": ("use `nms_iou`",),
    "imgsz": (
        "Motes tiles large images and does not shrink them; `scale` resizes, and `tile` sets the tile size",
        "a model takes images of any size",
    ),
    "agnostic_nms": ("class-agnostic NMS is the default, and `multi_label` turns it off",),
    "max_det": ("there is no limit on the number of detections",),
    "half": ("half precision is automatic on a CUDA GPU",),
    "dynamic": ("an export always takes any batch size and image size",),
    "stream": ("use detector.stream()",),
    "source": ("give the images as the first argument",),
    "data": ("give the folder or its data.yaml as the dataset, without a name",),
    "weights": ("use `model`",),
    "save": ("name a folder for the drawings with `draw`", "use motes.draw() or motes.predict()"),
    "save_txt": ('use `format="yolo"`, and name a folder with `out`', _RESULT_FILES[1]),
    "project": _RESULT_FILES,
    "name": _RESULT_FILES,
    "exist_ok": ("use `overwrite=True`",),
    "batch": ("images are batched automatically",),
}

_TRAINING = {
    "data": "pass the dataset's folder or data.yaml as the first argument",
    "lr0": "use 'lr'",
    "lrf cos_lr": "use 'schedule', which is linear, cosine, steps or constant",
    "warmup_epochs warmup_momentum warmup_bias_lr": "use 'warmup', a fraction of the training",
    "time": "use 'minutes'",
    "project name save_dir": "use 'out', the run's folder",
    "exist_ok": "use 'overwrite'",
    "hsv_h hsv_s hsv_v": "use 'colour', the strength of all colour augmentation",
    "fliplr": "use 'flip', which is true or false",
    "flipud": "set 'upright' to false",
    "multi_scale": "use 'scale_jitter'",
    "translate": "crops are placed at random already; see 'focus'",
    "box": "use 'box_weight'",
    "cls": "use 'class_weight'",
    "dfl": "use 'coder_weight'",
    "cache": "images are always cached; 'cache_mb' sets the size of the cache",
    "nbs": "gradients are not accumulated; use 'batch'",
    "conf": "each class's confidence threshold is tuned on the validation split; see 'tune'",
    "amp workers rect val plots save save_period deterministic verbose": "remove it, as Motes decides this itself",
    "mixup cutmix copy_paste shear perspective erasing close_mosaic": "remove it, as there is no such augmentation",
}
YOLO_SETTINGS = {key: advice for keys, advice in _TRAINING.items() for key in keys.split()}


def yolo_advice(name: str, known: Collection[str]) -> str | None:
    """What to do in place of YOLO's argument `name`, in a function or command with the `known` parameters."""
    if "settings" in known:  # Training.
        if name in ("imgsz", "batch"):
            return f"give {name!r} in `settings`"
        if advice := YOLO_SETTINGS.get(name):
            return f"{advice} (training settings go in `settings`)"
    usable = (text for text in _ARGUMENTS.get(name, ()) if all(x[1] in known for x in PARAMETER.finditer(text)))
    return next(usable, None)
