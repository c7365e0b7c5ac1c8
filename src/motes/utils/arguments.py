"""Checks the arguments of public functions against their signatures and type annotations."""

import difflib
import functools
import inspect
import numbers
import reprlib
import typing
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, TypeAliasType, Union, Unpack, get_args, get_origin

from motes.utils.errors import MotesError, explaining_missing_libraries
from motes.utils.yolo_advice import yolo_advice

# NumPy's scalars are welcome as numbers.
_NUMBERS: dict[object, type] = {int: numbers.Integral, float: numbers.Real}


def checked[F: Callable[..., Any]](target: F) -> F:
    """Make a function, or a class's constructor, raise MotesError for an unknown, missing or mistyped argument."""
    function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    types: dict[str, Any] = {}
    open_ended = False
    for name, parameter in signature.parameters.items():
        if get_origin(parameter.annotation) is Unpack:
            types |= get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind is parameter.VAR_KEYWORD:
            open_ended = True
        elif name != "self" and parameter.kind is not parameter.VAR_POSITIONAL:
            types[name] = Any if parameter.annotation is parameter.empty else parameter.annotation

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in types and not open_ended:
                raise MotesError(f"{target.__name__}() has no parameter `{name}`: {_advice(name, types)}")
        try:
            given = signature.bind(*arguments, **keywords).arguments | keywords
        except TypeError as error:
            raise MotesError(f"{target.__name__}(): {str(error).replace("'", '`')}") from None
        for name, annotation in types.items():
            if name in given and not _matches(given[name], annotation):
                raise MotesError(f"`{name}` must be {_describe(annotation)}, not {reprlib.repr(given[name])}")
        with explaining_missing_libraries():
            return function(*arguments, **keywords)

    if isinstance(target, type):
        target.__init__ = call  # type: ignore[misc]
    return typing.cast(F, target if isinstance(target, type) else call)


def _advice(name: str, known: Collection[str]) -> str:
    if advice := yolo_advice(name, known):
        return advice
    if closest := difflib.get_close_matches(name, known, 1, 0.7):
        return f"did you mean `{closest[0]}`?"
    return "training settings go in `settings`" if "settings" in known else f"it takes {', '.join(known) or 'none'}"


def _matches(value: object, annotation: Any) -> bool:
    """Whether `value` has the annotated type. A type that cannot be tested at run time matches everything."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(kind, TypeAliasType):
        return _matches(value, call_evaluate_function(kind.evaluate_value, Format.FORWARDREF))
    if kind is Union:
        return any(_matches(value, part) for part in parts)
    if kind is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if kind is bool:
        return type(value).__name__ == "bool"  # Python's or NumPy's.
    if kind in _NUMBERS:
        return isinstance(value, _NUMBERS[kind]) and not isinstance(value, bool)
    if kind is Sequence and hasattr(value, "tolist"):  # A NumPy array serves as a list.
        return _matches(value.tolist(), annotation)
    try:
        if not isinstance(value, kind):
            return False
    except TypeError:  # Any, a type variable, a protocol, or a name that is imported only for type checkers.
        return True
    if isinstance(value, Mapping) and len(parts) == 2:
        return all(_matches(key, parts[0]) and _matches(item, parts[1]) for key, item in value.items())
    if isinstance(value, list | tuple | set | dict | bytes) and (len(parts) == 1 or parts[1:] == (...,)):
        return all(_matches(item, parts[0]) for item in value)
    return True


def _describe(annotation: Any) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(kind, TypeAliasType):
        return _describe(kind.__value__)
    if kind is Union:
        return " or ".join(map(_describe, parts))
    if kind is Literal:
        return " or ".join(map(repr, parts))
    if isinstance(kind, ForwardRef):
        return kind.__forward_arg__
    name = "None" if kind is type(None) else getattr(kind, "__name__", str(kind))
    nested = parts and name not in ("PathLike", "Callable", "ndarray")
    return f"{name}[{', '.join('...' if part is ... else _describe(part) for part in parts)}]" if nested else name
