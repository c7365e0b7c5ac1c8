"""Reading a pickled torch module as data, without its classes and without running anything that it names."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from motes.utils.errors import MotesError

# The dill library writes built-in types as calls to this function, whose result is then called in turn.
_TYPE_BY_NAME = "dill._dill._load_type"


class _Placeholder:
    """Stands in for a class or a function. It takes any arguments, and only keeps the attributes that it is given."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_checkpoint(path: Path) -> Any:
    """What `torch.save` wrote, with a placeholder for each object that is not a tensor or a plain value."""
    if not path.is_file():
        raise MotesError(f"{path}: no such file")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if zipfile.ZipFile(file).testzip():  # torch reads past a wrong checksum.
                raise zipfile.BadZipFile
            file.seek(0)
            names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
            stand_ins: list[Any] = [(_stand_in(name), name) for name in names]
            file.seek(0)
            with torch.serialization.safe_globals([_Placeholder, *stand_ins]):
                return torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise MotesError(f"{path} is damaged, or cannot be opened without running code from it") from error
        except Exception as error:  # The errors of a damaged archive have no narrower base.
            raise MotesError(f"{path} is damaged, or is not a PyTorch checkpoint") from error


def _stand_in(name: str) -> object:
    return (lambda _: _Placeholder) if name == _TYPE_BY_NAME else type(name.rpartition(".")[2], (_Placeholder,), {})


class PickledModule:
    """A pickled module. Indexing gives a child or a tensor, and raises KeyError if there is none.

    Attributes:
        kind: The name of its class.
        place: Its dotted name within the whole.
        settings: Its plain attributes.
        parts: Its children, parameters and buffers, by name.
    """

    def __init__(self, module: object, place: str = "") -> None:
        self.kind, self.place = type(module).__name__, place
        self.settings: dict[str, Any] = getattr(module, "__dict__", {})
        stores = (self.settings.get(store, {}) for store in ("_modules", "_parameters", "_buffers"))
        self.parts = {name: part for store in stores for name, part in store.items() if part is not None}

    def __getitem__(self, path: str) -> Any:
        name, _, rest = path.partition(".")
        part = self.parts[name]
        if isinstance(part, torch.Tensor):
            return part.detach()
        child = PickledModule(part, f"{self.place}.{name}".lstrip("."))
        return child[rest] if rest else child

    def children(self) -> list[PickledModule]:
        return [self[name] for name in self.settings.get("_modules", ())]
