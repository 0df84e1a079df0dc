"""Follow one stream: bytes to readings, readings to windows, and windows to events."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey.data.spellings import spelled_as
from covey.errors import CoveyError, UnreadableError, suggestion
from covey.inference.live.decoding import decoder_for
from covey.inference.live.events import END, NO_SIGNAL, SIGNAL, WINDOW, Event
from covey.inference.live.pace import Pace
from covey.inference.live.sources import Break
from covey.inference.live.timeline import Part, Readings, Timeline
from covey.inference.live.votes import Detection, Votes
from covey.inference.live.windows import Windower
from covey.inference.predictor import Predictor
from covey.text import undecodable

SILENCE = 5.0  # seconds


@dataclass(frozen=True)
class Rules:
    """What makes an event. Each is an option of `covey watch`, and `None` takes its default."""

    classes: Sequence[str] | None = None
    votes: int | None = None
    silence: float | None = None
    windows: bool = False
    any_antennas: bool = False

    def __post_init__(self) -> None:
        if self.votes is not None and not 1 <= self.votes <= 10_000:
            raise CoveyError("--votes must be from 1 to 10,000.")
        if self.silence is not None and not 0 < self.silence < np.inf:
            raise CoveyError("--silence must be a number of seconds above 0.")


def watched(predictor: Predictor, names: Sequence[str] | None) -> list[int]:
    """The classes that raise events: those named, or the one that the run detects, or all."""
    classes = [str(label) for label in predictor.problem.classes or ()]
    if not (predictor.experiment.signal and classes):
        raise CoveyError("This model takes rows, and not a sensor's stream. Use covey predict.")
    names = [spelled_as(name, classes) for name in names or ()]
    for name in names:
        if name not in classes:
            raise CoveyError(f"--event: there is no class {name!r}. {suggestion(name, classes)}")
    if names:
        return [classes.index(name) for name in dict.fromkeys(names)]
    detects = predictor.fitted.threshold or predictor.experiment.evaluation.positive
    return [predictor.problem.positive] if detects else list(range(len(classes)))


class Watcher:
    """The state of one watch. Its memory does not grow with the stream."""

    def __init__(
        self, predictor: Predictor, rules: Rules, clock: Callable[[], float] = time.monotonic
    ) -> None:
        predictor.check_threshold()
        fitted, positive = predictor.fitted, predictor.problem.positive
        level = fitted.threshold or 0.5
        levels = {
            label: level if label == positive else 1 - level
            for label in watched(predictor, rules.classes)
        }
        signal = predictor.experiment.signal
        assert signal
        if rules.any_antennas and not signal.only_motion:
            raise CoveyError(
                "--any-antennas has no effect unless the features are of motion alone."
            )
        self._predictor, self._rules, self._signal, self._clock = predictor, rules, signal, clock
        self._votes = Votes(levels, rules.votes or fitted.votes, signal.window)
        self._silence = rules.silence or max(SILENCE, 2 * signal.max_gap)
        self._patience = self._silence + 2 * max(signal.window, signal.step or 0)
        self._decoder, self._timeline = decoder_for(predictor.experiment), Timeline(signal.max_gap)
        self._pace = Pace(signal)
        self._windower: Windower | None = None
        self._state: str | None = None
        self._seconds = self._window_end = 0.0
        self._bytes_at = self._heard_at = self._window_at = clock()

    def follow(self, parts: Iterable[bytes | Break], name: str) -> Iterator[Event]:
        """Every event, as soon as it is known."""
        try:
            for part in parts:
                if isinstance(part, Break):
                    yield from self._take(self._decoder.feed(b"", pause=self._windower is None))
                    self._decoder.restart(part.head)
                else:
                    yield from self._take(self._decoder.feed(part))
                    yield from self._listen(bool(part))
            yield from self._take(self._decoder.finish())
            for readings in self._timeline.release():
                yield from self._add(readings)
            if self._windower is None and self._decoder.trouble:
                raise UnreadableError(self._decoder.trouble)
        except UnicodeError:  # UTF-16 without its first mark fails, even where errors are replaced
            raise undecodable(name, self._predictor.experiment.data.encoding) from None
        except UnreadableError as error:
            model = f"this {self._predictor.experiment.data.format} model"
            raise CoveyError(f"{name} cannot be watched with {model}: {error}.") from None
        yield from map(self._detected, self._votes.close())
        if self._state is None:
            yield from self._lost("it ended before one whole window")
        yield Event(END, self._seconds)

    def _listen(self, arrived: bool) -> Iterator[Event]:
        """By this machine's clock, since a silent sensor's stands still."""
        now, trouble = self._clock(), self._decoder.trouble
        if arrived:
            self._bytes_at, self._heard_at = now, self._heard_at if trouble else now
        if now - self._heard_at > self._silence:
            yield from self._take(self._decoder.feed(b"", pause=True))
            sending = now - self._bytes_at < self._silence / 2
            yield from self._lost((sending and trouble) or f"silent for {self._silence:g} s")
            self._heard_at = now
        elif now - self._window_at > self._patience:
            yield from self._lost("its readings are too patchy for a window")

    def _take(self, parts: Iterable[Part]) -> Iterator[Event]:
        for times, values in parts:
            reason = self._predictor.fitted.mismatch(values.shape[1:])
            if reason and not self._rules.any_antennas:
                if self._windower is None:
                    advice = "; to try it anyway, add --any-antennas" * self._signal.only_motion
                    raise UnreadableError(reason + advice)
                self._decoder.trouble = reason
                continue
            for readings in self._timeline.add(times, values):
                yield from self._add(readings)

    def _add(self, readings: Readings) -> Iterator[Event]:
        first = float(readings.times[0])
        if self._windower and readings.fresh:
            yield from map(self._detected, self._votes.close())
            if (gap := first - self._seconds) > self._silence:
                yield from self._lost(f"silent for {gap:.1f} s")
            elif first - self._window_end > self._patience:
                yield from self._lost("its readings are too patchy for a window")
            if self._state == NO_SIGNAL:
                self._votes.forget()
        if readings.fresh or not self._windower:
            self._windower = Windower(self._signal, first)
        self._seconds = float(readings.times[-1])
        self._pace.add(readings)
        if found := self._windower.add(readings.times, readings.values):
            yield from self._judge(*found)
            self._window_at = self._clock()  # after the events, whose reader may be slow

    def _judge(self, x: np.ndarray, ends: np.ndarray) -> Iterator[Event]:
        predictor = self._predictor
        if list(x.shape[1:]) != (layout := predictor.problem.inputs["x"]).shape:
            raise UnreadableError(f"its windows are {x.shape[1:]}, and the model takes {layout}")
        outputs = chances = predictor.outputs(x)
        if floors := predictor.problem.floors:
            chances = outputs * floors.reached(x)
        for end, own, verdict in zip(
            ends.tolist(), chances, predictor.verdicts(outputs), strict=True
        ):
            start, self._window_end = round(end - self._signal.window, 6), end
            if self._state != SIGNAL:
                self._state = SIGNAL
                yield Event(SIGNAL, end)
            if self._rules.windows:
                yield Event(WINDOW, end, start, *verdict)
            yield from map(self._detected, self._votes.add(end, own))

    def _detected(self, found: Detection) -> Event:
        label = str((self._predictor.problem.classes or [])[found.label])
        return Event(label, found.end, round(found.start, 6), confidence=found.confidence)

    def _lost(self, reason: str) -> Iterator[Event]:
        """A fall may be what silenced the sensor, so the windows so far are judged first."""
        yield from map(self._detected, self._votes.conclude())
        if self._state != NO_SIGNAL:
            self._state = NO_SIGNAL
            yield Event(NO_SIGNAL, self._seconds, reason=reason)
