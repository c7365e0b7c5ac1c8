"""Every known format: those built in, and those added by a call or by the entry point group `motes.formats`."""

from functools import cache

from motes.datasets.formats import (
    coco_results,
    csv,
    cvat,
    dota,
    dotdotgoose,
    imagej,
    imagej_table,
    label_studio,
    labelling,
    labelme,
    masks,
    napari,
    qupath,
    soda_a,
    uavdt,
    vector,
    via,
    visdrone,
    voc,
    yolo,
)
from motes.datasets.formats.format import Format
from motes.utils.errors import unknown
from motes.utils.plugins import load_plugins

# A file belongs to the first format that finds it, so those with a clear signature come before the catch-alls.
_BUILT_IN = (
    *(dota, uavdt, soda_a, cvat, labelme, via, qupath, label_studio, labelling, imagej, dotdotgoose, napari),
    *(imagej_table, coco_results, voc, visdrone, yolo, csv, vector, masks),
)
_registered: dict[str, Format] = {}


def register_format(format: Format) -> None:
    """Make a format known to `train`, `eval`, `check`, `convert` and `predict`. It is tried before those built in."""
    _registered[format.name.lower()] = format


def formats(*needs: str) -> list[Format]:
    """The formats that have all these attributes, such as "write_labels", in the order in which they are tried."""
    _load_entry_points()
    every = (*_registered.values(), *(format for module in _BUILT_IN for format in module.FORMATS))
    return [format for format in every if all(getattr(format, need) for need in needs)]


def format_named(name: str, need: str) -> Format:
    able = formats(need)
    for format in able:
        if name.lower() in map(str.lower, (format.name, *format.aliases)):
            return format
    raise unknown("format", name, sorted({format.name for format in able}))


def format_of_suffix(suffix: str, need: str) -> Format | None:
    """The format that a suffix alone stands for. An added format cannot take a suffix from a built-in one."""
    return next((format for format in reversed(formats(need)) if format.suffix == suffix.lower()), None)


@cache
def _load_entry_points() -> None:
    load_plugins("motes.formats", "format", Format, register_format)
