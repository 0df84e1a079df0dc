"""The settings that turn a recording into windows."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from covey.errors import suggestion
from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, NonNegative, Positive, Texts

FEATURES = ("motion", "burst", "amplitude", "statistics", "differences", "fft")
OF_ANY_CHANNELS = {"motion": 153, "burst": 70}
"""The features whose number does not depend on the antennas."""
FOR_WEARABLES = {"rate": 50.0, "max_gap": 0.25, "window": 2.56, "features": "amplitude"}
"""The defaults that differ when the sensors are worn."""
GRAVITY_CUTOFF = 0.3  # Hz
MOST_LDA_INPUTS = 2048  # each client sends a square matrix of this side: 34 MB


class Signal(Section):
    """How a recording becomes windows. Times are in seconds."""

    rate: Annotated[float, Field(gt=0, le=100_000)] = 20.0
    """Readings are interpolated linearly onto a clock of so many Hz. For wearables the default is
    50."""
    max_gap: Annotated[float, Field(gt=0, le=86_400)] = 1.0
    """A longer silence cuts the recording, and nothing is interpolated across it. For wearables the
    default is 0.25."""
    bands: Count | None = None
    """Average each antenna pair's subcarriers into so many bands."""
    rolling_mean: NonNegative = 0.0
    """The length of a trailing mean."""
    window: Positive = 2.0
    """It should hold the whole action. A shorter recording is skipped. For wearables the default is
    2.56."""
    step: Positive | None = None
    """From one window to the next. By default `window`, or half of it for wearables."""
    emd_modes: Annotated[int, Field(ge=0, le=32)] = 0
    """Drop so many of each channel's fastest empirical modes. The trend always stays."""
    wavelet: str | None = None
    """Soft-threshold the details in this PyWavelets basis, such as `db4`."""
    wavelet_levels: Count | None = None
    """By default as many as fit."""
    gravity: bool = False
    """Take gravity out of each accelerometer's channels, and add it as three more."""
    orientation: bool = False
    """For each device, add each axis's angle above the level, in radians; and for each of its
    sensors, the part along gravity and the size of the rest."""
    gravity_cutoff: Positive | None = None
    """What is slower than so many Hz counts as gravity. By default 0.3."""
    triads: list[Annotated[list[Count], Field(min_length=1)]] | None = None
    """For each device, the number of its accelerometer's x channel, then those of its other
    three-axis sensors, such as `[[1, 4]]`. By default from the channels' names."""
    features: Texts = Field(default=["motion"])
    """`motion`, `burst`, `amplitude`, `statistics`, `differences` or `fft`; or a list, to fuse into
    one vector. For wearables the default is `amplitude`."""
    lda: str | None = None
    """One of `features`, to be replaced by its linear discriminants."""
    lda_shrinkage: Annotated[float, Field(ge=0, le=1), Only("lda", *FEATURES)] = 0.1
    """How far the covariance within classes is moved towards a multiple of the identity."""

    @property
    def length(self) -> int:
        """The readings in a window."""
        return round(self.window * self.rate)

    @property
    def denoises(self) -> bool:
        """Whether each window is denoised."""
        return bool(self.emd_modes or self.wavelet)

    @property
    def devices(self) -> list[list[int]]:
        """The triads of each device whose gravity is needed."""
        return (self.triads or [[1]]) if self.gravity or self.orientation else []

    @property
    def added_channels(self) -> int:
        """How many channels gravity and orientation add."""
        return sum(3 * self.gravity + (3 + 2 * len(it)) * self.orientation for it in self.devices)

    @property
    def keeps_time(self) -> bool:
        """Whether a window stays `[channels, time]`, and does not become a vector."""
        return self.features == ["amplitude"] and not self.lda

    @property
    def only_motion(self) -> bool:
        """Whether every feature is a description of motion, which suits any antennas."""
        return set(self.features) <= OF_ANY_CHANNELS.keys()

    @property
    def fused(self) -> list[str]:
        """The features in a window's order. Discriminants later take the place of the first."""
        return sorted(self.features, key=lambda name: name != self.lda)

    def width(self, feature: str, channels: int) -> int:
        """How many values one of the features gives for a window."""
        each = {"amplitude": self.length, "statistics": 5, "differences": self.length - 1}
        each["fft"] = self.length // 2 + 1
        return OF_ANY_CHANNELS.get(feature) or each[feature] * channels

    def channels_in(self, total: int) -> int:
        """How many channels a window had, whose features are a vector of `total` values."""
        fixed, with_one = (sum(self.width(it, n) for it in self.features) for n in (0, 1))
        return (total - fixed) // max(1, with_one - fixed)

    def lda_inputs(self, total: int) -> int:
        """How many values at the start of a vector of `total` go into discriminant analysis."""
        assert self.lda
        return self.width(self.lda, self.channels_in(total))

    @model_validator(mode="after")
    def _on_the_clock(self) -> Self:
        for key, least in (("window", 1), ("step", 1), ("rolling_mean", 2)):
            if (seconds := getattr(self, key)) and round(seconds * self.rate) < least:
                raise BadKey(key, f"must be at least {least / self.rate:g} s at this rate.")
        return self

    @model_validator(mode="after")
    def _known_features(self) -> Self:
        for name in self.features:
            if name not in FEATURES:
                raise BadKey("features", f"has no {name!r}. {suggestion(name, FEATURES)}")
        if not self.features or len(set(self.features)) < len(self.features):
            raise BadKey("features", "must name at least one feature, and each only once.")
        if self.lda is not None and self.lda not in self.features:
            advice = suggestion(self.lda, self.features)
            raise BadKey("lda", f"must name one of signal.features. {advice}")
        if "differences" in self.features and self.length < 2:
            raise BadKey("window", "must hold two readings to have differences.")
        if self.emd_modes and self.length < 5:
            raise BadKey("emd_modes", "has no effect on a window of under five readings.")
        return self

    @model_validator(mode="after")
    def _gravity_fits(self) -> Self:
        for key in ("gravity_cutoff", "triads"):
            if getattr(self, key) is not None and not self.devices:
                raise BadKey(key, "has no effect without gravity or orientation.")
        if self.devices and (self.gravity_cutoff or GRAVITY_CUTOFF) >= self.rate / 2:
            raise BadKey("gravity_cutoff", "must be below half of signal.rate.")
        if self.devices and (self.bands or OF_ANY_CHANNELS.keys() & self.features):
            key = "gravity" if self.gravity else "orientation"
            raise BadKey(key, "is for wearables, and bands, 'motion' and 'burst' for Wi-Fi.")
        axes = [first + n for device in self.devices for first in device for n in range(3)]
        if len(set(axes)) < len(axes) or self.triads == []:
            raise BadKey("triads", "must name x channels that are three or more apart.")
        return self

    @model_validator(mode="after")
    def _wavelet_fits(self) -> Self:
        if self.wavelet is None:
            if self.wavelet_levels:
                raise BadKey("wavelet_levels", "has no effect without wavelet.")
            return self
        import pywt

        if self.wavelet not in (known := pywt.wavelist(kind="discrete")):
            raise BadKey("wavelet", f"is unknown. {suggestion(self.wavelet, known)}")
        if (most := pywt.dwt_max_level(self.length, self.wavelet)) < (self.wavelet_levels or 1):
            raise BadKey(
                "wavelet_levels" if most else "wavelet",
                f"needs a longer window: {self.length} readings hold {most} of its levels.",
            )
        return self
