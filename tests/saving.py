"""Write a table as people, spreadsheets and Windows save it."""

import csv
import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

STRAYS = (".DS_Store", "Thumbs.db", "._{}", "~${}", "__MACOSX/{}")


@dataclass(frozen=True)
class Saving:
    """One way to save. With no arguments, it is a program's plain CSV."""

    delimiter: str = ","
    number: str = "{:.10g}"
    marks: str = ".,"  # for decimals, and for thousands
    dates: str = "%Y-%m-%d %H:%M:%S"
    quoting: int = csv.QUOTE_MINIMAL
    newline: str = "\n"
    encoding: str = "utf-8"
    above: tuple = ()
    between: tuple = ()
    below: tuple = ()
    padding: str = ""
    capitals: bool = False
    folder: str = "data"
    strays: bool = False
    repeated: bool = False  # the header, as in exports that were joined

    def __call__(self, name, frame, header=True):
        """Write the frame to a file in the folder, and return its path."""
        name = Path(name)
        if self.capitals:
            name = Path(str(name.parent).upper(), name.stem + name.suffix.upper())
            frame = frame.rename(columns=lambda it: str(it).upper())
        rows = [[*map(self._cell, row)] for row in frame.astype(object).to_numpy()]
        names = [[f"{self.padding}{it}{self.padding}" for it in frame]] * header
        for at in map(frame.columns.get_loc, frame.select_dtypes("category")):
            for row in rows[1::5] * self.capitals:
                row[at] = row[at].upper()
        filler = [[""] * frame.shape[1] if it is None else it for it in self.between]
        rows[2:2] = [*filler, *(names * self.repeated)]
        text = io.StringIO()
        writer = csv.writer(
            text, delimiter=self.delimiter, quoting=self.quoting, lineterminator=self.newline
        )
        writer.writerows([*self.above, *names, *rows, *self.below])
        return self.write(name, text.getvalue().encode(self.encoding))

    def write(self, name, content):
        path = Path(self.folder, unicodedata.normalize("NFD" if self.strays else "NFC", str(name)))
        for stray in STRAYS * self.strays:
            (junk := path.parent / stray.format(path.name)).parent.mkdir(
                parents=True, exist_ok=True
            )
            junk.write_bytes(b"\0\5\26\7\xff")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def _cell(self, value):
        if isinstance(value, pd.Timestamp):
            value = value.strftime(self.dates)
        elif isinstance(value, float):
            value = self.number.format(value).translate(str.maketrans(".,", self.marks))
        return f"{self.padding}{value}{self.padding}"


WAYS = {
    "plain": Saving(),
    "semicolons": Saving(";"),
    "decimal commas": Saving(";", marks=",."),
    "quoted decimal commas": Saving(marks=",."),
    "tabs": Saving("\t"),
    "tabs and decimal commas": Saving("\t", marks=",."),
    "thousands": Saving(number="{:,.4f}"),
    "thousands points": Saving(";", "{:,.4f}", ",."),
    "all in quotes": Saving(quoting=csv.QUOTE_ALL),
    "bom and crlf": Saving(newline="\r\n", encoding="utf-8-sig"),
    "old mac": Saving(newline="\r"),
    "title": Saving(above=(["sep=,"], ["Export of 5 May"], [])),
    "title with delimiters": Saving(above=(["Export", "", ""], ["", "", ""])),
    "empty rows": Saving(above=([],), between=([], None), below=([], ["", ""])),
    "repeated header": Saving(repeated=True),
    "padded": Saving(padding="  "),
    "capitals": Saving(capitals=True),
    "strays": Saving(folder=unicodedata.normalize("NFD", "Mes données [2] (1)"), strays=True),
}
DATES = [
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%d.%m.%Y %H.%M.%S",
    "%Y/%m/%d %H:%M:%S",
    "%Y%m%dT%H%M%S",
    "%d-%b-%y %H:%M:%S",
    "%A, %B %d, %Y %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000Z",
]
