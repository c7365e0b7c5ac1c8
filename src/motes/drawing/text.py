"""Renders text in any script for which the machine has a font."""

import logging
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

logger = logging.getLogger(__name__)

Colour = tuple[int, int, int]

# Pillow looks these up among the system's fonts. The empty name is its own font, which has little beyond ASCII.
_FONTS = (
    *("", "DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("NotoSansThai-Regular.ttf", "NotoSansDevanagari-Regular.ttf", "DroidSansFallbackFull.ttf"),
    "Arial Unicode.ttf",
    *("arial.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
)
_NO_SUCH_CHARACTER = "\uffff"


def can_write(text: str) -> bool:
    """Whether some font has every character of `text`. Warns, once, if none does."""
    return _font_for(text) is not None


@lru_cache(maxsize=4096)
def render_text(text: str, height: int) -> np.ndarray:
    """(height, width) uint8 coverage of one line of text, with a margin around it."""
    font = _font(_font_for(text) or "", round(height * 0.8))
    margin = height // 6
    image = Image.new("L", (round(font.getlength(text)) + 2 * margin, height))
    ImageDraw.Draw(image).text((margin, round(height * 0.78)), text, 255, font, "ls")
    return np.asarray(image)


def write(canvas: np.ndarray, ink: np.ndarray, left: int, top: int, colour: Colour) -> None:
    """Blend the result of `render_text` into `canvas`, as far as it fits."""
    area = canvas[top : top + ink.shape[0], left : left + ink.shape[1]]
    cover = ink[: area.shape[0], : area.shape[1], None] / 255
    area[:] = area * (1 - cover) + cover * colour


@lru_cache(maxsize=4096)
def _font_for(text: str) -> str | None:
    if text.isascii():
        return ""
    for name in _FONTS:
        with suppress(OSError):
            font = _font(name, 16)
            missing = bytes(font.getmask(_NO_SUCH_CHARACTER))
            if all(bytes(font.getmask(character)) != missing for character in set(text) - {" "}):
                return name
    logger.warning("no installed font can write %r, so drawings show its class number: install the Noto fonts", text)
    return None


@lru_cache(maxsize=64)
def _font(name: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
