"""Problems in a dataset's images: those that cannot be decoded, and those that two splits share."""

import hashlib
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from motes.audit.duplicates import SIDE, ImageSignature, describe, near_duplicates
from motes.datasets.dataset import Dataset
from motes.datasets.problems import LEAK, Problems
from motes.io.images import open_image
from motes.io.reader import Window
from motes.utils.errors import ImageError
from motes.utils.ledger import Ledger

NEAR_LEAK = "near duplicate in two splits"
_LARGEST_SIDE_READ = 4096
_IMAGES_PER_TASK = 64


def check_images(dataset: Dataset, problems: Problems) -> None:
    files = [(split, sample.path) for split, samples in dataset.splits.items() for sample in samples if sample.readable]
    compared = len(dataset.splits) > 1

    def decode(start: int) -> list[ImageSignature | ImageError | None]:
        return [_decode(path, compared, problems.ledger) for _, path in files[start : start + _IMAGES_PER_TASK]]

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        results = [result for batch in pool.map(decode, range(0, len(files), _IMAGES_PER_TASK)) for result in batch]
    for (_, path), result in zip(files, results, strict=True):
        if isinstance(result, ImageError):
            problems.image(str(path), result)
    if not compared:
        return
    copies = _check_copies(files, problems)
    seen = {
        file: x for file, x in zip(files, results, strict=True) if isinstance(x, ImageSignature) and file not in copies
    }
    if files := list(seen):
        groups = np.array([list(dataset.splits).index(split) for split, _ in files])
        for row, other in near_duplicates(list(seen.values()), groups).items():
            (split, path), (earlier, original) = files[row], files[other]
            problems.note(NEAR_LEAK, path, f"this {split} image looks nearly the same as {original} in {earlier}")


def _decode(path: Path, wanted: bool, ledger: Ledger) -> ImageSignature | ImageError | None:
    """A photo is decoded to its end. Of a very large raster only the corner that is written last is read.

    Its signature is returned if it is `wanted` and shows all of the image.
    """
    try:
        with open_image(path) as image:
            image.account(ledger)
            size = image.width, image.height
            width, height = (min(side, _LARGEST_SIDE_READ) if image.block_pixels else side for side in size)
            corner = Window(image.width - width, image.height - height, width, height)
            shrink = np.clip(min(width, height) // (SIDE if wanted else 1), 1, 16).item()
            values = image.read(corner, (width // shrink, height // shrink)).values
    except ImageError as error:
        return error.with_traceback(None)
    return describe(values) if wanted and (width, height) == size else None


def _check_copies(files: list[tuple[str, Path]], problems: Problems) -> set[tuple[str, Path]]:
    """The files that have the content of one in an earlier split. Only those of equal length are read."""
    by_length, copies = defaultdict(list), set()
    for split, path in files:
        by_length[path.stat().st_size].append((split, path))
    for group in by_length.values():
        first: dict[bytes, tuple[str, Path]] = {}
        for split, path in group if group[0][0] != group[-1][0] else ():
            with path.open("rb") as stream:
                earlier, original = first.setdefault(hashlib.file_digest(stream, "sha256").digest(), (split, path))
            if earlier != split:
                problems.note(LEAK, path, f"this {split} image is the same as {original} in {earlier}")
                copies.add((split, path))
    return copies
