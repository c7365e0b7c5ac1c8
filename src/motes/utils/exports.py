"""Names that a package exports without importing their heavy libraries until they are used."""

import importlib
from collections.abc import Mapping
from typing import Any


def load_export(package: str, modules: Mapping[str, str], name: str) -> Any:
    """For a package's `__getattr__`. `modules` maps each exported name to its module within the package."""
    if name not in modules:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)
