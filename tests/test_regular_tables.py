"""The short cuts for tables that programs wrote give what the careful ways give."""

import random

import numpy as np
import pytest

from covey.data.tables import delimited, times
from covey.errors import CoveyError
from covey.experiment.data_settings import Data

ODD = ["", " ", " 1", "1 ", ";", "\xa0", "a", "A", "\ufeffa", "Total", '"x"', "\n", "\r", ",", "é"]


def outcome(text):
    try:
        table = delimited.read_text(text, "t.csv", Data(), ["a"])
    except CoveyError as error:
        return str(error)
    return table.header, table.cells.to_dict("split"), list(table.unfilled), table.delimiter


def test_a_table_split_at_once_is_the_one_read_row_by_row(monkeypatch):
    draw, texts = random.Random(0), []
    for _ in range(400):
        width, delimiter = draw.randint(1, 3), draw.choice(",;\t ")
        rows = [[str(draw.randint(-9, 9)) for _ in range(width)] for _ in range(4)]
        for _ in range(draw.randint(0, 2)):
            draw.choice(rows)[draw.randrange(width)] = draw.choice(ODD)
        rows[draw.randrange(4)] = draw.choice([*rows * 2, list("abc"[:width]), [""] * width])
        end = draw.choice(["\n", "\r\n"])
        lines = map(delimiter.join, ["abc"[:width], *rows])
        texts.append(end.join(lines) + end * draw.randint(0, 2))
    slow, read_lines = [], delimited.read_lines
    monkeypatch.setattr(delimited, "read_lines", lambda *it: slow.append(it) or read_lines(*it))
    found = list(map(outcome, texts))
    assert 50 < len(slow) < 350
    monkeypatch.setattr(delimited, "_regular", lambda *_: None)
    assert found == list(map(outcome, texts))


@pytest.mark.parametrize(
    "clock", ["17:00", "07:05:30.5", "23:59:00Z", "10:00+01:00", "10:00:00-0330", "25:00", "09:00x"]
)
def test_a_time_of_day_that_is_read_once_is_read_the_same(clock):
    texts = [f"2024-01-{day}{mark}{clock}" for day in (30, 31) for mark in "T "]
    np.testing.assert_equal(list(times._separate_each(texts)), list(map(times._separate, texts)))
