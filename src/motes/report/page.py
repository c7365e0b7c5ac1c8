"""One HTML file that needs nothing else. Plain strings are escaped wherever they go; only `Markup` is trusted."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from motes.web import SHARED_ASSETS

VIEWER = SHARED_ASSETS / "viewer.js"
_THEME = SHARED_ASSETS / "theme.css"
_ASSETS = Path(__file__).with_name("assets")


class Section(NamedTuple):
    """A heading, and what stands under it. A plain string among the `parts` becomes a paragraph.

    `by_class` says that the class filter acts on it.
    """

    title: str
    parts: Sequence[Markup | str]
    by_class: bool = False


def page(
    title: str,
    sections: Sequence[Section],
    facts: Mapping[str, object] | None = None,
    assets: Sequence[str | Path] = (),
    classes: Sequence[str] = (),
) -> str:
    """The whole document, with a policy that lets the browser load nothing and run only the package's own scripts.

    Args:
        facts: named values to list under the title.
        assets: further .css and .js files to include, in this order. A name is one of the `assets` folder.
        classes: the names that the class filter offers.
    """
    texts = {
        file: Markup(file.read_text(encoding="utf-8")) for file in map(_ASSETS.joinpath, (_THEME, "page.css", *assets))
    }
    styles, scripts = ([text for file, text in texts.items() if file.suffix == kind] for kind in (".css", ".js"))
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    document = render(
        "page.html",
        title=title,
        sections=sections,
        facts=facts or {},
        styles=styles,
        scripts=scripts,
        digests=digests,
        classes=classes,
    )
    return document.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


def render(template: str, **values: Any) -> Markup:
    """Fill a Jinja template of the `assets` folder."""
    return Markup(_environment().get_template(template).render(values))


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "", labels: Sequence[int] = ()
) -> Markup:
    """The first column names the rows. Floats get one decimal, integers separators, and None a dash.

    `labels` gives the class of each row, for the class filter.
    """
    return render("table.html", header=header, rows=rows, caption=caption, labels=labels)


@cache
def macros(file: Path) -> Any:
    """The macros of a Jinja template, as attributes."""
    return _environment().from_string(file.read_text(encoding="utf-8")).module


def _cell(value: object) -> object:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.1f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
