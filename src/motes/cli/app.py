"""The `motes` program."""

import importlib
import logging
import pkgutil
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import motes
from motes.cli import commands
from motes.cli.console import handler
from motes.utils.errors import MotesError, NothingRead, explaining_missing_libraries
from motes.utils.yolo_advice import yolo_advice

logger = logging.getLogger("motes")
# A command that is copied from YOLO has one of these as NAME=VALUE.
_YOLO_WORDS = "source", "data", "conf", "iou"

# Plain help, because loading rich would double the time of `motes --help`.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


class _Command(TyperCommand):
    """Lets messages name this command's flags, and answers YOLO's options with the next step."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [option for option in self.params if option.param_type_name == "option"]
        handler.flags = {str(option.name): [option.opts[0], *option.secondary_opts] for option in options}
        for previous, argument in pairwise(["", *args]):
            name, equals, _ = argument.partition("=")
            if equals and name in _YOLO_WORDS and not previous.startswith("-") and not Path(argument).exists():
                advice = yolo_advice(name, handler.flags) or "leave it out"
                raise MotesError(f"options are written --name VALUE, and there is no {name}=: {advice}")
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            flag, known = getattr(error, "option_name", ""), handler.flags
            if (name := flag.lstrip("-").replace("-", "_")) not in known and (next_step := yolo_advice(name, known)):
                raise MotesError(f"there is no option {flag}: {next_step}") from error
            raise


def _print_version(wanted: bool) -> None:
    if wanted:
        print(motes.__version__)
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find small objects in large images."""


# A module cannot be named by a keyword, so `import` is import_.py.
for _module in pkgutil.iter_modules(commands.__path__):
    _run = importlib.import_module(f"{commands.__name__}.{_module.name}").run
    app.command(_module.name.rstrip("_"), cls=_Command)(_run)


def main(arguments: Sequence[str] | None = None) -> None:
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    try:
        with explaining_missing_libraries():
            app(arguments, prog_name="motes")
    except NothingRead:
        sys.exit(1)
    except (MotesError, OSError) as error:
        logger.error("%s", error)
        sys.exit(1)
