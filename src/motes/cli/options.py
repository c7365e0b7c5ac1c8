"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from motes.inference.config import PredictConfig
from motes.utils.errors import MotesError

Command = Callable[..., None]

Backend = Annotated[
    Literal["torch", "onnx", "openvino"] | None,
    typer.Option(help="The library that runs the network. Default: by the kind of model file."),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: a GPU if there is one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Model = Annotated[
    str | None, typer.Option(help="A model file, or hf://owner/name. Default: the bundled drone weights.")
]
Scale = Annotated[float | None, typer.Option(help="Resize images by this factor. Default: the model's own scale.")]
Threshold = Annotated[
    float | None, typer.Option(min=0, max=1, help="The lowest score to keep. Default: the model's tuned thresholds.")
]
Tile = Annotated[
    str | None, typer.Option(help="The largest tile's side, or soda or dota for their slicing. Default: by device.")
]
KeptClasses = Annotated[
    list[str] | None,
    typer.Option("--classes", metavar="A,B", help="Keep only these classes, by name or index. Default: all."),
]
Gsd = Annotated[
    float | None, typer.Option(metavar="METRES", help="Metres per pixel, for images without a georeference.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, or name a recipe.")
]


def parse_settings(given: list[str] | None) -> dict[str, str]:
    """The keys and values of each --set."""
    for change in given or []:
        if "=" not in change:
            raise MotesError(f"--set takes KEY=VALUE, not {change!r}")
    return {key.strip(): value for key, _, value in (change.partition("=") for change in given or [])}


def class_names(given: list[str] | None) -> list[str] | None:
    """The names in one or several --classes."""
    return [name.strip() for name in ",".join(given).strip(", ").split(",")] if given else None


def option_group(name: str, gather: Callable[..., object], *without: str) -> Callable[[Command], Command]:
    """Give a command the options of `gather`, except those named. Its parameter `name` gets `gather`'s result."""
    added = {key: option for key, option in inspect.signature(gather).parameters.items() if key not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            gathered = gather(**{key: arguments.pop(key) for key in added})
            command(**{name: gathered}, **arguments)

        own = [option for key, option in inspect.signature(command).parameters.items() if key != name]
        parameters = [*own, *added.values()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _predict_config(
    threshold: Threshold = None,
    classes: KeptClasses = None,
    scale: Scale = None,
    gsd: Gsd = None,
    tile: Tile = None,
    tile_overlap: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="How far tiles overlap. Default: 192, less for small tiles.")
    ] = None,
    nms_iou: Annotated[float, typer.Option(help="The IoU threshold of NMS.")] = PredictConfig.nms_iou,
    box_voting: Annotated[bool, typer.Option(help="Average each box with those that it suppressed.")] = True,
    multi_label: Annotated[
        bool | None, typer.Option(help="Let an object have several classes. Default: only in eval.", show_default=False)
    ] = None,
    precision: Annotated[
        Literal["float32", "float16", "bfloat16"] | None,
        typer.Option(help="The network's number format. Default: float16 on CUDA, else float32."),
    ] = None,
) -> PredictConfig:
    classes = class_names(classes)
    return PredictConfig(**locals())


def predicts(*without: str) -> Callable[[Command], Command]:
    """Give a command the settings of prediction, except those named. It gets them as `config: PredictConfig`."""
    return option_group("config", _predict_config, *without)
