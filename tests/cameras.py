"""Made-up streets as box tables and as frames, and a tiny YOLO that really looks at them."""

import csv
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

CELL, SIDE = 8, 64


def street(count, seed):
    """Each frame's boxes, and whether a car covers the middle. One car passes at a time."""
    random, frames = np.random.default_rng(seed), []
    while len(frames) < count:
        frames += [[]] * random.integers(3, 9)
        top, way = random.uniform(0.35, 0.45), random.choice([1, -1])
        lefts = np.arange(random.uniform(0, 0.05), 0.85, random.uniform(0.06, 0.08))[::way]
        frames += [[np.round([it, top, it + 0.15, top + 0.2], 6).tolist()] for it in lefts]
    frames = frames[:count]
    return frames, [int(any(box[0] < 0.5 < box[2] for box in own)) for own in frames]


def write_table(path, header, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_windows(path, count, seed, horizon=5):
    """Shuffled windows of 8 frames from many short drives, in DeepSense's layout."""
    rows = []
    for drive in range(count // 12):
        frames, blocked = street(19 + horizon, [seed, drive])
        flagged = [[value for box in own for value in (*box, -1)] for own in frames]
        cells = [str((own + [0] * 10)[:10]) for own in flagged]
        rows += [[*cells[at : at + 8], max(blocked[at + 8 :][:horizon])] for at in range(12)]
    order = np.random.default_rng(seed).permutation(len(rows))
    header = [*(f"unit1_bbox_{it}" for it in range(1, 9)), "blockage_final"]
    return write_table(path, header, [rows[it] for it in order])


def write_scenarios(folder, count=96):
    for scenario in (18, 19, 20):
        for horizon in (1, 5):
            path = Path(folder) / f"scenario{scenario}/future-{horizon}/series.csv"
            write_windows(path, count, scenario, horizon)
    return Path(folder)


def picture(boxes, size=(128, 64)):
    """Red cars on black."""
    image = Image.new("RGB", size)
    for box in boxes:
        x1, y1, x2, y2 = np.round(np.array(box) * (size * 2)).tolist()
        ImageDraw.Draw(image).rectangle([x1, y1, x2 - 1, y2 - 1], "red")
    return image


def write_frames(folder, count, seed):
    """A camera's folder: images, and `link.csv` with the beam and the status."""
    folder, (frames, blocked) = Path(folder), street(count, seed)
    (folder / "images").mkdir(parents=True)
    for number, boxes in enumerate(frames):
        picture(boxes).save(folder / f"images/{number}.png")
    rows = [[f"images/{number}.png", 1 + seed, status] for number, status in enumerate(blocked)]
    return write_table(folder / "link.csv", ["frame", "beam", "blocked"], rows)


def write_yolo(path, layout, names=None, shares=False, side=SIDE, **stated):
    """A detector whose score for class 2 is how red a cell is. It says each box twice."""
    cells = (SIDE // CELL) ** 2
    down, across = np.tile(np.divmod(np.arange(cells), SIDE // CELL), 2) * CELL
    sizes, scores = np.full(2 * cells, CELL), np.zeros((4, 2 * cells))
    scores[2] = np.repeat([1, 0.9 * (layout != "end-to-end")], cells)
    if layout == "end-to-end":
        fixed = np.stack([across, down, across + CELL, down + CELL, 0 * sizes, 2 + 0 * sizes])
        gains = np.zeros_like(fixed, float)
        gains[4] = scores[2]
    else:
        sure = [np.ones(2 * cells)] * (layout == "yolov5")
        fixed = np.vstack([across + CELL / 2, down + CELL / 2, sizes, sizes, *sure, 0 * scores])
        gains = np.vstack([np.zeros((len(fixed) - 4, 2 * cells)), scores])
    fixed = np.vstack([fixed[:4] / SIDE, fixed[4:]]) if shares else fixed
    kernel = np.array([1, -1, 0])[None, :, None, None] * np.ones((CELL, CELL)) / CELL**2
    arrays = {"kernel": kernel, "fixed": fixed[None], "gains": gains[None]}
    constants = [numpy_helper.from_array(it.astype(np.float32), k) for k, it in arrays.items()]
    order = [0, 1, 2] if layout == "yolov8" else [0, 2, 1]
    nodes = [
        helper.make_node("Conv", ["images", "kernel"], ["red"], strides=[CELL, CELL]),
        helper.make_node("Flatten", ["red"], ["flat"]),
        helper.make_node("Concat", ["flat", "flat"], ["twice"], axis=1),
        helper.make_node("Mul", ["twice", "gains"], ["scores"]),
        helper.make_node("Add", ["scores", "fixed"], ["rows"]),
        helper.make_node("Transpose", ["rows"], ["output0"], perm=order),
    ]
    graph = helper.make_graph(
        nodes,
        "yolo",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(
        model, stated | ({"names": str(dict(enumerate(names)))} if names else {})
    )
    onnx.save(model, path)
    return Path(path).absolute()
