"""Which of a survey's GIS layers hold its labels. Others hold plots, the labelled area, or a detector's results."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from motes.datasets.label_options import FileLayer
from motes.datasets.names import split_of_file, split_of_root
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.layers import Layer, read_layers
from motes.datasets.parsing.tree import File, Tree
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

_PLACES = re.compile(
    r"(.*[-_ .])?((sub)?plots?|zones?|areas?|[ar]oi|boundary|boundaries|extent|parcels?|quadrats?|transects?|grid)"
    r"[-_ \d]*",
    re.I,
)


class Part(NamedTuple):
    """A layer, with what its name says.

    Attributes:
        shown: as `--labels` takes it.
        raster: the stem of the one raster that it is named after.
        title: the rest of its name, which the parts of one set of labels share.
    """

    file: File
    layer: Layer
    shown: str
    split: str | None
    raster: str | None
    title: str


def names_places(name: str) -> bool:
    """Whether a file or layer is called as plots and boundaries are."""
    return bool(_PLACES.fullmatch(name))


def choose_layers(tree: Tree, files: list[File], builder: Builder) -> list[Part]:
    """One set of labels: a layer, or several that divide by split, raster or folder. Raises if there is doubt."""
    options, found = builder.options, [part for file in files for part in _parts(tree, file, builder)]
    parts = _allowed(tree, found, builder)

    def prefer(test: Callable[[Part], object]) -> list[Part]:
        return list(filter(test, parts)) or parts

    parts = prefer(lambda part: part.layer.holds(0) or part.layer.holds(2))
    if field := options.label_field:
        parts = prefer(lambda part: part.layer.field(field))
    if options.point_size:
        parts = prefer(lambda part: part.layer.holds(0))
    parts = prefer(lambda part: not part.layer.field("score") and not names_places(part.title))
    sets: dict[object, dict[object, Part]] = defaultdict(dict)
    for part in parts:
        # A layer is often exported in several formats.
        place = part.file.folder, part.split, part.raster
        sets[tree.label_home(part.file.folder), part.title].setdefault(place, part)
    if len(sets) > 1:
        choices = ", ".join(next(iter(members.values())).shown for members in list(sets.values())[:20])
        raise MotesError(f"several layers in {tree.root} could be the labels: pass --labels with one of {choices}")
    chosen = [part for members in sets.values() for part in members.values()]
    read = dict.fromkeys(part.shown for part in chosen)
    if chosen and (unread := [part.shown for part in found if part.shown not in read]):
        logger.info("reading %s, and not %s", ", ".join(list(read)[:5]), ", ".join(unread[:5]))
    if chosen and not options.labels and names_places(chosen[0].title):
        logger.warning(
            "taking the features of %s for the objects to find: --labels names other labels", chosen[0].shown
        )
    return chosen


def _allowed(tree: Tree, parts: list[Part], builder: Builder) -> list[Part]:
    """The layer that --labels names, if it names one, and never that of --area."""
    options = builder.options
    if parts and options.labels and (name := FileLayer.find(options.labels, builder.root).layer):
        if name not in (names := [part.layer.name for part in parts]):
            raise unknown(f"layer of {parts[0].file.name}", name, names)
        parts = [parts[names.index(name)]]
    if not parts or not options.area:
        return parts
    area = FileLayer.find(options.area, builder.root)
    own = [part for part in parts if area.is_file(tree.path(part.file)) and area.layer in (None, part.layer.name)]
    # Beside a layer of points, the one of polygons can be meant by its file alone.
    taken = {part.shown for part in own if part.layer.holds(2)}
    if not (others := [part for part in parts if part.shown not in taken]):
        raise MotesError(f"{own[0].shown} is the labelled area, so it cannot hold the labels too: see --labels")
    return others


def _parts(tree: Tree, file: File, builder: Builder) -> list[Part]:
    layers, parts = read_layers(tree.path(file), builder.problems), []
    for layer in layers:
        name, suffix = (layer.name, f":{layer.name}") if len(layers) > 1 else (file.stem, "")
        raster, rest = _take_raster(name, tree)
        title = " ".join(word for word in re.split(r"[\W_]+", rest.casefold()) if word and not split_of_root(word))
        split = split_of_file(name) or split_of_file(file.stem) or tree.split(file.folder)
        raster = raster or _take_raster(file.stem, tree)[0]
        parts.append(Part(file, layer, "/".join(file.parts) + suffix, split, raster, title))
    return parts


def _take_raster(name: str, tree: Tree) -> tuple[str | None, str]:
    """The longest stem of an image with which a name starts or ends, as in `tile_3_trees`, and the rest."""
    cuts = [(name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[-_ .]|$", name)]
    found = [(stem, rest) for cut in cuts for stem, rest in (cut, cut[::-1]) if stem in tree.image_names]
    return max(found, key=lambda pair: len(pair[0])) if found else (None, name)
