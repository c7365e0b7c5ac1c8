"""The names of files that belong to another: a raster's world file and metadata, and the parts of a shapefile."""

import re

from motes.datasets.names import stem_of

_OF_IMAGES = r"aux\.xml|tfw|tifw|tiffw|jgw|jpgw|jpegw|pgw|pngw|bpw|bmpw|j2w|wld|prj|ovr|msk|rrd|tab"
_OF_LAYERS = r"shp\.xml|shx|dbf|cpg|qix|qpj|qmd|sbn|sbx|gpkg-wal|gpkg-shm"
_SUFFIX = re.compile(rf"\.(?:{_OF_IMAGES}|{_OF_LAYERS})$", re.I)


def owner(name: str) -> str | None:
    """For a sidecar, the name or the stem of the file that it belongs to."""
    return name[: found.start()] if (found := _SUFFIX.search(name)) else None


def owner_names(name: str) -> tuple[str, str]:
    """What `owner` gives for the sidecars of a file."""
    return name, stem_of(name)
