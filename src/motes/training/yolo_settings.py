from motes.utils.yolo_advice import YOLO_SETTINGS

__all__ = ["YOLO_SETTINGS"]
