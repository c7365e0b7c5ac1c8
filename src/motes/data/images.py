"""Finding and opening images."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from motes.data.picture import Picture

if TYPE_CHECKING:
    from PIL import Image

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff"})


def open_picture(source: "str | os.PathLike[str] | np.ndarray | Image.Image") -> Picture:
    """Open a file, an RGB array or a Pillow image. Raises ImageError."""
    from motes.data.arrays import ArrayPicture
    from motes.data.photo import Photo

    return Photo(Path(source)) if isinstance(source, str | os.PathLike) else ArrayPicture(np.asarray(source))


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The upright width and height, from the header alone. Raises ImageError."""
    with open_picture(path) as picture:
        return picture.width, picture.height


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of an image, and not of a hidden file."""
    name = Path(path)
    return not name.name.startswith(".") and name.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image below `folder`, in natural order."""
    found = [Path(root, name) for root, _, names in os.walk(folder) for name in names if is_image(name)]
    return sorted(found, key=lambda path: [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", str(path)))])
