"""Prepares pictures for a model: upright, scaled to fit, on white, and without metadata."""

import io
import warnings

from PIL import Image, ImageOps

from ..limits import MAX_PICTURES, MAX_PIXELS, PICTURE_SIDE
from ..sniffing import HEAD_BYTES, format_of
from ..types import DocumentError, Picture
from .base import Converted, Job, chosen_pages, ranges

# The other formats that Pillow knows are rare, and one of them runs Ghostscript.
_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF"]
_MAX_PNG_BYTES = 600_000
Image.MAX_IMAGE_PIXELS = None  # `convert` has its own limit.
warnings.simplefilter("ignore")


def convert(job: Job) -> Converted:
    image = _open(job)
    # The further frames of a photo are previews and depth maps.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    text = f"[A {image.format} image of {image.width} x {image.height} pixels"
    text += f", with {count} frames.]\n" if count > 1 else ".]\n"
    # The frames of a TIFF are the pages of a scan or a fax, and those of the others an animation.
    wanted = chosen_pages(job.options.pages or ("1-" if image.format == "TIFF" else "1"), count)
    shown = wanted[:MAX_PICTURES] if job.options.pictures else []
    result = Converted("image", text, has_pictures=True)
    for number in shown:
        image.seek(number - 1)
        _check_size(image)
        result.pictures.append(prepare(image, f"page {number}" if count > 1 else ""))
    if 0 < len(shown) < count:
        following = str(shown[-1] % count + 1)
        result.notes.append(
            f"Only frames {ranges(shown)} of {count} are shown. See others with {job.argument(pages=following)}."
        )
    return result


def _open(job: Job) -> Image.Image:
    formats = _FORMATS
    if format_of(job.data[:HEAD_BYTES], job.label) == "heif" and b"avif" not in job.data[:64]:
        try:
            from pillow_heif import register_heif_opener
        except ImportError:
            raise DocumentError(
                "This is a HEIC photo. To read it, the owner must install Wakeful's extra `heic`, or send a JPEG."
            ) from None
        register_heif_opener()
        formats = ["HEIF"]
    try:
        image = Image.open(io.BytesIO(job.data), formats=formats)
    except Image.UnidentifiedImageError:
        raise DocumentError("This image is damaged.") from None
    _check_size(image)
    return image


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise DocumentError(f"This image has {image.width:,} x {image.height:,} pixels; the limit is {MAX_PIXELS:,}.")


def prepare(image: Image.Image, name: str) -> Picture:
    is_photo = image.format in ("JPEG", "MPO", "HEIF", "AVIF")
    scale = PICTURE_SIDE / max(image.size)
    image.draft(None, (max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    across, down = image.info.get("dpi", (1, 1)) if image.format == "TIFF" else (1, 1)
    if down and 1.5 < across / down < 2.5:  # A fax has half as many rows as its shape needs.
        image = image.resize((image.width, round(image.height * float(across / down))))
    image = _eight_bit(ImageOps.exif_transpose(image))
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.LANCZOS)
    if image.mode == "RGBA":
        image = _flattened(image)
    image.info.clear()
    output = io.BytesIO()
    if not is_photo:  # PNG keeps small print sharp.
        image.save(output, "PNG", compress_level=3)
        if output.tell() <= _MAX_PNG_BYTES:
            return Picture(name, "image/png", output.getvalue())
        output = io.BytesIO()
    image.save(output, "JPEG", quality=85)
    return Picture(name, "image/jpeg", output.getvalue())


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # A plain conversion would clip all but the darkest values to white.
        image = image.convert("F")
        brightest = image.getextrema()[1]
        factor = 255 / brightest if isinstance(brightest, float) and brightest > 0 else 1
        return image.point(lambda value: value * factor).convert("L")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _flattened(image: Image.Image) -> Image.Image:
    """Put a transparent image on white, or on grey if it is all but white itself."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if any(on_white.convert("L").histogram()[:224]):
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "dimgray"), image).convert("RGB")
