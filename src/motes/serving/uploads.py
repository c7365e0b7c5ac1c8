"""From a request's body to an image file of a bearable size."""

import math
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from motes.inference.config import PredictConfig
from motes.inference.detector import Detector
from motes.io.images import open_image
from motes.serving.settings import Limits

_MOST_FIELDS = 32


@dataclass(frozen=True)
class Upload:
    """The file lies alone in its folder under a fixed name, so GDAL finds nothing beside it and no name has a say.

    Attributes:
        fields: a form's other values, and the `name` that the client has for the file.
    """

    file: Path
    fields: dict[str, Any] = field(default_factory=dict)

    def without_paths(self, message: str, name: str) -> str:
        """A message about the file, as the client may read it."""
        return message.replace(str(self.file), name).replace(str(self.file.parent), "")


@asynccontextmanager
async def received(request: Request) -> AsyncIterator[Upload]:
    """Save the one file of a form or else the whole body, for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="motes-") as folder:
        upload = Upload(Path(folder, "upload"))
        with upload.file.open("wb") as saved:
            # Any other type says nothing: curl calls a raw body a URL-encoded form.
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                async with request.form(max_files=1, max_fields=_MOST_FIELDS) as form:
                    part = next((value for _, value in form.multi_items() if isinstance(value, UploadFile)), None)
                    if part is None:
                        raise HTTPException(400, "the form is cut short or holds no file: try curl -F image=@FILE")
                    await part.seek(0)
                    await run_in_threadpool(shutil.copyfileobj, part.file, saved)
                    for key, value in [("name", part.filename), *form.multi_items()]:
                        if value and isinstance(value, str):
                            upload.fields[key] = form.getlist(key) if key == "classes" else value
            else:
                async for chunk in request.stream():
                    saved.write(chunk)
        yield upload


def check_pixels(file: Path, detector: Detector, settings: PredictConfig, limits: Limits) -> None:
    """Refuse by its header an image that is too large, as it is or once it has been enlarged and padded."""
    with open_image(file) as image:
        width, height, block, resolution = image.width, image.height, image.block_pixels, image.resolution(settings.gsd)
    limit = f"over this server's limit of {limits.megapixels:g} megapixels"
    if width * height > limits.megapixels * 1e6:
        raise HTTPException(413, f"{width:,} x {height:,} pixels is {limit}")
    if block > limits.megapixels * 1e6:
        raise HTTPException(413, f"the file has tiles of {block:,} pixels, which is {limit}")
    scale = settings.scale or detector.card.scale_for((width, height), resolution)
    least = detector.card.tile or detector.backend.info.stride
    if math.prod(max(side * scale, least) for side in (width, height)) > limits.megapixels * 1e6:
        raise HTTPException(413, f"{width:,} x {height:,} pixels, at a scale of {scale:.3g} and padded, is {limit}")
