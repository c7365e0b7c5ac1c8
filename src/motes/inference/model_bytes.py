"""A model as bytes, for a process that may not see its file."""

import tempfile
from pathlib import Path

import torch

from motes.inference.backends.exported import parts
from motes.inference.detector import Detector, load

# Contents by file name, with the file to open last.
Parcel = dict[str, bytes]


def pack(model: Path) -> Parcel:
    """From a model file or an exported one."""
    return {file.name: file.read_bytes() for file in parts(model)}


def unpack(parcel: Parcel, name: str, device: str | torch.device | None = None) -> Detector:
    with tempfile.TemporaryDirectory() as folder:
        for file, contents in parcel.items():
            Path(folder, file).write_bytes(contents)
        detector = load(Path(folder, [*parcel][-1]), device)
    return Detector(detector.runner, detector.card, name)
