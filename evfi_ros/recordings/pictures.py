"""Picture files, as grey or RGB arrays."""

from __future__ import annotations

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from evfi_ros.errors import BrokenMessageError, blame
from evfi_ros.items import Array, check_size

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


def decode_picture(data: Array) -> Array:
    try:
        # Pillow reads only the header, so that a false size allocates nothing; OpenCV keeps 16-bit colour.
        check_size(*Image.open(io.BytesIO(data.data)).size)
    except UnidentifiedImageError:
        raise BrokenMessageError("is not a PNG, JPEG, TIFF or BMP picture") from None
    image = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        raise BrokenMessageError("the picture is damaged")
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_picture(path: Path) -> Array:
    with blame(path):
        return decode_picture(np.fromfile(path, np.uint8))


def encode_png(image: Array) -> Array:
    return np.asarray(cv2.imencode(".png", image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1])


def encode_jpeg(image: Array, *, like: Array) -> Array:
    """Compress as hard as the JPEG `like` is."""
    model, file = JpegImagePlugin.JpegImageFile(io.BytesIO(like.data)), io.BytesIO()
    Image.fromarray(image).save(
        file, "JPEG", qtables=model.quantization, subsampling=JpegImagePlugin.get_sampling(model)
    )
    return np.frombuffer(file.getvalue(), np.uint8)


def is_jpeg(data: Array) -> bool:
    return data[:2].tobytes() == b"\xff\xd8"


def is_png(data: Array) -> bool:
    return data[:4].tobytes() == b"\x89PNG"


def as_rgb(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image
