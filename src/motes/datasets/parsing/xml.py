"""XML label files, in the encoding that they declare."""

import re

from lxml import etree

from motes.datasets.parsing.text import read_bytes
from motes.datasets.problems import Problems

type Element = etree._Element

_BLANK_START = re.compile(rb"\A(?:\xef\xbb\xbf)?(\s+)(<\?xml[^>]*>)")
_PARSER = etree.XMLParser(
    resolve_entities=False, collect_ids=False, remove_blank_text=True, remove_comments=True, remove_pis=True
)


def load_xml(file: str, problems: Problems) -> Element:
    """The root element, or an empty one once the file's fault has been reported."""
    try:
        if (data := read_bytes(file, problems)) is not None:
            # Blank lines move behind the declaration, which must come first, so that line numbers hold.
            root = etree.fromstring(data if data.startswith(b"<") else _BLANK_START.sub(rb"\2\1", data), _PARSER)
            declared = root.getroottree().docinfo.internalDTD if b"!" in data else None
            if declared is None or not declared.entities():
                return root
            line = data.count(b"\n", 0, max(0, data.find(b"<!ENTITY"))) + 1
            problems.malformed(file, "XML entities are not allowed in a label file", line)
    except etree.XMLSyntaxError as error:
        problems.malformed(file, f"not valid XML: {error.msg.partition(', line')[0]}", error.lineno or 1)
    return etree.Element("annotation")


def texts(element: Element) -> dict[str, str]:
    """The text of each child by its tag."""
    return {child.tag: (child.text or "").strip() for child in element}
