"""The Python names that the manual shows can be imported."""

import pkgutil
import re
from pathlib import Path

import pytest

PAGES = sorted((Path(__file__).parents[1] / "docs").rglob("*.md"))
ENTRY_POINT_GROUPS = {"motes.families", "motes.formats"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_name_on_a_page_exists(page):
    text = page.read_text(encoding="utf-8")
    names = set(re.findall(r"`(motes(?:\.\w+)+)[`(]", text)) - ENTRY_POINT_GROUPS
    for module, imported in re.findall(r"^from (motes[\w.]*) import ([\w, ]+)$", text, re.MULTILINE):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    for name in names:
        pkgutil.resolve_name(name)
