"""What to do in Motes in place of each of YOLO's training settings."""

_ADVICE = {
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
YOLO_SETTINGS = {key: advice for keys, advice in _ADVICE.items() for key in keys.split()}
