"""A YOLO detector in an ONNX file. It needs neither torch nor an extra."""

import ast
import os

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from covey.detectors.base import Found, read_file
from covey.errors import CoveyError
from covey.experiment.blockage_settings import Detector

OVERLAP = 0.45
MOST_OBJECTS = 300

_SIDE = 640  # for a file that takes any size, and does not say what it was trained on
_FEWEST_PIXELS = 4  # boxes that all lie within so many are in some other unit
_GREY = (114, 114, 114)
_COCO_CLASSES = 80
_COCO_ROAD = ("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck")
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class Model:
    """Takes `[1, 3, height, width]` RGB from 0 to 1. Its first output is one of:

    - `yolov5`: `[1, anchors, 5 + classes]`, as centre, size, objectness and class scores;
    - `yolov8`: `[1, 4 + classes, anchors]`, as centre, size and class scores;
    - `end-to-end`: `[1, objects, 6]`, as corners, score and class, with overlaps removed.
    """

    def __init__(self, settings: Detector) -> None:
        self._confidence, where = settings.confidence, f"detector.onnx: {settings.onnx}"
        assert settings.onnx
        content, options = read_file(settings.onnx), onnxruntime.SessionOptions()
        # Weights in a second file could change unseen by the cache, and no bundle would hold them.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            stated = self._session.get_modelmeta().custom_metadata_map
            [self._input] = self._session.get_inputs()
            trained = ast.literal_eval(stated.get("imgsz", f"[{_SIDE}, {_SIDE}]"))
            sides = zip(self._input.shape[2:], np.broadcast_to(trained, 2).tolist(), strict=True)
            height, width = (own if isinstance(own, int) else usual for own, usual in sides)
            self._size = width, height
            blank = self._run(Image.new("RGB", self._size, _GREY))
            names = ast.literal_eval(stated.get("names", "{}"))
            self.names = dict(enumerate(names)) if isinstance(names, list) else dict(names)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise CoveyError(
                f"{where} is not an ONNX detector that holds its own weights and takes one float "
                f"image as [1, 3, height, width]. {' '.join(str(error).split())[:200]}"
            ) from None
        if (task := stated.get("task", "detect")) != "detect":
            raise CoveyError(f"{where} was made for the task {task!r}. Export a plain detector.")
        self._layout = _layout(blank.shape, len(self.names), settings.layout, where)
        rows = blank[0].T if self._layout == "yolov8" else blank[0]
        places = rows[:, : 4 if self._layout == "end-to-end" else 2]  # corners, or centres
        if places.any() and places.max() < _FEWEST_PIXELS:
            raise CoveyError(
                f"{where} does not give its boxes in pixels, so it is in none of the layouts that "
                "Covey reads. YOLOX's files are like this, and those that give shares of the image."
            )
        if not self.names:
            counts = {"yolov5": blank.shape[2] - 5, "yolov8": blank.shape[1] - 4}
            count = counts.get(self._layout, _COCO_CLASSES)
            self.names = {number: str(number) for number in range(count)}
            self.names |= dict(enumerate(_COCO_ROAD)) if count == _COCO_CLASSES else {}

    def __call__(self, image: Image.Image) -> Found:
        # The frame keeps its proportions, on the grey that YOLO is trained with.
        fitted = ImageOps.contain(image, self._size, Image.Resampling.BILINEAR)
        left, top = (np.array(self._size) - fitted.size) // 2
        canvas = Image.new("RGB", self._size, _GREY)
        canvas.paste(fitted, (int(left), int(top)))
        found = self._decode(self._run(canvas)[0])
        boxes = (found.boxes - (left, top) * 2) / (fitted.size * 2) * (image.size * 2)
        return Found(boxes, found.scores, found.classes)

    def _run(self, canvas: Image.Image) -> np.ndarray:
        pixels = (np.asarray(canvas).transpose(2, 0, 1)[None] / 255).astype(
            _TYPES[self._input.type]
        )
        return self._session.run(None, {self._input.name: pixels})[0].astype(np.float32)

    def _decode(self, rows: np.ndarray) -> Found:
        if self._layout == "end-to-end":
            return Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
        rows = rows.T if self._layout == "yolov8" else rows
        scores = rows[:, 4:] if self._layout == "yolov8" else rows[:, 5:] * rows[:, 4:5]
        likely = scores.max(1) >= self._confidence
        centres, halves, scores = rows[likely, :2], rows[likely, 2:4] / 2, scores[likely]
        boxes = np.hstack([centres - halves, centres + halves])
        return _without_overlaps(Found(boxes, scores.max(1), scores.argmax(1)))


def _layout(shape: tuple[int, ...], classes: int, stated: str | None, where: str) -> str:
    fitting = []
    if len(shape) == 3:
        _, first, second = shape
        fits = {
            "yolov5": second == 5 + classes if classes else 5 < second < first,
            "yolov8": first == 4 + classes if classes else 4 < first < second,
            "end-to-end": second == 6,
        }
        fitting = [name for name, does in fits.items() if does and stated in (None, name)]
    if not fitting:
        raise CoveyError(
            f"{where} gives an array of shape {shape}, which is not "
            f"{f'the layout {stated!r}' if stated else 'a YOLO layout'} for plain detection."
        )
    if len(fitting) > 1:
        raise CoveyError(
            f"{where} gives an array of shape {shape}, which can mean two things. Set "
            f"detector.layout to {' or '.join(map(repr, fitting))}."
        )
    return fitting[0]


def _without_overlaps(found: Found) -> Found:
    """Non-maximum suppression, within each class."""
    boxes, classes = found.boxes, found.classes
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting, kept = np.argsort(-found.scores, kind="stable"), list[int]()
    while len(waiting) and len(kept) < MOST_OBJECTS:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        low = np.maximum(boxes[waiting, :2], boxes[best, :2])
        common = (np.minimum(boxes[waiting, 2:], boxes[best, 2:]) - low).clip(0).prod(1)
        same = common > OVERLAP * (areas[waiting] + areas[best] - common)
        waiting = waiting[~(same & (classes[waiting] == classes[best]))]
    return Found(boxes[kept], found.scores[kept], classes[kept])
