import contextlib
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

import motes
from motes.labelling import coco
from motes.labelling.labels import ImageLabels, LabelClass, Labels, Mark
from motes.labelling.patches import take_turns
from motes.labelling.store import LabelStore
from motes.utils.errors import MotesError
from tests.labelling.made import LEFT

SIZE = (1024, 400)
eighths = st.integers(1, 800).map(lambda value: value / 8)
boxes = st.tuples(eighths, eighths, eighths, eighths).map(lambda x: (x[0], x[1], x[0] + x[2], x[1] + x[3]))
marks = st.one_of(
    st.none(),
    st.builds(Mark, st.just("rejected"), boxes),
    st.builds(Mark, st.just("object"), boxes, st.sampled_from([1, 7]), st.booleans(), st.booleans()),
    st.builds(Mark, st.just("object"), boxes, ignored=st.just(True)),
    st.just(Mark("object", (0, 0, 20, 20), 1, corners=(10, 0, 20, 10, 10, 20, 0, 10))),
)
edits = st.tuples(st.sampled_from(["a.png", 'é "b"/c.tif']), st.dictionaries(st.sampled_from("klmn"), marks))


def new_store(folder):
    return LabelStore(folder / "motes-labels.json", Labels({1: LabelClass("seed"), 7: LabelClass("=husk")}))


@given(st.lists(edits, min_size=1, max_size=6))
def test_the_file_holds_every_edit_and_pycocotools_reads_it(tmp_path_factory, edits):
    store, expected = new_store(tmp_path_factory.mktemp("store")), {}
    for name, changes in edits:
        store.edit(name, SIZE, changes)
        expected |= {(name, key): mark for key, mark in changes.items()}
    read = {(name, key): x for name, image in coco.read(store.file).images.items() for key, x in image.marks.items()}
    assert read == {key: mark for key, mark in expected.items() if mark}
    with contextlib.redirect_stdout(io.StringIO()):
        assert len(COCO(store.file).anns) == sum(mark.kind == "object" for mark in read.values())


def test_training_reads_only_finished_patches(folder):
    store = new_store(folder)
    inside, outside = (Mark("object", (x, 100, x + 20, 120), 7, point=True) for x in (100, 700))
    store.edit("a.png", SIZE, {"f": Mark("finished", tuple(LEFT)), "k": inside, "l": outside})
    store.edit("sub/b.png", (400, 400), {"k": inside})
    dataset = motes.open_dataset(folder)
    (sample,) = dataset.samples
    assert (sample.area.bounds, sample.annotations.boxes.tolist()) == (tuple(LEFT), [list(inside.box)])
    assert dataset.points and dataset.classes[sample.annotations.labels[0]] == "=husk"


def test_a_change_by_another_program_is_kept(tmp_path):
    store = new_store(tmp_path)
    store.edit("a.png", SIZE, {"k": Mark("object", (1, 1, 5, 5), 1)})
    content = json.loads(store.file.read_text())
    content["annotations"].append(content["annotations"][0] | {"id": 2, "bbox": [7, 7, 2, 2]})
    store.file.write_text(json.dumps(content))
    store.edit("a.png", SIZE, {"l": Mark("object", (20, 20, 25, 25), 1)})
    assert len(coco.read(store.file).images["a.png"].objects) == 3


def test_classes(tmp_path):
    store = new_store(tmp_path)
    store.edit("a.png", SIZE, {"k": Mark("object", (8, 8, 32, 32), 1, point=True)})
    store.set_class(1, LabelClass("grain", 10))
    assert store.labels.images["a.png"].marks["k"].box == (15, 15, 25, 25)
    with pytest.raises(MotesError, match="already a class"):
        store.set_class(None, LabelClass("Grain"))
    with pytest.raises(MotesError, match="no objects"):
        store.remove_class(1)
    store.remove_class(7)
    assert store.set_class(None, LabelClass("stone")) == 8
    store.edit("a.png", SIZE, {"late": Mark("object", (1, 1, 5, 5), 7)})
    assert [each.name for each in coco.read(store.file).classes.values()] == ["grain", "stone", "class 7"]


@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(1, 3000)), max_size=5), st.sampled_from([256, 512]))
def test_the_patches_cover_each_image_once_and_images_take_turns(sizes, side):
    places = list(take_turns(list(range(len(sizes))), sizes.__getitem__, side))
    assert {place.image for place in places[: len(sizes)]} == set(range(len(sizes)))
    for image, size in enumerate(sizes):
        patches = [place.patch for place in places if place.image == image]
        assert ImageLabels(size, {str(box): Mark("finished", box) for box in patches}).finished_fraction == 1
        assert sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in patches) == size[0] * size[1]
