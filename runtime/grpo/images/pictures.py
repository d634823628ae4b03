"""Turns an image file into the picture that the model gets: upright, opaque, in RGB and of a bounded size.

The sampler and the trainer both start from that picture's bytes. What cannot be read raises `ValueError`.
"""

import base64
import hashlib
import io
import math
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps

from grpo.images import marks

FORMATS = ("PNG", "JPEG", "WEBP")
MAX_BYTES = 2**26
MAX_PIXELS = 2**26
"""An image with more pixels is refused by its header, since a small file can fill the memory when it is decoded."""

_BASE64_STARTS = ("iVBORw0KGgo", "/9j/", "UklGR")


class Picture(NamedTuple):
    name: str
    """A hash of the content, with the format's suffix."""
    content: bytes
    width: int
    height: int

    @property
    def url(self) -> str:
        return marks.data_url(self.content, "png" if self.name.endswith(".png") else "jpeg")


def embedded(reference: str) -> bytes | None:
    """Returns the bytes of a data URL or of bare base64, and None for a reference to somewhere else."""
    if not reference.startswith(("data:", *_BASE64_STARTS)):
        return None
    return base64.b64decode(reference.rpartition(",")[2])


def opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=FORMATS)


def picture_of(content: bytes, max_pixels: int | None) -> Picture:
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 2**20} MiB")
    try:
        given = opened(content)
        if given.width * given.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        given.load()
        image = _bounded(_in_rgb(_upright(given)), max_pixels)
    except Image.DecompressionBombError:
        raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is no PNG, JPEG or WebP file") from None
    except (OSError, SyntaxError) as error:
        raise ValueError(f"it is damaged: {error}") from None
    suffix = "jpg" if image is given and given.format == "JPEG" else "png"
    if image is not given or given.format not in ("PNG", "JPEG"):
        image.info.clear()
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        content = file.getvalue()
    return Picture(f"{hashlib.sha256(content).hexdigest()[:32]}.{suffix}", content, *image.size)


def thumbnail(content: bytes, side: int) -> str:
    (image := opened(content)).thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return marks.data_url(file.getvalue(), "jpeg")


def _upright(image: Image.Image) -> Image.Image:
    return image if image.getexif().get(ExifTags.Base.Orientation, 1) == 1 else ImageOps.exif_transpose(image)


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would cut 16 bits of grey off at 255, and not scale them.
        image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _bounded(image: Image.Image, max_pixels: int | None) -> Image.Image:
    if not max_pixels or image.width * image.height <= max_pixels:
        return image
    scale = math.sqrt(max_pixels / (image.width * image.height))
    width, height = (max(int(side * scale), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)
