"""`Image` and `CompressedImage`, to and from raw bytes. The node and the bag reader share this."""

from __future__ import annotations

import re
from dataclasses import dataclass

import cv2
import numpy as np

from evfi_ros.errors import BrokenMessageError, blame
from evfi_ros.events.wire import Bytes, WireReader, WireWriter
from evfi_ros.items import Array, Frame, check_size
from evfi_ros.recordings.pictures import decode_picture, encode_jpeg, encode_png, is_jpeg, is_png

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)


@dataclass(frozen=True)
class _Layout:
    channels: int
    to_rgb: int | None = None
    from_rgb: int | None = None
    comes_out_as_rgb: bool = False


_LAYOUTS = {
    "mono": _Layout(1),
    "rgb": _Layout(3),
    "bgr": _Layout(3, cv2.COLOR_BGR2RGB, cv2.COLOR_RGB2BGR),
    "rgba": _Layout(4, cv2.COLOR_RGBA2RGB, cv2.COLOR_RGB2RGBA),
    "bgra": _Layout(4, cv2.COLOR_BGRA2RGB, cv2.COLOR_RGB2BGRA),
    # OpenCV names a mosaic by its second row.
    "bayer_rggb": _Layout(1, cv2.COLOR_BayerBG2RGB, None, True),
    "bayer_bggr": _Layout(1, cv2.COLOR_BayerRG2RGB, None, True),
    "bayer_gbrg": _Layout(1, cv2.COLOR_BayerGR2RGB, None, True),
    "bayer_grbg": _Layout(1, cv2.COLOR_BayerGB2RGB, None, True),
}
_ENCODINGS = {f"{name}{bits}": (layout, bits) for name, layout in _LAYOUTS.items() for bits in (8, 16)}
# These name no channel order. Taking OpenCV's changes nothing in what comes out.
_ENCODINGS |= {
    f"{bits}UC{n}": _ENCODINGS[f"{name}{bits}"]
    for bits in (8, 16)
    for n, name in ((1, "mono"), (3, "bgr"), (4, "bgra"))
}
_ENCODINGS |= dict.fromkeys(("yuv422", "uyvy"), (_Layout(2, cv2.COLOR_YUV2RGB_UYVY, None, True), 8))
_ENCODINGS |= dict.fromkeys(("yuv422_yuy2", "yuyv"), (_Layout(2, cv2.COLOR_YUV2RGB_YUY2, None, True), 8))


@dataclass(frozen=True)
class ImageStyle:
    """What a camera's messages say beside the picture, and what the frames made from them repeat."""

    frame_id: str = "camera"
    encoding: str = ""

    def encoding_for(self, image: Array) -> str:
        bits, grey = 8 * image.itemsize, image.ndim == 2
        layout, own_bits = _ENCODINGS.get(self.encoding, (None, 0))
        kept = layout and not layout.comes_out_as_rgb and own_bits == bits and (layout.channels == 1) == grey
        return self.encoding if kept else f"{'mono' if grey else 'rgb'}{bits}"


def decode_image(data: Bytes, message_type: str = IMAGE, *, ros1: bool = False) -> tuple[Frame, ImageStyle]:
    wire = WireReader(data, ros1=ros1)
    stamp, frame_id = wire.header()
    with blame("image", BrokenMessageError):
        image, encoding = _compressed(wire) if message_type == COMPRESSED_IMAGE else _raw(wire)
    return Frame(stamp, image), ImageStyle(frame_id, encoding)


def _raw(wire: WireReader) -> tuple[Array, str]:
    height, width, encoding = wire.number("I"), wire.number("I"), wire.text()
    check_size(width, height)
    big_endian, step, data = wire.number("B"), wire.number("I"), wire.block()
    if encoding not in _ENCODINGS:
        raise BrokenMessageError(
            f"the encoding {encoding!r:.40} is not supported; use mono, rgb, bgr, Bayer or YUV 4:2:2"
        )
    layout, bits = _ENCODINGS[encoding]
    row = width * layout.channels * bits // 8
    if step < row or len(data) < height * step:
        raise BrokenMessageError(f"{len(data)} bytes in rows of {step} do not hold {width}x{height} {encoding}")
    pixels = np.ascontiguousarray(data[: height * step].reshape(height, step)[:, :row])
    if bits == 16:
        pixels = pixels.view(">u2" if big_endian else "<u2").astype(np.uint16)
    pixels = pixels if layout.channels == 1 else pixels.reshape(height, width, -1)
    return pixels if layout.to_rgb is None else cv2.cvtColor(pixels, layout.to_rgb), encoding


def _compressed(wire: WireReader) -> tuple[Array, str]:
    description, data = wire.text(), wire.block()
    if "compressedDepth" in description:
        raise BrokenMessageError("compressedDepth holds depths, not a picture")
    image, encoding = decode_picture(data), description.partition(";")[0].strip()
    if image.ndim == 2 and _holds_mosaic(description) and (to_rgb := _ENCODINGS[encoding][0].to_rgb):
        return cv2.cvtColor(image, to_rgb), encoding
    return _in_stored_order(image, description), encoding if encoding in _ENCODINGS else f"bgr{8 * image.itemsize}"


def _holds_mosaic(description: str) -> bool:
    # Told to store a mosaic as mono or as colour, compressed_image_transport has demosaiced it first.
    return description.startswith("bayer") and not re.search("compressed (mono|bgr|rgb)", description)


def _in_stored_order(image: Array, description: str) -> Array:
    """Swap red and blue where the sender gave OpenCV's encoder RGB, which it takes for BGR."""
    return np.ascontiguousarray(image[..., ::-1]) if image.ndim == 3 and "compressed rgb" in description else image


def encode_compressed(frame: Frame, style: ImageStyle, like: Bytes, *, ros1: bool = False) -> bytes:
    """Return a `CompressedImage` with the format and the JPEG quality of the message `like`."""
    wire = WireReader(like, ros1=ros1)
    _, description, given = wire.header(), wire.text(), wire.block()
    codec = "jpeg" if is_jpeg(given) else "png"
    if _holds_mosaic(description) or not (is_jpeg(given) or is_png(given)):
        stored = f"{'mono' if frame.image.ndim == 2 else 'bgr'}{8 * frame.image.itemsize}"
        description, given_serves = f"{style.encoding_for(frame.image)}; {codec} compressed {stored}", False
    else:
        given_serves = not frame.synthesized
    image = _in_stored_order(frame.image, description)
    if given_serves and np.array_equal(decode_picture(given), image):
        data = given  # A keyframe loses nothing to a second compression.
    else:
        data = encode_jpeg(image, like=given) if is_jpeg(given) else encode_png(image)
    return WireWriter(frame.t, style.frame_id).text(description).ending_with(data)


def encode_image(frame: Frame, style: ImageStyle) -> bytes:
    encoding = style.encoding_for(frame.image)
    from_rgb = _ENCODINGS[encoding][0].from_rgb
    pixels = frame.image if from_rgb is None else cv2.cvtColor(frame.image, from_rgb)
    return encode_pixels(frame.t, style.frame_id, encoding, pixels)


def encode_pixels(stamp: int, frame_id: str, encoding: str, pixels: Array) -> bytes:
    wire = WireWriter(stamp, frame_id).number("I", pixels.shape[0]).number("I", pixels.shape[1]).text(encoding)
    return wire.number("B", 0).number("I", pixels[0].nbytes).ending_with(pixels)
