"""Which of a survey's GIS layers hold its labels. Others hold plots, the labelled area, or a detector's results."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from motes.datasets.label_options import FileLayer
from motes.datasets.names import split_of_file, split_of_root
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import CLASS_FIELDS, SCORE_FIELDS, is_score
from motes.datasets.parsing.layers import Layer, read_layers
from motes.datasets.parsing.tree import File, Tree, base_name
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
        shown: as `labels` takes it.
        source: the file's path, and the layer's name if the file has several.
        raster: the base name of the one raster that it is named after.
        title: the rest of its name, which the parts of one set of labels share.
    """

    file: File
    layer: Layer
    shown: str
    source: str
    split: str | None
    raster: str | None
    title: str


def names_places(name: str) -> bool:
    """Whether a file or layer is called as plots and boundaries are."""
    return bool(_PLACES.fullmatch(name))


def choose_layers(tree: Tree, files: list[File], builder: Builder) -> list[Part]:
    """The layers that hold labels. Raises if several sets of them have a class in common."""
    options, found = builder.options, [part for file in files for part in _parts(tree, file, builder)]
    parts = _allowed(tree, found, builder)
    allowed = {part.source for part in parts}
    for part in (part for part in found if part.source not in allowed):
        builder.ledger.not_needed(part.source, "the labelled area, or not the layer that `labels` names", "layer")
    parts = [part for part in parts if not (_has_scores(part.layer) and builder.holds_results(part.source))]

    def prefer(test: Callable[[Part], object], otherwise: str) -> list[Part]:
        for part in (part for part in parts if not test(part)) if any(map(test, parts)) else ():
            builder.ledger.leave_out(part.source, otherwise, "layer")
        return list(filter(test, parts)) or parts

    parts = prefer(lambda part: part.layer.holds(0) or part.layer.holds(2), "neither points nor polygons")
    if field := options.label_field:
        parts = prefer(lambda part: part.layer.field(field), "without the field that `label_field` names")
    if options.point_size:
        parts = prefer(lambda part: part.layer.holds(0), "no points, which `point_size` asks for")
    parts = prefer(lambda part: not names_places(part.title), "named like plots or zones, so read only by `labels`")
    sets: dict[object, list[Part]] = defaultdict(list)
    for part in parts:
        sets[tree.label_home(part.file.folder), part.title].append(part)
    if len(sets) > 1:
        classes = [name for own in sets.values() for name in {x for part in own for x in _classes(part.layer, field)}]
        if len(set(classes)) < len(classes) or None in classes:
            choices = ", ".join(own[0].shown for own in list(sets.values())[:20])
            raise MotesError(f"several layers in {tree.root} could be the labels: pass `labels` with one of {choices}")
    if parts and not options.labels and names_places(parts[0].title):
        logger.warning("taking the features of %s for the objects to find: `labels` names other labels", parts[0].shown)
    return parts


def _has_scores(layer: Layer) -> bool:
    field = layer.field(*SCORE_FIELDS)
    return field is not None and any(is_score(attributes[field]) for attributes in layer.attributes)


def _classes(layer: Layer, asked: str | None) -> set[str | None]:
    field = layer.field(*([asked] if asked else CLASS_FIELDS))
    return {str(attributes[field]) for attributes in layer.attributes} if field else {None}


def _allowed(tree: Tree, parts: list[Part], builder: Builder) -> list[Part]:
    """The layer that `labels` names, if it names one, and never that of `area`."""
    options = builder.options
    if parts and options.labels and (name := FileLayer.find(options.named_labels[0], builder.root).layer):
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
        raise MotesError(f"{own[0].shown} is the labelled area, so it cannot hold the labels too: see `labels`")
    return others


def _parts(tree: Tree, file: File, builder: Builder) -> list[Part]:
    layers, parts = read_layers(tree.path(file), builder.problems), []
    for layer in layers:
        name, suffix = (layer.name, f":{layer.name}") if len(layers) > 1 else (file.stem, "")
        raster, rest = _take_raster(name, tree)
        title = " ".join(word for word in re.split(r"[\W_]+", rest.casefold()) if word and not split_of_root(word))
        split = split_of_file(name) or split_of_file(file.stem) or tree.split(file.folder)
        raster = raster or _take_raster(file.stem, tree)[0]
        parts.append(Part(file, layer, "/".join(file.parts) + suffix, tree.path(file) + suffix, split, raster, title))
    return parts


def _take_raster(name: str, tree: Tree) -> tuple[str | None, str]:
    """The longest stem of an image with which a name starts or ends, as in `tile_3_trees`, and the rest."""
    cuts = [(name[: gap.start()], name[gap.end() :]) for gap in re.finditer(r"[-_ .]|$", name)]
    found = [(stem, rest) for cut in cuts for stem, rest in (cut, cut[::-1]) if tree.images_named(stem)]
    stem, rest = max(found, key=lambda pair: len(pair[0]), default=(None, name))
    return stem and base_name(stem), rest
