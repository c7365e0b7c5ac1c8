"""Finding the model file that a user names."""

from pathlib import Path

from motes.checkpoint.hub import Repository, lacks_prefix, names_repository
from motes.utils.errors import MotesError

MODEL_NAME = "model.safetensors"


BUNDLED = Path(__file__).with_name("drone-s.safetensors")


def model_file(path: Path) -> Path:
    """The file that a user means.

    A run's folder stands for the model in it, the word `bundled` for the weights in the package, and
    `hf://owner/name` for a repository's model, which is downloaded.
    """
    if names_repository(path):
        return Repository.parse(path.as_posix()).download(MODEL_NAME)
    if lacks_prefix(path):
        raise MotesError(f"{path}: no such model file; for a Hugging Face repository, write hf://{path.as_posix()}")
    if str(path) == "bundled" and not path.exists():
        return BUNDLED
    return path / MODEL_NAME if path.is_dir() else path
