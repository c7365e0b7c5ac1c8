import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import onnx
import onnxruntime
import pytest

import motes
from motes.datasets.synthetic import make_scene
from motes.inference import detector
from motes.utils.errors import MotesError
from motes.workflows.export import export
from tests.made import assert_same_boxes


@pytest.fixture(scope="module")
def originals(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name in ("model.onnx", "model.xml"):
        export(trained, folder / name)
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "copy")


def with_external_weights(model):
    onnx.external_data_helper.convert_model_to_external_data(model, location="external.bin")


def with_an_external_constant(model):
    constant = next(node for node in model.graph.node if node.op_type == "Constant")
    onnx.external_data_helper.set_external_data(constant.attribute[0].t, "weights")


def with_a_custom_operator(model):
    model.graph.node[0].domain = "com.example"


def with_one_inside_a_branch(model):
    inner = onnx.helper.make_graph([onnx.helper.make_node("Mine", [], ["y"])], "inner", [], [])
    model.graph.node.append(onnx.helper.make_node("If", ["x"], ["z"], then_branch=inner))


def with_a_loop(model):
    model.graph.node[0].op_type = "Loop"


def without_a_card(model):
    model.ClearField("metadata_props")


def with_card(**changes):
    def change(model):
        entry = model.metadata_props[0]
        entry.value = replace(detector.ModelCard.from_json(entry.value, ""), **changes).to_json()

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_external_weights, "data in other files"),
        (with_an_external_constant, "data in other files"),
        (with_a_custom_operator, "custom operator"),
        (with_one_inside_a_branch, "custom operator 'Mine'"),
        (with_a_loop, "has a loop"),
        (without_a_card, "not a Motes model"),
        (with_card(oriented=True), "do not fit its card"),
        (with_card(band_means=(0, 0), band_spreads=(1, 1)), "does not run as its card says"),
    ],
)
def test_an_altered_onnx_file_is_refused(change, cause, folder):
    model = onnx.load(folder / "model.onnx")
    change(model)
    onnx.save(model, folder / "model.onnx")
    with pytest.raises(MotesError, match=cause):
        motes.load(folder / "model.onnx")


@pytest.mark.parametrize("share", [0, 0.5, None])
@pytest.mark.parametrize("name", ["model.onnx", "model.xml", "model.bin"])
def test_a_cut_or_missing_file_is_named(name, share, folder):
    whole = (folder / name).read_bytes()
    (folder / name).unlink()
    if share is not None:
        (folder / name).write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(MotesError, match=name):
        motes.load(folder / name.replace(".bin", ".xml"))


def test_weights_from_another_export_are_refused(folder):
    (folder / "model.bin").write_bytes((folder / "model.bin").read_bytes()[::-1])
    with pytest.raises(MotesError, match=r"model\.bin"):
        motes.load(folder)


def test_onnx_under_openvinos_suffix_is_refused(folder):
    shutil.copy(folder / "model.onnx", folder / "model.xml")
    with pytest.raises(MotesError, match="not an OpenVINO model"):
        motes.load(folder)


def test_a_folder_with_both_gives_the_source_model(folder, trained):
    assert motes.load(folder).path.name == "model.xml"
    shutil.copy(trained, folder)
    assert motes.load(folder).path.name == "model.safetensors"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.onnx", {"device": "cuda"}, "CUDAExecutionProvider: install onnxruntime-gpu"),
        ("model.onnx", {"device": "tpu"}, "unknown `device`"),
        ("model.onnx", {"backend": "torch"}, "an export for onnx"),
        ("model.xml", {"backend": "onnx"}, "an export for openvino"),
        ("model.xml", {"device": "cuda"}, "on the CPU only"),
    ],
)
def test_a_device_or_backend_that_cannot_run_the_file_is_refused(originals, name, options, message, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(MotesError, match=message):
        motes.load(originals / name, **options)


@pytest.mark.parametrize("starts", [True, False])
def test_a_gpu_provider_is_used_if_asked_for_and_never_falls_back_unnoticed(originals, starts, monkeypatch):
    """The session is the CPU's, whatever provider it is asked for."""
    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, **rest):
            asked.extend(providers)
            super().__init__(graph, options, ["CPUExecutionProvider"], **rest)

        def get_providers(self):
            return ["CUDAExecutionProvider"] * starts + ["CPUExecutionProvider"]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    with nullcontext() if starts else pytest.raises(MotesError, match="could not start"):
        assert motes.load(originals / "model.onnx", "cuda:1").backend.info.device == "cuda:1"
    assert [(name, options["device_id"]) for name, options in asked] == [("CUDAExecutionProvider", "1")]


@pytest.mark.parametrize(("name", "backend"), [(None, "onnx"), (None, "openvino"), ("model.onnx", "openvino")])
def test_every_backend_gives_the_boxes_of_torch(originals, trained, name, backend):
    loaded, image = motes.load(originals / name if name else trained, backend=backend), make_scene(3)[0]
    expected = motes.load(trained, "cpu").predict(image)
    assert loaded.backend.info.name == backend and len(expected)
    assert_same_boxes(loaded.predict(image).boxes, expected.boxes, 0.01)


def test_a_bug_of_ours_is_not_reported_as_a_damaged_file(originals, monkeypatch):
    monkeypatch.setattr("motes.inference.backends.exported._nested", None)
    with pytest.raises(TypeError):
        motes.load(originals / "model.onnx")


def test_ctrl_c_is_safe_after_openvino_models_are_freed_in_the_order_that_they_were_loaded(originals):
    script = """
import gc, signal, sys, motes
first, second = motes.load(sys.argv[1]), motes.load(sys.argv[1])
del first
gc.collect()
del second
gc.collect()
signal.signal(signal.SIGINT, lambda *_: sys.exit(7))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", script, originals / "model.xml"]).returncode == 7
