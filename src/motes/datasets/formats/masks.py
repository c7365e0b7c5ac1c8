"""Instance masks, as Cellpose, StarDist and napari use them: 0 is background, and each other value is an object."""

import re
import struct
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.names import split_of_folder
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import NO_FIELD
from motes.datasets.parsing.masks import MAX_MASK_PIXELS, TOO_LARGE, connected, patches
from motes.datasets.parsing.regions import ImageRegions, Region, read_regions
from motes.datasets.parsing.text import RECORD_ERRORS
from motes.datasets.parsing.tree import File, Folder, Tree, base_name
from motes.datasets.problems import ORPHAN
from motes.io.images import open_image
from motes.utils.errors import ImageError, MotesError

_ENDINGS = ("cp_masks", "masks", "mask", "labels", "label", "instances", "instance", "seg")
_ENDING = re.compile(rf"(.+?)[-_ .]({'|'.join(_ENDINGS)})")
_FOLDER = re.compile(r"(?:.*[-_ ])?(?:masks?|instances?)|labels?|label[-_ ]?images", re.I)
_SUFFIXES = ("png", "tif", "tiff", "bmp", "npy")
_VALUE = "value"
# How many times over the boxes of a mask's values may cover it.
_MOST_OVERLAP = 256
# Decoders raise many kinds of error on a damaged file.
_DAMAGED = (*RECORD_ERRORS, OSError, EOFError, RuntimeError, SyntaxError, struct.error, zlib.error)
_PICKLE = "Cellpose's _seg.npy is a pickle, which can run code: save its masks as PNG, named IMAGE_masks.png"


class _Mask(NamedTuple):
    """`kind` is the ending or the folder that makes it a mask, and `images` are those that it may be for."""

    kind: str
    images: list[File]


def _masks(tree: Tree) -> dict[File, _Mask]:
    @cache
    def mask_folder(folder: Folder) -> str:
        return next(filter(_FOLDER.fullmatch, reversed(folder)), "")

    found = {}
    for file in tree.files(*_SUFFIXES):
        stem, folder = file.name.rpartition(".")[0].lower(), mask_folder(file.folder)
        ending = _ENDING.fullmatch(stem) if stem.endswith(_ENDINGS) else None
        if ending or folder:
            stem = base_name(ending[1] if ending else stem)
            named = tree.images_named(stem) or tree.images_named(f"{stem}_img")
            images = [x for x in named if not mask_folder(x.folder) or (ending and x.folder == file.folder)]
            found[file] = _Mask(ending[2] if ending else folder, images)
    # A mask whose image is missing is still a mask, if others of its kind have theirs.
    kinds = {mask.kind for mask in found.values() if mask.images}
    return {file: mask for file, mask in found.items() if mask.kind in kinds}


def find(tree: Tree) -> list[File]:
    return list(filter(tree.keeps, tree.cached(_masks)))


def _image_of(file: File, images: list[File]) -> File | None:
    """Among namesakes, the one whose folders agree best with the mask's."""
    images = [x for x in images if len({split_of_folder(x.folder), split_of_folder(file.folder)} - {None}) < 2]
    ranks = [(-len(set(x.folder) ^ set(file.folder)), x.folder == file.folder) for x in images]
    best = [image for image, rank in zip(images, ranks, strict=True) if rank == max(ranks)]
    if len(best) > 1:
        raise ValueError(f"it could be for {'/'.join(best[0].parts)} or {'/'.join(best[1].parts)}")
    return next(iter(best), None)


def _values(source: str) -> np.ndarray:
    """The (height, width) values as they are stored, with each colour as one number."""
    values: np.ndarray
    if source.lower().endswith(".npy"):
        values = np.lib.format.open_memmap(source, "r")  # This refuses pickles.
    elif source.lower().endswith((".tif", ".tiff")):
        import tifffile

        with tifffile.TiffFile(source) as tiff:
            if tiff.series[0].size > MAX_MASK_PIXELS:
                raise ValueError(TOO_LARGE)
            values = tiff.asarray()
    else:
        with Image.open(source, formats=["PNG", "BMP"]) as image:
            values = np.asarray(image.getchannel(0) if image.mode == "LA" else image)
    if values.size > MAX_MASK_PIXELS:
        raise ValueError(TOO_LARGE)
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype == np.uint8:
        colours = values[..., :3]
        values = colours[..., 0] if (colours == colours[..., :1]).all() else colours @ np.array([1 << 16, 1 << 8, 1])
    if (values := values.squeeze() if values.ndim > 2 else values).ndim != 2:
        raise ValueError("it is a stack: save a mask for each image")
    if values.dtype.kind not in "buif" or not (values >= 0).all() or (values != np.trunc(values)).any():
        raise ValueError("its values are not whole numbers from 0")
    return np.asarray(values)


def _regions(source: str, values: np.ndarray, builder: Builder) -> list[Region]:
    from scipy.ndimage import find_objects

    asked, outlines = builder.options.label_field, bool(builder.options.oriented)
    if asked not in (None, _VALUE, NO_FIELD):
        raise MotesError(f'for masks, `label_field` is "{_VALUE}" or "{NO_FIELD}", not {asked!r}')
    distinct, numbered = np.unique(values[values > 0]), np.zeros(values.shape, np.int32)
    numbered[values > 0] = np.searchsorted(distinct, values[values > 0]) + 1
    parts, count = np.zeros_like(numbered), 0
    windows = find_objects(numbered)
    if sum(numbered[window].size for window in windows) > _MOST_OVERLAP * values.size:
        raise ValueError("its values are scattered all over it, like those of a photo")
    for number, window in enumerate(windows, 1):
        own = connected(inside := numbered[window] == number)
        parts[window][inside] = own[inside] + count
        count += int(own.max())
    if len(distinct) == 1 and count > 1:
        builder.ledger.assume(
            source, "the mask has one value, so each patch is an object, and those that touch are one"
        )
    elif not asked and count >= 2 * len(distinct) > 0:
        raise MotesError(
            f'{source} has {count} patches but {len(distinct)} values: pass `label_field="{_VALUE}"` if a value is a '
            f'class and each patch an object, or `label_field="{NO_FIELD}"` if each value is one object'
        )
    elif not asked and count > len(distinct):
        builder.ledger.assume(source, "patches of one value are one object")
    if len(rim := np.unique(np.r_[values[0], values[-1], values[:, 0], values[:, -1]])) == 1 and rim[0]:
        raise ValueError("one value surrounds the whole mask, but the background must be 0")
    found = patches(parts if asked == _VALUE or len(distinct) == 1 else numbered, outlines)
    return [Region(kind, x, {_VALUE: str(int(values[at]))} if asked == _VALUE else {}, 0) for kind, x, at in found]


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    masks, images = tree.cached(_masks), []
    if builder.asked and len(files) == 1 and builder.options.labels:  # One mask stands for all of its kind.
        files = [file for file, mask in masks.items() if mask.kind == masks[files[0]].kind]
    for file in files:
        source = tree.path(file)
        if file.name.lower().endswith("_seg.npy"):
            builder.ledger.leave_out(source, _PICKLE)
            continue
        if masks[file].kind == "cp_masks" and builder.holds_results(source):
            continue
        try:
            if not (image := _image_of(file, masks[file].images)):
                builder.problems.note(ORPHAN, source, "the image of this mask is missing")
                continue
            builder.ledger.use(source)
            values = _values(source)
            size, regions = (values.shape[1], values.shape[0]), _regions(source, values, builder)
        except (*_DAMAGED, Image.DecompressionBombError) as error:
            builder.problems.malformed(source, f"not a usable mask: {error}")
            continue
        images.append(ImageRegions(file, tree.path(image), regions, size, _is_stored_size(tree.path(image), size)))
    return read_regions(tree, images, builder, "masks", ())


def _is_stored_size(path: str, size: tuple[int, int]) -> bool:
    """Scientific tools ignore EXIF, so only a mask that has another shape than the stored image is upright."""
    try:
        with open_image(path) as image:
            return image.orientation.size(image.width, image.height) == size
    except ImageError:  # The builder reports it.
        return False


FORMATS = (Format("masks", has_fields=True, last_resort=True, find=find, read_labels=read),)
