"""The `motes` program."""

import importlib
import logging
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import motes
from motes.cli import commands
from motes.cli.console import handler
from motes.utils.arguments import yolo_advice
from motes.utils.errors import MotesError, NothingRead

logger = logging.getLogger("motes")

# Plain help, because loading rich would double the time of `motes --help`.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [option for option in self.params if option.param_type_name == "option"]
        handler.flags = {str(option.name): [option.opts[0], *option.secondary_opts] for option in options}
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            flag, known = getattr(error, "option_name", ""), handler.flags
            if (name := flag.lstrip("-").replace("-", "_")) not in known and (advice := yolo_advice(name, known)):
                raise MotesError(f"there is no option {flag}: {advice}") from error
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
        app(arguments, prog_name="motes")
    except NothingRead:
        sys.exit(1)
    except (MotesError, OSError) as error:
        logger.error("%s", error)
        sys.exit(1)
