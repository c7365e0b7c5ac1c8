"""Following objects from frame to frame."""

from motes.tracking.tracker import track

__all__ = ["track"]
