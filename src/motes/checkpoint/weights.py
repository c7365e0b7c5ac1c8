"""Named pretrained weights, and finding the model file that a user names."""

from dataclasses import dataclass
from pathlib import Path

from motes.checkpoint.hub import Repository, lacks_prefix, names_repository
from motes.utils.errors import MotesError

MODEL_NAME = "model.safetensors"


@dataclass(frozen=True)
class Weights:
    """Pretrained weights that have a name.

    Attributes:
        location: The name of a file in this package, or an hf:// address.
        description: What messages call them.
        default_for: The presets whose training starts from them by default.
    """

    location: str
    description: str
    default_for: tuple[str, ...] = ()

    @property
    def file(self) -> Path:
        location = Path(self.location)
        return model_file(location) if names_repository(location) else Path(__file__).parent / location


WEIGHTS = {
    "open-s": Weights("open-s.safetensors", "the bundled open-s, trained on open datasets", ("mote-convnext",)),
    "open-n": Weights("open-n.safetensors", "the bundled open-n, trained on open datasets", ("mote-mobilenet",)),
    "drone-s": Weights("drone-s.safetensors", "the bundled mote-s, trained on drone photos"),
}
WEIGHTS["bundled"] = WEIGHTS["drone-s"]
BUNDLED = WEIGHTS["bundled"].file


def named_weights(path: Path) -> Weights | None:
    """The weights of this name, unless a file or folder has the name too."""
    return None if path.exists() else WEIGHTS.get(str(path))


def model_file(path: Path) -> Path:
    """The file behind a path, a run's folder, a name in `WEIGHTS`, or a hub address, which is downloaded."""
    if names_repository(path):
        return Repository.parse(path.as_posix()).download(MODEL_NAME)
    if lacks_prefix(path):
        raise MotesError(f"{path}: no such model file; for a Hugging Face repository, write hf://{path.as_posix()}")
    if weights := named_weights(path):
        return weights.file
    return path / MODEL_NAME if path.is_dir() else path
