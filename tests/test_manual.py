"""The manual is complete, and its links lead somewhere."""

import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import motes
from docs.make_api import load_package, page

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))


def prose_of(path):
    return re.sub(r"^```.*?^```", "", path.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links_of(path):
    """Each relative link as its file and its anchor."""
    targets = (target.partition("#") for target in re.findall(r"\]\(([^\s():]+)\)", prose_of(path)))
    return [((path.parent / file).resolve() if file else path, anchor) for file, _, anchor in targets]


@cache
def anchors_of(path):
    """As GitHub makes them: a repeated heading gets a number."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{anchor}-{number}" if number else anchor for anchor, count in counts.items() for number in range(count)}


def test_every_public_name_has_a_docstring_and_an_entry():
    package = load_package()
    assert [name for name in motes.__all__ if not package[name].docstring] == []
    for text in page(package), (ROOT / "docs/api.md").read_text(encoding="utf-8"):
        entries = re.findall(r"^### (\w+)$", text, re.MULTILINE)
        assert sorted(entries) == sorted(motes.__all__), "list the name in docs/make_api.py, and run that script"


@pytest.mark.parametrize("path", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL], ids=lambda path: path.name)
def test_every_link_has_its_file_and_heading(path):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links_of(path)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(ROOT / "README.md")}
    assert [path.name for path in MANUAL if path.resolve() not in listed] == []
