"""How large an input may be. Each is checked before memory goes to it. See docs/limits.md."""

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30

EXPERIMENT_BYTES = 1 * MB
NESTING = 32
STORED_BYTES = 256 * MB
INVITATION_BYTES = 64 * KB

RECORDING_BYTES = 2 * GB
RECORDING_VALUES = 1 << 30
STREAM_RECORD_BYTES = 1 * MB
NPZ_BYTES = 64 * GB
ZIP_MEMBER_BYTES = 256 * MB

TABLE_BYTES = 256 * MB
WORKBOOK_BYTES = 1 * GB
TABLE_CELLS = 50_000_000
METER_READINGS = 20_000_000
METER_YEARS = 50

IMAGE_BYTES = 256 * MB
IMAGE_PIXELS = 80_000_000
IMAGES = 1_000_000

MODEL_BYTES = 2_000_000_000  # an ONNX file is one protocol buffer
CLASSES = 2000
SAMPLES = 10**9
SAMPLE_VALUES = 1 << 24

DEVICES = 10_000
HELLO_BYTES = 4 * MB
TASK_BYTES = 4 * GB
STATISTICS_BYTES = 256 * MB

SWEEP_RUNS = 10_000


def size(limit: int) -> str:
    """A limit in bytes, in words.

    >>> size(IMAGE_BYTES), size(NPZ_BYTES)
    ('256 MB', '64 GB')
    """
    unit, name = (GB, "GB") if limit >= GB else (MB, "MB") if limit >= MB else (KB, "KB")
    return f"{limit / unit:.3g} {name}"
