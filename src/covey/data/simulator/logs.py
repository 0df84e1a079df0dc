"""Write a channel as an Intel 5300 would log it."""

import numpy as np

from covey.data.readers.intel5300 import CSI_CODE, HEADER, SUBCARRIERS, bit_offsets, payload_length

_GAIN, _NOISE = 40, -92  # dB, dBm


def log(channel: np.ndarray, micros: np.ndarray) -> bytes:
    """A `.dat` file of `[packets, 3 antennas, subcarriers]` complex gains.

    Like the card, it orders the antennas by strength, scales each packet to 8 bits, and lets the
    clock wrap.
    """
    packets = len(channel)
    power = np.square(np.abs(channel)).mean(axis=2)
    order = np.argsort(-power, axis=1)
    chains = np.take_along_axis(channel, order[:, :, None], axis=1).transpose(0, 2, 1)
    parts = np.stack([chains.real, chains.imag], axis=-1).reshape(packets, SUBCARRIERS, 6)
    values = np.round(parts * 60 / np.abs(parts).max(axis=(1, 2), keepdims=True)).astype(np.int8)
    bits = np.zeros((packets, 8 * int(payload_length(3))), np.uint8)
    places = bit_offsets(3)[..., None] + np.arange(8)
    bits[:, places] = np.unpackbits(values.view(np.uint8)[..., None], axis=-1, bitorder="little")

    layout = [("size", ">u2"), ("code", "u1"), ("head", HEADER), ("csi", "u1", payload_length(3))]
    records = np.zeros(packets, np.dtype(layout))
    records["size"], records["code"] = records.itemsize - 2, CSI_CODE
    records["csi"] = np.packbits(bits, axis=1, bitorder="little")
    head = records["head"]
    head["ticks"], head["count"] = micros % 2**32, np.arange(packets) % 2**16
    head["receivers"], head["transmitters"], head["length"] = 3, 1, payload_length(3)
    head["rssi"] = np.clip(np.round(10 * np.log10(power) + 50), 1, 127)
    head["gain"], head["noise"], head["antennas"] = _GAIN, _NOISE, order @ np.array([1, 4, 16])
    return records.tobytes()
