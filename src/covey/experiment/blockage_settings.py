"""The settings for predicting blocked links."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, NonNegative, Positive, Share, Texts

_Column = Annotated[str, Field(min_length=1)]
_BOXES = Only("inputs", "boxes")


class Blockage(Section):
    """How boxes or frames, and beams, become samples; and what a handover has time for."""

    boxes: _Column | None = None
    """The column of lists of boxes, or with `*` one for each frame. By default `boxes`."""
    frame: _Column | None = None
    """The column of image paths. By default `frame`."""
    status: _Column = "blocked"
    """The column that says 1, `blocked`, `NLOS`, true or yes; or 0, `clear`, `LOS`, false or no."""
    beam: _Column | None = None
    """The column of beam indices. Whole windows have one for each frame."""
    beams: Count | None = None
    """The size of the codebook. Needed with `beam`."""
    power: _Column | None = None
    """The column of received power, or with `*` one for each beam. Whole windows have one for each
    frame."""
    power_unit: Literal["dB", "linear"] | None = None
    """Needed with `power`."""
    sequence: _Column | None = None
    """The column that tells a table's recordings apart."""
    time: _Column | None = None
    """A column of times or frame numbers, as numbers. Without it, rows are in time order."""

    window: Annotated[Count, Field(le=256)] = 8
    """The frames that the model sees. Of a whole window, the last ones."""
    horizon: Count | None = None
    """Frames ahead, by default 5. Whole windows come with their own."""
    inputs: Literal["boxes", "pixels"] = "boxes"
    """`pixels` trains on the frames themselves, without a detector."""
    max_boxes: Annotated[Count, Field(le=64), _BOXES] = 6
    """The largest so many of each frame are kept."""
    min_area: Annotated[Share, _BOXES] = 0.0
    """A box must cover more than this share of the frame."""
    box_values: Annotated[Literal[4, 5, 6] | None, _BOXES] = None
    """Over 4 if a class, score or flag follows the corners. Needed only where a table reads both
    ways."""
    frame_size: Annotated[tuple[Count, Count] | None, _BOXES] = None
    """`[width, height]`, if the corners are in pixels and not shares of the frame."""
    pixels: Annotated[int, Field(ge=8, le=512), Only("inputs", "pixels")] = 64
    """The side that frames are shrunk to."""
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each client's training samples to use, for studying how much data is needed."""

    # Khan's figures, from section 4.6.3.
    fps: Positive = 26.0
    """Frames a second. This and the next three only feed the report, and their defaults are Khan's.
    Set them to your camera's."""
    frame_kb: Positive = 77.0
    """The size of a frame as it would be sent. Khan's 5,000 samples take 386,100 kB."""
    link_mbps: Positive = 10_000.0
    """The link to a server."""
    inference_ms: NonNegative = 12.5
    """Detection and prediction for one frame. `covey inspect` says what the detector took."""

    @property
    def ready_windows(self) -> bool:
        """Whether a row is a whole window with its label, as against one frame."""
        return "*" in (self.boxes or "")

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if bool(self.beam) != bool(self.beams):
            raise BadKey("beam", "(a column) and blockage.beams (the codebook's size) go together.")
        if bool(self.power) != bool(self.power_unit):
            raise BadKey("power", "and blockage.power_unit ('dB' or 'linear') go together.")
        if self.ready_windows and self.horizon:
            raise BadKey(
                "horizon",
                "has no effect on rows that already have their label. Choose the files instead, "
                "as with data.only.horizon.",
            )
        if self.ready_windows and self.time:
            raise BadKey("time", "has no effect on rows that are whole windows.")
        return self


class Detector(Section):
    """What turns frames into boxes: SSDLite-MobileNetV3, unless `hub` or `onnx` names another."""

    hub: _Column | None = None
    """A Hugging Face detector's name, or the absolute path of its folder. Its own code is never
    run."""
    onnx: Path | None = None
    """A YOLO file."""
    layout: Literal["yolov5", "yolov8", "end-to-end"] | None = None
    """The output of `onnx`: `yolov5` is `[1, anchors, 5 + classes]`, `yolov8` is
    `[1, 4 + classes, anchors]`, and `end-to-end` is `[1, objects, 6]`. By default from its
    shape."""
    objects: Texts = Field(
        default=["person", "bicycle", "car", "motorcycle", "bus", "train", "truck"], min_length=1
    )
    """The classes to keep, by name or number. `"*"` keeps all."""
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The least score."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.hub and self.onnx:
            raise BadKey("onnx", "and hub both choose the detector. Keep one.")
        if self.layout and not self.onnx:
            raise BadKey("layout", "has no effect without detector.onnx.")
        return self
