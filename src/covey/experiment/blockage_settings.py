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
    frame: _Column | None = None
    status: _Column = "blocked"
    beam: _Column | None = None
    beams: Count | None = None
    power: _Column | None = None
    power_unit: Literal["dB", "linear"] | None = None
    sequence: _Column | None = None
    time: _Column | None = None

    window: Annotated[Count, Field(le=256)] = 8
    horizon: Count | None = None
    inputs: Literal["boxes", "pixels"] = "boxes"
    max_boxes: Annotated[Count, Field(le=64), _BOXES] = 6
    min_area: Annotated[Share, _BOXES] = 0.0
    box_values: Annotated[Literal[4, 5, 6] | None, _BOXES] = None
    frame_size: Annotated[tuple[Count, Count] | None, _BOXES] = None
    pixels: Annotated[int, Field(ge=8, le=512), Only("inputs", "pixels")] = 64
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0

    # Khan's figures, from section 4.6.3.
    fps: Positive = 26.0
    frame_kb: Positive = 77.0
    link_mbps: Positive = 10_000.0
    inference_ms: NonNegative = 12.5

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
    onnx: Path | None = None
    layout: Literal["yolov5", "yolov8", "end-to-end"] | None = None
    objects: Texts = Field(
        default=["person", "bicycle", "car", "motorcycle", "bus", "train", "truck"], min_length=1
    )
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.5

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.hub and self.onnx:
            raise BadKey("onnx", "and hub both choose the detector. Keep one.")
        if self.layout and not self.onnx:
            raise BadKey("layout", "has no effect without detector.onnx.")
        return self
