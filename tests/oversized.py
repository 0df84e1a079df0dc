"""Inputs past each limit. As a script, it tries them all under a memory cap."""

import io
import json
import resource
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pydicom
from PIL import Image

import covey
from covey import limits
from covey.data.arrays import as_samples, open_npz
from covey.data.content import read_content
from covey.data.images.decoding import decode
from covey.data.images.medmnist import read_npz
from covey.data.tables.files import read_tables
from covey.data.wearables import realworld
from covey.experiment.data_settings import Data
from covey.experiment.image_settings import Images
from covey.fleets.network.invitations import Invitation
from covey.inference.bundle import read_manifest
from covey.runs.folder import RunFolder

ROOM = 192 * limits.MB
SHEET = "xl/worksheets/sheet1.xml"


def file(name, content=b"", size=0):
    """With a `size`, the rest is a hole that takes no room."""
    (path := Path(name)).parent.mkdir(exist_ok=True)
    with path.open("wb") as opened:
        opened.write(content)
        opened.truncate(size or len(content))
    return path


def swelling():
    """A megabyte of Deflate that unpacks to a gigabyte."""
    packer = zlib.compressobj(9, wbits=-15)
    return (packer.compress(bytes(limits.MB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024 + b"\3\0"


def zipped(name, member, stated, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr(member, swelling())
        archive.filelist[0].compress_type, archive.filelist[0].file_size = method, stated
    return Path(name)


def npz(name, shape):
    header = io.BytesIO()
    layout = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(name, "w") as archive:
        for member in ("x.npy", "y.npy"):
            archive.writestr(member, header.getvalue())
    return Path(name)


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    book.save("far.xlsx")
    return Path("far.xlsx")


def repeated_cell():
    cell = '<table:table-cell table:number-columns-repeated="9000" office:value-type="float"/>'
    row = f'<table:table-row table:number-rows-repeated="9000">{cell}</table:table-row>'
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("content.xml", f"<table:table>{row}</table:table>")
    return Path("t.ods")


def png(side):
    Image.new("L", (1, 1)).save(small := io.BytesIO(), "PNG")
    head = b"IHDR" + struct.pack(">II", side, side) + small.getvalue()[24:29]
    parts = small.getvalue()[:12], head, struct.pack(">I", zlib.crc32(head)), small.getvalue()[33:]
    return file("wide.png", b"".join(parts))


def dicom(syntax, body):
    uid = syntax.encode() + b"\0" * (len(syntax) % 2)
    meta = struct.pack("<HH2sH", 2, 0x10, b"UI", len(uid)) + uid
    return file("scan.dcm", bytes(128) + b"DICM" + meta + body)


def sides(side):
    return b"".join(struct.pack("<HHIH", 0x28, tag, 2, side) for tag in (0x10, 0x11))


def table(path):
    return read_tables(path, path.name, Data(), ["x"])


def image(path):
    return decode(path, Images())


def worn(path):
    return [read() for _, read in realworld._zipped(path.read_bytes(), path.name, "1", False)]


PLAIN, DEFLATED = pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.DeflatedExplicitVRLittleEndian
LONG_TAG = struct.pack("<HHI", 0x7FE0, 0x10, 2**32 - 2)
WORN = "acc_walking_chest.csv"
CASES = {
    "experiment": (lambda: covey.load(file("e.toml", size=limits.GB)), "over 1 MB"),
    "dotted key": (lambda: covey.load(file("e.toml", b"a." * 400_000 + b"a=1")), "32 levels"),
    "nested TOML": (lambda: covey.load(file("e.toml", b"a=" + b"[" * 900_000)), "32 levels"),
    "run.json": (lambda: RunFolder(file("r/run.json", size=limits.GB).parent).facts(), "256 MB"),
    "nested JSON": (lambda: read_manifest(file("b/bundle.json", b"[" * 10**6).parent), "damaged"),
    "invitation": (lambda: Invitation.read(file("i", size=limits.GB)), "not an invitation"),
    "capture": (lambda: read_content(file("c.dat", size=2 * limits.GB + 1)), "over 2 GB"),
    "npz": (lambda: open_npz(zipped("a.npz", "x.npy", 65 * limits.GB)), "over 64 GB"),
    "npz in bzip2": (lambda: open_npz(zipped("a.npz", "x.npy", 9, zipfile.ZIP_BZIP2)), "method"),
    "npz header": (lambda: open_npz(npz("a.npz", (10**12,))), "damaged, or too large"),
    "empty rows": (lambda: as_samples(open_npz(npz("a.npz", (10**12, 0))), "a"), "without any"),
    "MedMNIST": (lambda: read_npz(zipped("m.npz", "train_images.npy", 65 * limits.GB)), "64 GB"),
    "zip member": (lambda: worn(zipped("w.zip", WORN, limits.GB)), "over 256 MB"),
    "zip that lies": (lambda: worn(zipped("w.zip", WORN, 100)), "damaged"),
    "table": (lambda: table(file("t.csv", size=256 * limits.MB + 1)), "over 256 MB"),
    "workbook": (lambda: table(zipped("t.xlsx", SHEET, limits.GB + 1)), "over 1 GB"),
    "workbook that lies": (lambda: table(zipped("t.xlsx", SHEET, 100)), "CRC"),
    "far cell": (lambda: table(far_cell()), "column 16,384 and row 1,048,576"),
    "repeated cell": (lambda: table(repeated_cell()), "column 9,000 and row 9,000"),
    "image": (lambda: image(file("i.png", size=256 * limits.MB + 1)), "over 256 MB"),
    "pixels": (lambda: image(png(9000)), "80 million pixels"),
    "DICOM pixels": (lambda: image(dicom(PLAIN, sides(60_000))), "80 million pixels"),
    "DICOM tag": (lambda: image(dicom(PLAIN, sides(8) + LONG_TAG)), "damaged"),
    "deflated DICOM": (lambda: image(dicom(DEFLATED, swelling())), "unpacks to over 256 MB"),
}

if __name__ == "__main__":
    import python_calamine  # noqa: F401, whose code would count against the cap

    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + ROOM,) * 2)
    spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (spent + 30,) * 2)  # a guard against hanging
    found = {}
    for name, (attempt, _) in CASES.items():
        try:
            attempt()
        except covey.CoveyError as error:
            found[name] = str(error)
    json.dump(found, sys.stdout)
