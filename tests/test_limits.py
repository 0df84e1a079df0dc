"""Past a limit comes a refusal, before memory goes to the input."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import oversized
import pytest

from covey import limits
from covey.data.archives import _ods_reach, check_workbook

PACKAGE = Path(limits.__file__).parent
NAMES = [name for name in vars(limits) if name.isupper() and len(name) > 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_each_is_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, oversized.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)
    wanted = {name: words for name, (_, words) in oversized.CASES.items()}
    assert {k: said.get(k) for k, words in wanted.items() if words not in said.get(k, "")} == {}


def test_a_far_cell_that_only_has_a_style_is_no_fault():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "x", 1
    book.active["XFD1048576"].number_format = "0.00"
    book.save("styled.xlsx")
    with zipfile.ZipFile("styled.xlsx") as archive:
        check_workbook(archive, "styled.xlsx")
    assert len(oversized.table(Path("styled.xlsx"))[0]) == 1


def test_each_is_applied_and_the_manual_gives_its_value():
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8")
    for name in NAMES:
        value = getattr(limits, name)
        shown = limits.size(value) if name.endswith("BYTES") else f"{value:,}"
        assert f"limits.{name}" in source
        assert re.search(rf"\| {shown} \| `{name}` \|", page), name


def test_nor_are_the_empty_rows_that_end_an_ods_sheet():
    filled = '<table:table-cell office:value-type="float" office:value="1"/>'
    empty = '<table:table-cell table:number-columns-repeated="16384"/>'
    rows = f"<table:table-row>{filled * 2}{empty}</table:table-row>" * 3
    rows += f'<table:table-row table:number-rows-repeated="1048573">{empty}</table:table-row>'
    assert _ods_reach(io.BytesIO(f"<table:table>{rows}</table:table>".encode())) == (2, 3)
