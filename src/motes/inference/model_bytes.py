"""A model as bytes, for a process that may not see its file."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from motes.inference.backends.exported import parts
from motes.inference.config import BackendName
from motes.inference.detector import Detector, load

if TYPE_CHECKING:
    import torch

# Contents by file name. The file to open comes last.
type ModelBytes = dict[str, bytes]


def pack(model: Path) -> ModelBytes:
    """Read a model file or an export."""
    return {file.name: file.read_bytes() for file in parts(model)}


def unpack(
    files: ModelBytes, name: str, device: str | torch.device | None = None, backend: BackendName | None = None
) -> Detector:
    with tempfile.TemporaryDirectory() as folder:
        for file, contents in files.items():
            Path(folder, file).write_bytes(contents)
        return replace(load(Path(folder, [*files][-1]), device, backend=backend), name=name, path=None)
