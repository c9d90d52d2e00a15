"""Contact sheets: grids of thumbnails with text below each."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from medkco.data.images.inputs import ImageInput
from medkco.data.images.reading import ImageError, decode_image
from medkco.files import write_atomically

type Tile = tuple[Image.Image, Sequence[str]]
"""A thumbnail and its lines of text."""

SHEET_SUFFIXES = (".png", ".jpg")
MAX_TILE_COUNT = 200

_THUMBNAIL_SIZE = 256
_MARGIN = 8
_LINE_HEIGHT = 17
_MAX_COLUMN_COUNT = 5
_MAX_LINE_LENGTH = 80


def read_thumbnail(image: ImageInput) -> Image.Image:
    """Read `image` as RGB, resized to 256 pixels on its longer side.

    Raises:
        ImageError: If the image cannot be read.
    """
    decoded_image = decode_image(image, _THUMBNAIL_SIZE)
    width, height = (
        max(1, round(side_length * _THUMBNAIL_SIZE / max(decoded_image.size)))
        for side_length in decoded_image.size
    )
    return decoded_image.resize((width, height), reducing_gap=3).convert("RGB")


def encode_thumbnail(image: ImageInput, max_size: int) -> bytes | None:
    """Return a JPEG of at most `max_size` pixels per side, or None if `image` cannot be read."""
    try:
        thumbnail = read_thumbnail(image)
    except ImageError:
        return None
    thumbnail.thumbnail((max_size, max_size))
    buffer = io.BytesIO()
    # By default Pillow copies the source's JPEG comment, which may name a patient.
    thumbnail.save(buffer, "JPEG", quality=80, comment=b"")
    return buffer.getvalue()


def make_placeholder_thumbnail() -> Image.Image:
    """Return a gray square to show instead of an unreadable image."""
    return Image.new("RGB", (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), "lightgray")


def write_contact_sheet(tiles: Sequence[Tile], path: Path) -> None:
    """Write a contact sheet with at most five columns. Only its owner can read the file.

    Args:
        tiles: The tiles in row-major order. Lines wider than a thumbnail are truncated.
        path: The output file. Its extension selects the format.
    """
    row_count = math.ceil(len(tiles) / _MAX_COLUMN_COUNT)
    column_count = math.ceil(len(tiles) / row_count)
    image_height = max(thumbnail.height for thumbnail, _ in tiles)
    text_height = _LINE_HEIGHT * max(len(lines) for _, lines in tiles)
    tile_width, tile_height = _THUMBNAIL_SIZE + _MARGIN, image_height + text_height + _MARGIN
    sheet_size = (column_count * tile_width + _MARGIN, row_count * tile_height + _MARGIN)
    sheet = Image.new("RGB", sheet_size, "white")
    image_draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for tile_index, (thumbnail, lines) in enumerate(tiles):
        row_index, column_index = divmod(tile_index, column_count)
        tile_left = _MARGIN + column_index * tile_width
        image_bottom = _MARGIN + row_index * tile_height + image_height
        sheet.paste(thumbnail, (tile_left, image_bottom - thumbnail.height))
        for line_index, line in enumerate(lines):
            line_top = image_bottom + 2 + line_index * _LINE_HEIGHT
            image_draw.text((tile_left, line_top), _truncate_line(line, font), "black", font)
    with write_atomically(path, private=True) as temporary_path:
        sheet.save(temporary_path, compress_level=1)


def _truncate_line(line: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    line = " ".join(line.split())
    prefix = line[:_MAX_LINE_LENGTH]
    while font.getlength(f"{prefix}...") > _THUMBNAIL_SIZE:
        prefix = prefix[:-1]
    return line if prefix == line else f"{prefix}..."
