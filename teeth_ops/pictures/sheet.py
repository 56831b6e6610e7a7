"""Lays captioned pictures out in rows."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

CAPTION = 20
MARGIN = 6


def sheet(rows: list[list[tuple[str, np.ndarray]]], dark: bool = False) -> Image.Image:
    """Rows of (caption, (H, W, 3) uint8 picture)."""
    heights = [CAPTION + max(picture.shape[0] for _, picture in row) + MARGIN for row in rows]
    width = max(sum(picture.shape[1] + MARGIN for _, picture in row) for row in rows) + MARGIN
    page = Image.new("RGB", (width, sum(heights)), "black" if dark else "white")
    pen, font, top = ImageDraw.Draw(page), ImageFont.load_default(13), 0
    for row, height in zip(rows, heights, strict=True):
        left = MARGIN
        for caption, picture in row:
            pen.text((left, top + 3), caption, "white" if dark else "black", font)
            page.paste(Image.fromarray(picture), (left, top + CAPTION))
            left += picture.shape[1] + MARGIN
        top += height
    return page
