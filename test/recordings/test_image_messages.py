import struct

import cv2
import numpy as np
import pytest

from evfi_ros import Frame
from evfi_ros.errors import BrokenMessageError
from evfi_ros.recordings.image_messages import COMPRESSED_IMAGE, IMAGE, decode_image, encode_compressed, encode_image

from support.clips import assert_same
from support.wire import STORES, image, serialized

RGB = np.random.default_rng(0).integers(65536, size=(6, 8, 3), dtype=np.uint16)


def compressed(description, pixels, suffix=".png"):
    return serialized(COMPRESSED_IMAGE, 5, format=description, data=cv2.imencode(suffix, pixels)[1].ravel())


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize(("padding", "big_endian"), [(0, False), (3, True)])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("name", "order"),
    [("mono", 0), ("rgb", [0, 1, 2]), ("bgr", [2, 1, 0]), ("rgba", [0, 1, 2, 3]), ("bgra", [2, 1, 0, 3])],
)
def test_plain_encodings_go_in_and_out_unchanged(name, order, bits, padding, big_endian, ros1):
    rgba = np.pad(RGB, ((0, 0), (0, 0), (0, 1)), constant_values=65535).astype(f"u{bits // 8}")
    sent = image(7, rgba[..., order], f"{name}{bits}", padding=padding, big_endian=big_endian, ros1=ros1)
    frame, style = decode_image(sent, ros1=ros1)
    assert_same(frame.image, rgba[..., 0] if name == "mono" else rgba[..., :3])
    back = STORES[False].deserialize_cdr(encode_image(frame, style), IMAGE)
    assert (back.encoding, back.header.frame_id, back.header.stamp.nanosec) == (f"{name}{bits}", "optical", 7)
    assert (back.step * back.height, back.data.tobytes()) == (len(back.data), rgba[..., order].tobytes())


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_comes_out_as_rgb(pattern, bits):
    mosaic = np.tile(np.reshape([{"r": 200, "g": 100, "b": 30}[c] for c in pattern], (2, 2)), (4, 4)).astype(
        f"u{bits // 8}"
    )
    encoding = f"bayer_{pattern}{bits}"
    for frame, style in (
        decode_image(image(0, mosaic, encoding)),
        decode_image(compressed(f"{encoding}; png compressed ", mosaic), COMPRESSED_IMAGE),
    ):
        assert (frame.image == (200, 100, 30)).all()
        assert style.encoding_for(frame.image) == f"rgb{bits}"
    again = encode_compressed(frame, style, compressed(f"{encoding}; png compressed ", mosaic))
    assert_same(decode_image(again, COMPRESSED_IMAGE)[0].image, frame.image)


@pytest.mark.parametrize(
    ("encoding", "red"),
    [
        ("yuv422", (90, 81, 240, 81)),
        ("uyvy", (90, 81, 240, 81)),
        ("yuyv", (81, 90, 81, 240)),
        ("yuv422_yuy2", (81, 90, 81, 240)),
    ],
)
def test_yuv_comes_out_as_rgb(encoding, red):
    frame, style = decode_image(image(0, np.tile(np.array(red, np.uint8), (2, 2)).reshape(2, 4, 2), encoding))
    np.testing.assert_allclose(frame.image, np.broadcast_to((255, 0, 0), (2, 4, 3)), atol=2)
    assert style.encoding_for(frame.image) == "rgb8"


@pytest.mark.parametrize(
    ("description", "stored"), [("rgb16; png compressed bgr16", -1), ("png", -1), ("rgb16; png compressed rgb16", 1)]
)
def test_compressed_images(description, stored):
    sent = compressed(description, RGB[..., ::stored])
    frame, style = decode_image(sent, COMPRESSED_IMAGE)
    np.testing.assert_array_equal(frame.image, RGB)
    assert encode_compressed(frame, style, sent) == sent
    made = encode_compressed(Frame(9, RGB[::-1], synthesized=True), style, sent)
    np.testing.assert_array_equal(decode_image(made, COMPRESSED_IMAGE)[0].image, RGB[::-1])


@pytest.mark.parametrize(("stored", "shape"), [("mono8", (8, 8)), ("bayer_rggb8", (8, 8, 3)), ("", (8, 8, 3))])
def test_a_bayer_jpeg_is_demosaiced_only_if_it_still_holds_the_mosaic(stored, shape):
    sent = compressed(f"bayer_rggb8; jpeg compressed {stored}", np.full((8, 8), 90, np.uint8), ".jpg")
    frame, style = decode_image(sent, COMPRESSED_IMAGE)
    assert_same(frame.image, np.full(shape, 90, np.uint8))
    assert style.encoding_for(frame.image) == ("mono8" if stored == "mono8" else "rgb8")


def test_broken_images_say_why():
    grey = RGB[..., 0].astype(np.uint8)
    jpeg = compressed("jpeg", grey, ".jpg")
    claims_more = jpeg.replace(struct.pack(">HH", 6, 8), struct.pack(">HH", 9000, 8), 1)
    for data, kind, cause in [
        (image(0, grey, "nv12"), IMAGE, "'nv12' is not supported"),
        (image(0, grey, "rgb8"), IMAGE, "do not hold 8x6 rgb8"),
        (compressed("16UC1; compressedDepth", grey), COMPRESSED_IMAGE, "compressedDepth"),
        (serialized(COMPRESSED_IMAGE, 0, format="jpeg", data=grey.ravel()), COMPRESSED_IMAGE, "not a PNG"),
        (claims_more, COMPRESSED_IMAGE, "8x9000 is outside the limit"),
    ]:
        with pytest.raises(BrokenMessageError, match=cause):
            decode_image(data, kind)
