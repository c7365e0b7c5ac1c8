"""Checks that the libraries and extras are present, recent enough and can be imported. None of this needs torch."""

import importlib.util
import platform
import sys
from contextlib import suppress
from functools import partial
from importlib import metadata

import numpy as np
from packaging.requirements import Requirement

from motes.checkpoint.card import read_card
from motes.checkpoint.weights import BUNDLED
from motes.health.checks import Checks, Passed, Skipped
from motes.inference.backends.runtimes import import_onnxruntime, import_openvino, onnx_engine
from motes.utils.device_errors import first_line
from motes.utils.errors import FULL_INSTALL, MotesError

_MODULES = {"opencv-python-headless": "cv2", "pillow": "PIL", "pyyaml": "yaml", "tensorboardx": "tensorboardX"}
# These switch off the library's telemetry first.
_IMPORTERS = {"onnxruntime": import_onnxruntime, "openvino": import_openvino}
_FOR_DEVELOPERS = "test", "lint"


def install() -> Checks:
    checks = {"Motes": _versions, "bundled weights": _bundled_weights, "ONNX Runtime": _onnx_runtime}
    try:
        package = metadata.metadata("motes")
    except metadata.PackageNotFoundError:
        return checks | {"libraries": partial(_libraries, [])}
    listed = [x for x in map(Requirement, package.get_all("Requires-Dist") or ()) if x.name != "motes"]

    def wanted(extra: str) -> list[Requirement]:
        return [x for x in listed if not x.marker or x.marker.evaluate({"extra": extra})]

    required = wanted("")
    checks["libraries"] = partial(_libraries, required)
    for extra in package.get_all("Provides-Extra") or ():
        if extra not in _FOR_DEVELOPERS and (own := [x for x in wanted(extra) if x not in required]):
            checks[f"extra: {extra}"] = partial(_extra, extra, own)
    return checks


def _versions() -> Passed:
    version = "not installed"
    with suppress(metadata.PackageNotFoundError):
        version = metadata.version("motes")
    return Passed(f"{version}, Python {platform.python_version()}, {platform.platform()}")


def _bundled_weights() -> Passed:
    return Passed(f"{len(read_card(BUNDLED).classes)} classes")


def _onnx_runtime() -> Passed:
    from onnx import parser

    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]> twice (float[B, C, H, W] x) => (float[B, C, H, W] y) {y = Add(x, x)}'
    )
    if not (onnx_engine(model.SerializeToString())(np.ones((1, 3, 8, 8), np.float32))[0] == 2).all():
        raise MotesError("it gives wrong results")
    return Passed(", ".join(import_onnxruntime().get_available_providers()))


def _libraries(requirements: list[Requirement]) -> Passed:
    if not requirements:
        raise Skipped("this copy of Motes has no record of its requirements: install it with pip")
    found, missing = _import_all(requirements)
    if needed := [x.name for x in missing if _module(x) not in FULL_INSTALL or sys.modules.get("torch")]:
        raise MotesError(f"not installed: {', '.join(needed)}")
    return Passed(found + "; this is the small install, which runs exported models only" * bool(missing))


def _extra(extra: str, requirements: list[Requirement]) -> Passed:
    found, missing = _import_all(requirements)
    if missing:
        raise Skipped(f'not installed: run `pip install ".[{extra}]"` in a clone of Motes')
    return Passed(found)


def _import_all(requirements: list[Requirement]) -> tuple[str, list[Requirement]]:
    """The names and versions of those that are installed, and those that are not."""
    found, missing, faults = [], [], []
    for requirement in requirements:
        name, module = requirement.name, _module(requirement)
        if not importlib.util.find_spec(module):
            missing.append(requirement)
            continue
        version = ""
        with suppress(metadata.PackageNotFoundError):  # Another build can stand in, such as onnxruntime-gpu.
            version = metadata.version(name)
        if version and not requirement.specifier.contains(version, prereleases=True):
            faults.append(f"{name} is {version}, but Motes needs {requirement.specifier}")
        try:
            _IMPORTERS.get(module, partial(importlib.import_module, module))()
        except Exception as error:  # A library that was built for other versions can raise anything.
            faults.append(f"{name} cannot be imported ({first_line(error)})")
        found.append(f"{name} {version}".strip())
    if faults:
        raise MotesError("; ".join(faults))
    return ", ".join(found), missing


def _module(requirement: Requirement) -> str:
    return _MODULES.get(requirement.name.lower(), requirement.name.replace("-", "_"))
