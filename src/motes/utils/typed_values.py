"""Turning text, JSON values and Python values into the types that dataclass fields declare."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints


def as_type(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a ValueError that says what was expected. A kind not handled here is not checked."""
    origin, options = get_origin(kind) or kind, get_args(kind)
    text = str(value).strip().lower() if isinstance(value, str | NoneType) or origin in (Literal, bool) else None
    if origin is UnionType and options[1:] == (NoneType,):
        return None if text in ("none", "auto") else as_type(value, options[0])
    if origin in (Literal, bool):
        choices = {str(option).lower(): option for option in options or (True, False)}
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return choices[text]
    if origin in (int, float):
        return _number(value, origin)
    if origin is str and isinstance(value, Real):
        return str(value)
    if origin is tuple and options[1:] == (...,):
        if isinstance(value, str):
            value = [part.strip() for part in value.strip(" []()").split(",") if part.strip()]
        return tuple(as_type(item, options[0]) for item in (value if isinstance(value, Iterable) else [value]))
    if is_dataclass(kind) and isinstance(value, Mapping):
        return _dataclass(value, kind)
    if (origin in (str, dict, list) or is_dataclass(kind)) and not isinstance(value, origin):
        raise ValueError(f"expected a {origin.__name__}")
    return tuple(value) if origin is tuple else value


def typed_fields(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """Each value as the type of the dataclass's field of that name."""
    kinds, typed = get_type_hints(kind), {}
    for name, value in values.items():
        if name not in kinds:
            raise ValueError(f"unknown field {name!r}")
        try:
            typed[name] = as_type(value, kinds[name])
        except ValueError as error:
            raise ValueError(f"{name}{'' if isinstance(value, Mapping) else f'={value}'}: {error}") from error
    return typed


def _dataclass(values: Mapping[str, Any], kind: Any) -> Any:
    for field in fields(kind):
        if field.name not in values and field.default is field.default_factory is MISSING:
            raise ValueError(f"{field.name} is missing")
    return kind(**typed_fields(values, kind))


def _number(value: Any, kind: type) -> Any:
    try:
        if isinstance(value, str) or (isinstance(value, Real) and (kind is float or value % 1 == 0)):
            return kind(value)
    except ValueError, OverflowError:
        pass
    raise ValueError("expected a whole number" if kind is int else "expected a number")
