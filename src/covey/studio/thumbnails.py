"""A sample as a small picture. Its shape decides how it is drawn."""

import io
from base64 import b64encode

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from PIL import Image

from covey.runs.report.charts import COLOURS

_MOST_LINES, _MOST_POINTS, _SIDE = 24, 400, 256


def thumbnail(x: np.ndarray) -> Markup:
    """An image for `[1 or 3, height, width]`, lines for a few channels, or else a heat map."""
    values = np.nan_to_num(np.asarray(x, float), posinf=0, neginf=0)
    if values.ndim == 4:  # a film shows its last frame
        values = values[-1]
    if values.ndim == 3 and len(values) in (1, 3):
        # Images hold 0 to 255, and stretching them would hide one that is too dark.
        bytes_ = values.min() >= 0 and 1 < values.max() <= 255
        pixels = (values if bytes_ else 255 * _stretched(values)).astype(np.uint8)
        return _picture(np.broadcast_to(pixels, (3, *values.shape[1:])).transpose(1, 2, 0), "image")
    rows = np.atleast_2d(values.squeeze())
    flat, rows = rows.ndim == 2, rows.reshape(len(rows), -1)
    rows = rows.T if len(rows) > rows.shape[1] else rows
    if len(rows) > _MOST_LINES or not flat:
        return _picture(colormaps["viridis"](_stretched(rows), bytes=True), "map")
    rows = _stretched(rows[:, :: -(-rows.shape[1] // _MOST_POINTS)])
    lines = (
        Markup('<polyline stroke="{}" points="{}"/>').format(
            COLOURS[number % len(COLOURS)],
            " ".join(f"{step},{95 - 90 * value:.1f}" for step, value in enumerate(row)),
        )
        for number, row in enumerate(rows)
    )
    frame = Markup('<svg class="trace" viewBox="0 0 {} 100" preserveAspectRatio="none">{}</svg>')
    return frame.format(max(1, rows.shape[1] - 1), Markup().join(lines))


def _stretched(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def _picture(pixels: np.ndarray, kind: str) -> Markup:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "PNG")
    tag = Markup('<img class="{}" alt="A sample" src="data:image/png;base64,{}">')
    return tag.format(kind, b64encode(file.getvalue()).decode())
