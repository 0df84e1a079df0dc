"""Parse some lines of a sensor's table, by the reader of whole tables."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from covey.data import wearables
from covey.data.tables.files import read_tables
from covey.data.wearables.rows import read_rows
from covey.errors import CoveyError
from covey.experiment.data_settings import Data
from covey.experiment.schema import Experiment
from covey.experiment.sensor_settings import Sensor
from covey.experiment.table_settings import plain_name

TIME = "time"
"""The column of seconds, in a stream that joins sensors which had a file each in training."""

_MHEALTH_RATE = 50
_EXAMPLES = 16
_NAME = re.compile(r"\b[^\W\d]\w*")


class Columns:
    """Which columns hold the readings and their times.

    Attributes:
        headed: Whether the stream must begin with the columns' names.
        rate: The readings a second, if they have no times.
    """

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.signal
        data = experiment.data
        self._joined = data.wearable and data.format != "mhealth" and not _in_one_file(data)
        self._sensor = _sensor(data, experiment.signal.rate)
        self.headed = self._joined or (data.header and data.format != "mhealth")
        plain = {"encoding": None, "fields": None, "sheet": None, "header": self.headed}
        self._data, self._scratch = data.model_copy(update=plain), TemporaryDirectory()
        self._file = Path(self._scratch.name) / "input"
        self._header: list[str] = []
        self._examples: list[str] = []
        self.rate = self._sensor.rate

    def learn(self, header: str, row: str) -> None:
        """Take this line as the header, or raise the reason why it is not one."""
        self._header, self._examples = [header] * self.headed, []
        self._file.write_text("\n".join([*self._header, row]), "utf-8")
        data, sensor = self._data, self._sensor
        named = [*(sensor.channels or data.ignore or ()), *filter(None, [sensor.time])]
        try:
            (table,) = read_tables(self._file, "it", data, named if self.headed else [])
            for name in named:
                table.column(name)
        except CoveyError:
            if not self._joined:
                raise
            raise CoveyError(
                "training read a file for each sensor, but a stream must be one CSV whose header "
                f"names {', '.join(named)}"
            ) from None
        if self._joined:
            timed = table.has(TIME)
            clock = {"time": TIME if timed else None, "rate": None if timed else self.rate}
            self._sensor = sensor.model_copy(update=clock)
        elif not sensor.channels:  # amplitudes: every other column
            left_out = {"", *map(plain_name, named)}
            channels = [name for name in table.header if plain_name(name) not in left_out]
            self._sensor = sensor.model_copy(update={"channels": channels})

    def is_reordered(self, line: str) -> bool:
        """Whether a line has the header's names in another order, so later rows would be misread.

        A repeated header that is cut, garbled or stuck to half a row is just a bad line.
        """
        old, new = _NAME.findall("".join(self._header)), _NAME.findall(line)
        return new != old and sorted(new) == sorted(old)

    @property
    def timed(self) -> bool:
        """Whether the rows have times."""
        return bool(self._sensor.time)

    def parse(self, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each line's time and readings. Some earlier rows go along, to settle the decimal mark."""
        self._file.write_text("\n".join([*self._header, *self._examples, *lines]), "utf-8")
        rows, first = read_rows(self._file, self._sensor, self._data, False), len(self._examples)
        if len(rows.times) != first + len(lines):
            raise CoveyError("it has a line that is no row of its table.")
        self._examples += lines[: _EXAMPLES - first]
        return rows.times[first:], rows.values[first:]


def _in_one_file(data: Data) -> bool:
    return data.format == "sensors" and len(data.sensors or ()) < 2


def _sensor(data: Data, rate: float) -> Sensor:
    if data.format == "amplitudes" or _in_one_file(data):
        own = (data.sensors or [Sensor(name="all")])[0]
        clock = own if own.time or own.rate else data
        unit, channels = own.time_unit or data.time_unit, own.channels or data.channels
        return Sensor(
            name="all", channels=channels, time=clock.time, time_unit=unit, rate=clock.rate
        )
    layout = wearables.layout(data)
    if data.format != "mhealth":
        return Sensor(name="all", channels=layout.channels(data), rate=rate)
    every = layout.channels(data.model_copy(update={"channels": None}))
    numbers = [str(every.index(name) + 1) for name in layout.channels(data)]
    return Sensor(name="all", channels=numbers, rate=_MHEALTH_RATE)
