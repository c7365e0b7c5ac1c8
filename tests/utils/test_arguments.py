"""Odd calls of the public API."""

import inspect
import pickle
from annotationlib import Format
from pathlib import Path

import numpy as np
import pytest

import motes
from tests.made import stand_in

IMAGE = np.zeros((32, 32), np.uint8)
FUNCTIONS = [name for name in motes.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_names_an_unknown_argument(name):
    with pytest.raises(motes.MotesError, match=rf"{name}\(\) has no parameter `qqq`"):
        getattr(motes, name)(qqq=1)
    assert pickle.loads(pickle.dumps(getattr(motes, name))) is getattr(motes, name)


@pytest.mark.parametrize("name", ["predict", "evaluate", "export", "serve", "load"])
def test_every_parameter_refuses_a_value_of_the_wrong_type(name):
    function = getattr(motes, name)
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    required = {key: "x" for key, parameter in parameters.items() if parameter.default is parameter.empty}
    required.pop("settings", None)
    for key in parameters.keys() - {"settings", *["device"] * (name == "load")}:
        with pytest.raises(motes.MotesError, match=f"^`{key}` must be "):
            function(**required | {key: 3j})


@pytest.mark.parametrize(
    ("key", "values"),
    {
        "threshold": ["0.5", 50, -1, float("nan"), True, [0.5], {"thing": 0.5}],
        "classes": [1.5, [None], [1], -1, [["thing"]], True],
        "scale": [0, -2, "2", 100, float("inf"), (2, 2)],
        "gsd": [0, "5cm", float("nan")],
        "tile": [0, 640.5, "big", "", (640, 640), True, -512],
        "tile_overlap": [0.2, 0, -5, "64", 5000],
        "nms_iou": [None, 1.5, "0.5", float("nan")],
        "box_voting": ["false", 0, None],
        "multi_label": ["no", 1],
        "config": [{"threshold": 0.5}, 0.5, motes.PredictConfig],
        "image": [None, 0, b"\x89PNG", [IMAGE], {"image": IMAGE}, np.stack([IMAGE[..., None]] * 2)],
    }.items(),
)
def test_an_odd_value_gets_an_error_that_names_its_parameter(key, values):
    for value in values:
        with pytest.raises(motes.MotesError) as caught:
            stand_in().predict(**{"image": IMAGE, key: value})
        assert caught.value.parameters[0] == key, value


def test_numpy_scalars_and_whole_numbers_are_numbers():
    settings = {"threshold": np.float32(0.5), "scale": 2, "tile": np.int64(512), "box_voting": np.False_}
    assert not len(stand_in().predict(IMAGE, classes=np.int64(0), **settings))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: stand_in().predict(IMAGE, conf=0.3), "use `threshold`"),
        (lambda: stand_in().stream(IMAGE, iou=0.3), "use `nms_iou`"),
        (lambda: stand_in().predict(IMAGE, treshold=0.3), "did you mean `threshold`"),
        (lambda: stand_in().predict(IMAGE, save=True), r"motes\.draw"),
        (lambda: stand_in().predict(), "missing .* `image`"),
        (lambda: stand_in().predict(IMAGE, 0.3, 2), "too many positional"),
        (lambda: stand_in().stream([IMAGE, None]), "`sources` must be"),
        (lambda: stand_in().stream(0), "`sources` must be"),
        (lambda: motes.PredictConfig(conf=0.3), "use `threshold`"),
        (lambda: motes.predict(IMAGE, imgsz=640), "`scale` resizes"),
        (lambda: motes.predict(IMAGE, save=True), "with `draw`"),
        (lambda: motes.predict(IMAGE, stand_in(), draw="drawn"), "`draw` needs image files"),
        (lambda: motes.predict(IMAGE, stand_in(), backend="onnx"), r"pass `backend` to motes\.load"),
        (lambda: motes.evaluate(None, data="pests"), "data.yaml"),
        (lambda: motes.evaluate(None, "pests", classes=[0]), "open_dataset"),
        (lambda: motes.export(None, "a.onnx", imgsz=640), "any size"),
        (lambda: motes.serve(port=70000), "`port` must be"),
        (lambda: motes.train("pests", lr0=0.1), "use 'lr'"),
        (lambda: motes.train("pests", weight_decay=0.1), "go in `settings`"),
        (lambda: motes.load(backend="tensorrt"), "'torch' or 'onnx' or 'openvino'"),
        (lambda: motes.load("yolo11n.pt"), "motes import yolo11n.pt"),
        (lambda: motes.load(Path("mote-s")), "is a preset"),
        (lambda: motes.load(device=0), "cuda:N"),
    ],
)
def test_a_mistake_gets_the_next_step(call, advice):
    with pytest.raises(motes.MotesError, match=advice):
        call()
