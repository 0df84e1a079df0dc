"""Parse some lines of a sensor's table, by the reader of whole tables."""

import numpy as np

from covey.data import wearables
from covey.data.readers import amplitudes
from covey.data.tables import headings
from covey.data.tables.delimited import read_lines
from covey.data.wearables import mhealth, sensors
from covey.data.wearables.rows import columns_of, rows_of
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.experiment.sensor_settings import Sensor
from covey.text import plain_name

TIME = "time"
"""The column of seconds, in a stream that joins sensors which had a file each in training."""

_EXAMPLES = 16
_TO_TELL = 10  # lines, to tell a title from the table where no column has a known name


class Columns:
    """Which columns hold the readings and their times.

    Attributes:
        rate: The readings a second, if they have no times.
    """

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.signal
        data = experiment.data
        self._joined = data.wearable and data.format != "mhealth" and not _in_one_file(data)
        self._sensor = _sensor(data, experiment.signal.rate)
        headed = self._joined or (data.header and data.format != "mhealth")
        self._data = data.model_copy(update={"fields": None, "header": headed})
        self._heading = headings.Heading([], 0)
        self._examples: list[str] = []
        self.rate = self._sensor.rate

    def learn(self, top: list[str], pause: bool) -> int | None:
        """How many of a stream's first lines lie above its rows, once that can be told.

        In a `pause` no more lines are waited for, and a fault in these is raised.
        """
        data, sensor = self._data, self._sensor
        named = [*(data.ignore or ()), *columns_of(sensor)]
        if not (pause or (named and data.header) or len(top) >= _TO_TELL):
            return None
        try:
            find = headings.of_lines if pause else headings.of_stream
            if not (heading := find(top, "it", data, named)):
                return None
            for name in named:
                heading.place(name, "it")
        except CoveyError:
            if not self._joined:
                raise
            raise CoveyError(
                "training read a file for each sensor, but a stream must be one CSV whose header "
                f"names {', '.join(named)}"
            ) from None
        if self._joined:
            timed = TIME in heading.places
            clock = {"time": TIME if timed else None, "rate": None if timed else self.rate}
            self._sensor = sensor.model_copy(update=clock)
        elif not sensor.channels:
            for name in (channels := amplitudes.channels(heading.names, data)):
                heading.place(name, "it")
            self._sensor = sensor.model_copy(update={"channels": channels})
        self._heading, self._examples = heading, []
        return heading.above

    def is_reordered(self, line: str) -> bool:
        """Whether a line has the header's names in another order, so later rows would be misread.

        A repeated header that is cut, garbled or stuck to half a row is just a bad line.
        """
        cells = headings.renamed(headings.cells(line, self._heading.delimiter), self._data)
        old, new = ([*map(plain_name, it)] for it in (self._heading.names, cells))
        return self._data.header and new != old and sorted(new) == sorted(old)

    @property
    def channels(self) -> list[str]:
        """The columns of readings."""
        return self._sensor.channels or []

    @property
    def timed(self) -> bool:
        """Whether the rows have times."""
        return bool(self._sensor.time)

    def parse(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each line's time and readings. Some earlier rows go along, to settle the decimal mark."""
        table = read_lines([*self._examples, *lines], self._heading, "input", self._data)
        rows, first = rows_of(table, self._sensor, labelled=False), len(self._examples)
        if len(rows.times) != first + len(lines):
            raise CoveyError("it has a line that is no row of its table.")
        self._examples += lines[: _EXAMPLES - first]
        return rows.times[first:], rows.values[first:]


def _in_one_file(data: Data) -> bool:
    return data.format == "sensors" and len(data.sensors or ()) < 2


def _sensor(data: Data, rate: float) -> Sensor:
    if data.format == "amplitudes":
        return Sensor(name="all", time=data.time, time_unit=data.time_unit, rate=data.rate)
    if _in_one_file(data):
        return sensors.completed(data)[0]
    layout = wearables.layout(data)
    if data.format != "mhealth":
        return Sensor(name="all", channels=layout.channels(data), rate=rate)
    every = layout.channels(data.model_copy(update={"channels": None}))
    numbers = [str(every.index(name) + 1) for name in layout.channels(data)]
    return Sensor(name="all", channels=numbers, rate=mhealth.RATE)
