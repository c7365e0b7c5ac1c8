"""The files beside an image that say where it lies: a world file, a .prj file and GDAL's .aux.xml."""

import os
from pathlib import Path


def sidecars(image: Path) -> list[Path]:
    """Those that exist. They must be copied, and renamed, along with the image."""
    suffix = image.suffix[1:].lower()
    endings = (f"{suffix[:1]}{suffix[-1:]}w", f"{suffix}w", "wld", "prj")
    stem = os.fspath(image).removesuffix(image.suffix)
    found = []
    for options in (*((f"{stem}.{end}", f"{stem}.{end.upper()}") for end in endings), (f"{image}.aux.xml",)):
        found += [Path(name) for name in options if os.path.isfile(name)][:1]  # noqa: PTH113 - faster than Path
    return found
