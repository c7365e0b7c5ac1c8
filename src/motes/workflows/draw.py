"""Drawing one image's detections."""

from pathlib import Path

import numpy as np

from motes.drawing.images import render, save_pixels
from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.sources import ImageInput, list_sources
from motes.utils.errors import MotesError
from motes.utils.outputs import AnyPath, claim_outputs


def draw(
    image: ImageInput, detections: Detections, out: AnyPath | None = None, *, overwrite: bool = False
) -> np.ndarray:
    """Draw the boxes on a copy of `image`, and return it as (H, W, 3) uint8 RGB. A very large image is shrunk.

    Args:
        image: anything that `Detector.predict` takes.
        out: also save the drawing to this .jpg or .png file.
    """
    source, *others = list_sources(image)
    if others:
        raise MotesError("`image` is more than one image: to draw many, give motes.predict() a folder as `draw`")
    with claim_outputs(out, inputs=[source.path], overwrite=overwrite), open_image(source.content) as reader:
        drawing = render(reader, detections)
        if out is not None:
            save_pixels(drawing.copy(), Path(out))
    return drawing
