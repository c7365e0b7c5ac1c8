"""What the bands of a raster mean: colour, palette, alpha and no-data."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from motes.io.pixels import finite, masked
from motes.io.reader import Pixels

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_SAMPLE_SIDE = 64
_FEWEST_LEVELS = 8


class Bands:
    """Turns a raster's stored planes into `Pixels`.

    Attributes:
        count, dtype, full_scale: as `bands`, `dtype` and `full_scale` of an ImageReader.
        has_mask: whether the file has a mask of its own, which `interpret` expects as a last plane.
        alpha_is_data: whether a band that is tagged as alpha holds measurements, and so counts as a band.
    """

    def __init__(self, dataset: DatasetReader, no_data: Sequence[float | None]) -> None:
        roles = list(dataset.colorinterp)
        # GDAL tags the fourth of four bands as alpha unless told otherwise, even if it is near-infrared.
        is_rgba = dataset.driver != "PNG" and roles == [*_RGB, ColorInterp.alpha]
        self.alpha_is_data = is_rgba and _holds_measurements(dataset, 4)
        self._colours = [band for band, role in enumerate(roles) if role != ColorInterp.alpha or self.alpha_is_data]
        self._colours = self._colours or [0]
        self._opacities = [band for band in range(dataset.count) if band not in self._colours]
        if sorted(roles[band] for band in self._colours) == sorted(_RGB):
            self._colours = [roles.index(role) for role in _RGB]
        self.has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
        if self.has_mask:
            self._opacities.append(dataset.count)
        marks = [no_data[band] for band in self._colours]
        self._no_data = [] if None in marks else marks

        stored = np.dtype(dataset.dtypes[0])
        self.count = len(self._colours)
        self.dtype: np.dtype = stored if stored in (np.uint8, np.uint16) else np.dtype(np.float32)
        self.full_scale = 1.0 if stored.kind == "f" else float(np.iinfo(stored).max)
        self._table: np.ndarray | None = None
        if stored == self.dtype and stored.kind == "u":
            self._read_levels(dataset)

    def interpret(self, planes: np.ndarray) -> Pixels:
        """From (stored bands, H, W), followed by the mask if there is one."""
        colours = [planes[band] for band in self._colours]
        conditions = [planes[band] > 0 for band in self._opacities]
        if self._no_data:
            with np.errstate(over="ignore"):
                gaps = [plane == mark for plane, mark in zip(colours, self._no_data, strict=True)]
            conditions.append(~np.logical_and.reduce(gaps))
            if self.dtype == np.float32:  # A mark such as -9999 in one band is no measurement either.
                colours = [np.where(gap, 0, plane) for gap, plane in zip(gaps, colours, strict=True)]
        values = np.atleast_3d(cv2.merge(colours)) if planes.dtype == self.dtype else np.stack(colours, axis=2)
        if self._table is not None:
            values = self._table[values].reshape(*values.shape[:2], self.count)
        if self.dtype == np.float32:
            values, numbers = finite(values)
            conditions += [] if numbers is None else [numbers]
        return masked(values, np.logical_and.reduce(conditions) if conditions else None)

    def _read_levels(self, dataset: DatasetReader) -> None:
        """Set white, and a look-up table where stored numbers are not the levels themselves."""
        stored = np.arange(256**self.dtype.itemsize)
        white = 2 ** int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8 * self.dtype.itemsize)) - 1
        inverted = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        if dataset.colorinterp[0] == ColorInterp.palette and self.count == 1 and not inverted:
            palette = dataset.colormap(1)
            table = np.zeros((len(stored), 3), np.uint8)
            table[list(palette)] = [colour[:3] for colour in palette.values()]
            self._table = table[:, :1] if (table == table[:, :1]).all() else table
            self.count, self.dtype, self.full_scale = self._table.shape[1], table.dtype, 255.0
            return
        self.full_scale = float(max(white, 255))
        if inverted or white < 255:
            levels = (white - stored if inverted else stored).clip(0, white)
            self._table = (levels * self.full_scale / white).round().astype(self.dtype)


def _holds_measurements(dataset: DatasetReader, band: int) -> bool:
    """Whether a band varies as an image does. A true alpha band is nearly all transparent or at one opaque level."""
    width, height = min(_SAMPLE_SIDE, dataset.width), min(_SAMPLE_SIDE, dataset.height)
    samples = []
    for y, x in product((0.5, 0.2, 0.8), repeat=2):
        left, top = int(x * (dataset.width - width)), int(y * (dataset.height - height))
        samples.append(dataset.read(band, window=((top, top + height), (left, left + width))))
        if samples[0].min() == 255:  # An opaque centre settles the usual case with one block decoded.
            return False
    counts = np.unique_counts(np.extract(samples, samples)).counts
    return bool(len(counts) >= _FEWEST_LEVELS and counts[-1] < counts.sum() / 4 and counts.max() < 0.9 * counts.sum())
