"""Each way to save a picture gives that picture."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pictures import picture, save, save_dicom
from PIL import Image

from covey import limits
from covey.data.images import decoding
from covey.errors import UnreadableError
from covey.experiment.image_settings import Images

SCENE = picture("scene", 32).copy()
SCENE[0, :2] = 0, 255
WIDE = SCENE.astype(np.uint16)
TWELVE = np.round(SCENE * (4095 / 255)).astype(np.uint16)


def read(path, **settings):
    return decoding.decode(Path(path), Images(**{"size": 32, "colour": "grey"} | settings)).pixels


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    return save(path, np.rot90(SCENE).copy(), exif=exif)


def rotated_with_an_odd_tag(path):
    tags = (0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"ab")  # the resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags))
    exif += b"".join(struct.pack("<HHI4s", *tag) for tag in tags) + bytes(4)
    return save(path, np.rot90(SCENE).copy(), exif=exif)


def palette(path):
    image = Image.fromarray(255 - SCENE)
    image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    return save(path, image)


def white_is_zero(path):
    return save(path, 65535 - WIDE * 257, tiffinfo={262: 0})


def palette_dicom(path):
    tags, table = {}, (np.arange(255, -1, -1) * 257).astype("<u2").tobytes()
    for colour in ("Red", "Green", "Blue"):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = table
    return save_dicom(path, 255 - SCENE, "PALETTE COLOR", **tags)


def packed_dicom(path):
    file = pydicom.dcmread(save_dicom(path, SCENE))
    file.compress(pydicom.uid.RLELossless)
    file.save_as(path)


WAYS = {
    "grey.png": lambda path: save(path, SCENE),
    "rgb.tif": lambda path: save(path, Image.fromarray(SCENE).convert("RGB")),
    "rgba.png": lambda path: save(path, Image.fromarray(SCENE).convert("RGBA")),
    "cmyk.tif": lambda path: save(path, Image.fromarray(SCENE).convert("CMYK")),
    "alpha.png": lambda path: save(path, np.stack([np.full_like(SCENE, 255), SCENE], 2)),
    "palette.png": palette,
    "png.jpg": lambda path: save(path, SCENE, format="PNG"),
    "png.dcm": lambda path: save(path, SCENE, format="PNG"),
    "16.png": lambda path: save(path, WIDE * 257),
    "12.tif": lambda path: save(path, TWELVE),
    "big-endian.tif": lambda path: save(path, TWELVE.astype(">u2")),
    "8-in-16.png": lambda path: save(path, WIDE),
    "float.tif": lambda path: save(path, SCENE / np.float32(255)),
    "white-is-zero.tif": white_is_zero,
    "rotated.png": rotated,
    "rotated.tif": rotated,
    "odd-tag.png": rotated_with_an_odd_tag,
    "junk-tags.png": lambda path: save(path, SCENE, exif=b"Exif\0\0junkjunk"),
    "bmp.dcm": lambda path: save(path, SCENE, format="BMP"),
    "gif": lambda path: save(path, SCENE, format="GIF"),
    "webp.dat": lambda path: save(path, SCENE, format="WEBP", lossless=True),
    "plain.dcm": lambda path: save_dicom(path, SCENE),
    "1.2.840.1": lambda path: save_dicom(path, TWELVE, bits=12),
    "dicom.png": lambda path: save_dicom(path, SCENE),
    "inverted.dcm": lambda path: save_dicom(path, 4095 - TWELVE, "MONOCHROME1", 12),
    "inverse.dcm": lambda path: save_dicom(path, 255 - SCENE, PresentationLUTShape="INVERSE"),
    "both.dcm": lambda path: save_dicom(
        path, 255 - SCENE, "MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "empty-slope.dcm": lambda path: save_dicom(path, SCENE, RescaleSlope=None, RescaleIntercept=0),
    "lone-intercept.dcm": lambda path: save_dicom(path, WIDE + 300, RescaleIntercept=-300),
    "rescaled.dcm": lambda path: save_dicom(
        path, 2 * WIDE + 1000, RescaleSlope=0.5, RescaleIntercept=-500
    ),
    "falling.dcm": lambda path: save_dicom(path, 255 - WIDE, RescaleSlope=-1, RescaleIntercept=255),
    "signed.dcm": lambda path: save_dicom(path, SCENE.astype(np.int16) * 8 - 1000),
    "rgb.dcm": lambda path: save_dicom(path, np.stack([SCENE] * 3, 2), "RGB"),
    "palette.dcm": palette_dicom,
    "packed.dcm": packed_dicom,
}


@pytest.mark.parametrize("name", WAYS)
def test_every_way_of_saving_gives_the_picture(name):
    WAYS[name](name)
    assert decoding.is_image(Path(name))
    np.testing.assert_allclose(read(name)[0], SCENE, atol=1)
    np.testing.assert_allclose(read(name, colour="rgb"), [SCENE] * 3, atol=1)


def test_a_large_rotated_jpeg_comes_upright():
    exif = Image.Exif()
    exif[0x0112] = 8
    large = np.asarray(Image.fromarray(SCENE).resize((1200, 900)))
    save("a.jpg", np.rot90(large, -1).copy(), exif=exif, quality=95)
    assert np.abs(read("a.jpg")[0] - SCENE.astype(int)).mean() < 2


def test_size_is_height_then_width_and_channels_are_red_green_blue():
    save("a.png", np.full((10, 10, 3), (200, 100, 0), np.uint8))
    found = read("a.png", size=[8, 12], colour="rgb")
    assert (found.shape, found.dtype, found[:, 0, 0].tolist()) == ((3, 8, 12), "u1", [200, 100, 0])


def test_a_dark_image_stays_dark():
    np.testing.assert_array_equal(read(save("a.png", WIDE // 8 * 257))[0], SCENE // 8)


def test_the_dicom_window_applies_after_the_rescale_unless_another_is_set():
    units = np.tile(np.array([-1000, -160, 40, 239], np.int16), (4, 1))
    tags = {"WindowCenter": [40, 600], "WindowWidth": [400, 2000]}
    save_dicom("a.dcm", units + 1024, RescaleSlope=1, RescaleIntercept=-1024, **tags)
    assert read("a.dcm", size=4)[0, 0].tolist() == [0, 0, 128, 255]
    assert read("a.dcm", size=4, window=[-1000, 1000])[0, 0].tolist() == [0, 107, 133, 158]
    assert read("a.dcm", size=4, window="stretch")[0, 0].tolist() == [0, 173, 214, 255]


def cut(path):
    path.write_bytes(path.read_bytes()[:-150])


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.jpg", lambda path: cut(save(path, quality=95)), "cut short"),
        ("a.dcm", lambda path: cut(save_dicom(path, SCENE)), "cut short"),
        ("a.png", lambda path: path.write_bytes(b""), "empty"),
        ("a.png", lambda path: path.write_text("<html>"), "not a PNG"),
        ("a.dcm", lambda path: path.write_text("no image at all"), "DICOM|damaged"),
        ("a.png", lambda path: None, "no such file"),
        ("a.dcm", lambda path: save_dicom(path, np.stack([SCENE] * 2)), "several frames"),
        ("a.tif", lambda p: save(p, SCENE, append_images=[Image.fromarray(SCENE)]), "frames"),
        ("a.tif", lambda path: save(path, np.full((4, 4), np.nan, "f4")), "not numbers"),
    ],
)
def test_a_bad_file_has_a_reason_without_its_name(name, make, reason):
    make(Path(name))
    with pytest.raises(UnreadableError, match=reason) as caught:
        read(name)
    assert name not in str(caught.value)


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 1000)
    for path in (save("a.png", SCENE), save_dicom("a.dcm", SCENE)):
        with pytest.raises(UnreadableError, match="million pixels"):
            read(path)
    monkeypatch.setattr(limits, "IMAGE_BYTES", 100)
    with pytest.raises(UnreadableError, match="KB"):
        read("a.png")


def test_reading_to_predict_is_light_and_a_missing_extra_is_named():
    save("a.png"), save_dicom("a.dcm", SCENE)
    code = """
import sys
from pathlib import Path
from covey import limits
from covey.data.images.source import read_unlabelled
from covey.experiment.loading import load
experiment = load({"data": {"format": "images"}})
print(read_unlabelled(experiment, Path("a.png"))["x"].shape, {"torch", "pandas"} & set(sys.modules))
sys.modules["pydicom"] = None
read_unlabelled(experiment, Path("a.dcm"))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "(1, 3, 64, 64) set()"
    assert "CoveyError: DICOM files need pydicom. Install the extra 'dicom': " in done.stderr
    assert done.stderr.endswith(' "pydicom>=3.0"\n') and sys.executable in done.stderr
