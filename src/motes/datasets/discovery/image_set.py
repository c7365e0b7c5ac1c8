"""Sets of images by their content, with which a model records what it was trained on.

A set holds hashes and no names or paths. So it recognises a renamed or copied file, and a shared model gives away
nothing of its author's folders. It does not recognise an image that was encoded again.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from motes.datasets.dataset import Sample
from motes.datasets.discovery.area import restrict
from motes.utils.errors import MotesError

# How much of a file is hashed. In a compressed stream, any change of a pixel alters the size or what follows.
_COMPRESSED_BYTES, _OTHER_BYTES = 2**16, 2**24
_COMPRESSED_SIGNATURES = (b"\xff\xd8", b"\x89PNG")
_PIECES = 8
# Stands among the hashes of a model that was fine-tuned from one with no record, and passes on with them.
UNRECORDED = "unrecorded"


class ImageSet:
    """Whole images, or parts of them. A part is a shapely geometry in the image's pixels."""

    def __init__(self, areas: Mapping[str, Any] | None = None) -> None:
        self._areas = dict(areas or {})  # By content hash. None is the whole image.

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Self:
        """The images of `samples`, each as far as its `area` reaches. Files that cannot be read are left out."""
        images = cls()
        images._add((key, sample.area) for sample in samples if (key := content_hash(sample.path)))
        return images

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """The inverse of `str`."""
        words = (word.partition(":") for word in (text or "").split())
        return cls({key: _geometry(area) if area else None for key, _, area in words})

    def __str__(self) -> str:
        """Hashes separated by spaces. A part's hash is followed by a colon and its geometry as hexadecimal WKB."""
        return " ".join(key if area is None else f"{key}:{area.wkb_hex}" for key, area in sorted(self._areas.items()))

    def __len__(self) -> int:
        return len(self._areas)

    def __or__(self, other: ImageSet) -> ImageSet:
        union = ImageSet(self._areas)
        union._add(other._areas.items())
        return union

    def __sub__(self, other: ImageSet) -> ImageSet:
        """Without the images that `other` holds whole."""
        return ImageSet({key: area for key, area in self._areas.items() if other._areas.get(key, "") is not None})

    def __contains__(self, sample: Sample) -> bool:
        """Whether the set holds any pixel of the sample."""
        if not self._areas or content_hash(sample.path) not in self._areas:
            return False
        part = self.part_of(sample)
        return part is None or sample.area is None or part.intersection(sample.area).area >= 1

    def part_of(self, sample: Sample) -> Any:
        """The geometry, if the set holds only a part of the sample's image."""
        return self._areas.get(content_hash(sample.path) or "") if self._areas else None

    def outside(self, samples: Iterable[Sample], margin: float = 0) -> list[Sample]:
        """What is left of `samples` without this set. `margin` widens the parts that are cut out, in pixels."""
        left = []
        for sample in samples:
            if sample not in self:
                left.append(sample)
            elif (part := self.part_of(sample)) is not None:
                import shapely

                rest = shapely.box(0, 0, *sample.size) - part.buffer(margin, join_style="mitre")
                left += filter(None, [restrict(sample, rest)])
        return left

    def _add(self, areas: Iterable[tuple[str, Any]]) -> None:
        for key, area in areas:
            if key not in self._areas or area is None:
                self._areas[key] = area
            elif self._areas[key] is not None:
                self._areas[key] |= area


def is_complete(record: str | None) -> bool:
    """Whether a model card's `trained_on` lists all the images that the model has learnt from."""
    return record is not None and UNRECORDED not in record


def content_hash(path: Path) -> str | None:
    """A hash of a file's size and bytes, or None if it cannot be read. A large file is sampled at even steps."""
    try:
        status = path.stat()
        return _hash(os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns)
    except OSError:
        return None


@lru_cache(maxsize=2**20)
def _hash(path: str, _inode: int, size: int, _modified_ns: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        most = _COMPRESSED_BYTES if file.read(4).startswith(_COMPRESSED_SIGNATURES) else _OTHER_BYTES
        pieces = 1 if size <= most else _PIECES
        length = min(size, most) // pieces
        for piece in range(pieces):
            file.seek(piece * (size - length) // max(1, pieces - 1))
            digest.update(file.read(length))
    return digest.hexdigest()[:16]


def _geometry(wkb_hex: str) -> Any:
    import shapely

    if (area := shapely.from_wkb(wkb_hex, on_invalid="ignore")) is None:
        raise MotesError("the model's record of its training images is damaged")
    return area
