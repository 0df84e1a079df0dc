"""Boxes that are written as lists in a table's cells, and the slots that they go into."""

import numpy as np

from covey.data.tables.table import Table
from covey.errors import CoveyError
from covey.experiment.blockage_settings import Blockage

_SPACES = str.maketrans(dict.fromkeys("[](),", " "))
_OVERHANG = 0.5  # how far a detector's box may reach out of the frame
_ENOUGH = 20  # boxes, to tell a class from a vehicle that is entering at the left


def slots(corners: np.ndarray, settings: Blockage) -> np.ndarray:
    """The `max_boxes` largest of some `[boxes, 4]`, from left to right, then zeros."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    large, count = areas > settings.min_area, settings.max_boxes
    corners, areas = corners[large], areas[large]
    kept = corners[np.argsort(-areas, kind="stable")[:count]]
    padded = np.zeros((count, 4), np.float32)
    padded[: len(kept)] = kept[np.lexsort(kept.T[::-1])]
    return padded


def read_boxes(table: Table, names: list[str], settings: Blockage) -> np.ndarray:
    """Columns of lists, as `[rows, columns, max_boxes, 4]` corners in shares of the frame.

    A box may have a class, a score or a flag after its corners. Unless the settings say how many
    values it has, that is the one count under which every box of the table makes sense.
    """
    codes, lists = _lists(table, names)
    size = np.array((settings.frame_size or (1, 1)) * 2)
    widths = [settings.box_values] if settings.box_values else [4, 5, 6]
    readings = {width: [_corners(it, width, size) for it in lists] for width in widths}
    faults = {width: np.array([it is None for it in own]) for width, own in readings.items()}
    best, *others = sorted(widths, key=lambda width: faults[width].sum())
    for name, own in zip(names, codes.T, strict=True):
        if (marked := faults[best][own]).any():
            raise table.fault(
                name,
                marked,
                "which is not boxes of x1, y1, x2, y2 within the frame. Write corners, not sizes; "
                "for pixels, set blockage.frame_size = [width, height].",
            )
    _check_meaning(table, lists, best, settings)

    def slotted(width: int) -> np.ndarray:
        return np.stack([slots(it, settings) for it in readings[width] if it is not None])

    found = slotted(best)
    for other in others:
        if not faults[other].any() and not np.array_equal(found, slotted(other)):
            raise CoveyError(
                f"{table.name}: a box may have {best} values or {other}. Say which in "
                "blockage.box_values."
            )
    return found[codes]


def _check_meaning(table: Table, lists: list[np.ndarray], width: int, settings: Blockage) -> None:
    """Refuse what passes for boxes, but was written another way than the settings say."""
    boxes = np.concatenate(lists).reshape(-1, width)[:, :4]
    if not len(boxes := boxes[boxes.any(1)]):
        return
    if settings.frame_size and boxes.max() <= 1 + _OVERHANG < max(settings.frame_size):
        raise CoveyError(
            f"{table.name}: its boxes are in shares of the frame, but blockage.frame_size says "
            "that they are in pixels. Remove that setting, or write them in pixels."
        )
    if width > 4 and not settings.box_values and len(boxes) >= _ENOUGH and not boxes[:, 0].any():
        raise CoveyError(
            f"{table.name}: every box starts with 0, like a class. Put x1, y1, x2, y2 first; or, "
            f"if they are, set blockage.box_values = {width}."
        )


def _lists(table: Table, names: list[str]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each cell's place among the different lists, as `[rows, columns]`, and those lists."""
    places: dict[str, int] = {}
    lists, columns = list[np.ndarray](), []
    for name in names:
        codes, texts = table.distinct(name)
        for code, text in enumerate(texts):
            if text in places:
                continue
            places[text] = len(lists)
            try:
                if not text or text.count("[") != text.count("]"):
                    raise ValueError
                lists.append(np.array(text.translate(_SPACES).split(), float))
            except ValueError:
                why = "which is not a list such as [0.1, 0.4, 0.3, 0.5]. For no boxes, write []."
                raise table.fault(name, codes == code, why) from None
        columns.append(np.array([places[text] for text in texts])[codes])
    return np.stack(columns, 1), lists


def _corners(values: np.ndarray, width: int, size: np.ndarray) -> np.ndarray | None:
    """The boxes of a list in groups of `width`, or `None` if they cannot be boxes."""
    if len(values) % width:
        return None
    corners = values.reshape(-1, width)[:, :4] / size
    inside = (np.abs(corners - 0.5) <= 0.5 + _OVERHANG).all()
    return corners if inside and (corners[:, 2:] >= corners[:, :2]).all() else None
