"""Write captures, record by record, from each format's own description."""

import struct

import numpy as np

ANNA, BEN = "b8:27:eb:00:00:0a", "b8:27:eb:00:00:0b"


def channel(*shape, seed=0, most=100):
    """Complex whole numbers, none of them zero."""
    random = np.random.default_rng(seed)
    parts = random.integers(most // 2, most, (*shape, 2)) * random.choice([-1, 1], (*shape, 2))
    return parts @ np.array([1, 1j])


def parts(csi):
    return np.stack([csi.real, csi.imag], axis=-1).astype(int).ravel()


def octets(address):
    return bytes.fromhex(address.replace(":", ""))


def wifi_frame(sender):
    return b"\x88\x01\0\0" + b"\xff" * 6 + octets(sender) + b"\xff" * 8


def packed(groups, bits, padding=""):
    """Whole numbers of so many bits each, lowest bit first, with `padding` before each group."""
    text = "".join(
        padding + "".join(f"{value % 2**bits:0{bits}b}"[::-1] for value in parts(group))
        for group in groups
    )
    return int(text[::-1], 2).to_bytes((len(text) + 7) // 8, "little")


def atheros(ticks, csi, sender=ANNA, order="<", error=0):
    """`csi` is `[subcarriers, streams, receivers]`."""
    payload, frame = packed(csi, 10), wifi_frame(sender)
    subcarriers, streams, receivers = csi.shape
    fields = ticks, len(payload), 2437, error, subcarriers, receivers, streams, len(frame)
    body = struct.pack(order + "QHHB3xBBB4xH", *fields) + payload + frame
    return struct.pack(order + "H", len(body)) + body


def pcap(records, order="<"):
    return struct.pack(order + "IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1) + b"".join(records)


def nexmon(ticks, csi, sender=ANNA, chip=0x65, link=0, signal=b"\x11\x11", **how):
    """`csi` is the FFT's bins from the lowest frequency. Packed floats have an exponent of -3."""
    csi = np.fft.ifftshift(csi)
    if bits := {0xDEAD: (9, 5), 0x6A: (12, 6)}.get(chip):
        mantissa, exponent = bits
        real, imag = (abs(it) | (it < 0) << mantissa - 1 for it in parts(csi).reshape(-1, 2).T)
        payload = ((real << mantissa | imag) << exponent | -3 % 2**exponent).astype("<u4")
    else:
        payload = parts(csi).astype("<i2")
    tail = struct.pack("<4H", ticks // 1000 % 2**16, link, 0xE02A, chip)
    body = b"\x11\x11" + signal + octets(sender) + tail + payload.tobytes()
    udp = struct.pack(">4H", 5500, 5500, 8 + len(body), 0) + body
    frame = b"\xff" * 6 + b"NEXMON\x08\0\x45" + bytes(8) + b"\x11" + bytes(10) + udp
    frame += bytes(how.get("extra", 0))
    stored = frame[: how.get("snap")]
    stamp = 1_600_000_000 + ticks // 10**6, ticks % 10**6, len(stored), len(frame)
    return struct.pack(how.get("order", "<") + "4I", *stamp) + stored


def esp32(ticks, csi, sender=ANNA, firmware="tool", secondary=0, stated=None):
    """`csi` is in the board's own order."""
    values = [str(value) for value in parts(csi)]
    length = stated or len(values)
    radio = f"{sender.upper()},-52,11,1,0,0,1,1,0,0,0,0,-98,0,6,{secondary},{ticks},0,38,0"
    if firmware == "tool":
        return f"CSI_DATA,AP,{radio},0,0.28,{length},[{' '.join(values)} ]\r\n".encode()
    if firmware == "c6":
        radio = f"{sender},-55,11,-96,19,40,8,{ticks},44,2"
    return f'CSI_DATA,7,{radio},{length},0,"[{",".join(values)}]"\n'.encode()


def picoscenes(ticks, csi, sender=ANNA, device=0x9300, version=2, frame_version=1, **how):
    """`csi` is `[subcarriers, streams, receivers]`, or by receiver first for an Intel 5300."""
    subcarriers, streams, receivers = csi.shape
    by_pair = csi.reshape(subcarriers, -1).T
    if device == 0x9300:
        payload = packed(csi, 10)
    elif device == 0x5300:
        payload, streams, receivers = packed(csi, 8, "000"), receivers, streams
    elif device == 0x1234:
        payload = bytes(2 * subcarriers) + b"BBv2\x03" + struct.pack("<3Q", *csi.shape) + b"CD@C"
        payload, ticks = payload + by_pair.astype("<c16").tobytes(), ticks * 1000
    else:
        payload = parts(by_pair).astype("<i2").tobytes()
    head = struct.pack("<H", device) + b"\x43" * (version == 4)
    head += struct.pack("<bHQ12x", how.get("kind", 1), how.get("bandwidth", 20), 2412_000_000)
    head += struct.pack("<HBBx", subcarriers, streams, receivers) + b"\x01\0" * (version >= 3)
    head += bytes([how.get("antennas", 0b100100)]) + bytes(2 * (version >= 2))
    segments = [
        (b"RxSBasic", 1, struct.pack("<HQ16x", device, ticks * (device != 0x2000))),
        (b"MVMExtra\0", 1, struct.pack("<90xI", ticks % 2**32)),
        (b"CSI", version, head + struct.pack("<I", len(payload)) + payload),
    ]
    body = struct.pack("<IHB", 0x20150315, frame_version, 3) + b"\x01\0" * (frame_version == 2)
    for name, number, content in segments:
        body += sized(bytes([len(name)]) + name + struct.pack("<H", number) + content)
    return sized(body + (sized if frame_version == 2 else bytes)(wifi_frame(sender)))


def sized(content):
    return struct.pack("<I", len(content)) + content


def intel5300(ticks, csi, sender=ANNA):
    """A frame's record and its CSI's. `csi` is `[30, receivers, streams]`."""
    payload = packed(csi, 8, "000")
    fields = ticks, *csi.shape[1:], 30, 35, 33, -90, 40, 0b100100, len(payload), 0
    bodies = b"\xc1" + wifi_frame(sender), b"\xbb" + struct.pack("<I4x5BbBBHH", *fields) + payload
    return b"".join(struct.pack(">H", len(body)) + body for body in bodies)


FORMATS = {
    "intel5300": (intel5300, (30, 2, 1)),
    "picoscenes": (picoscenes, (56, 1, 2)),
    "esp32": (esp32, (64,)),
    "nexmon": (nexmon, (64,)),
    "atheros": (atheros, (56, 1, 2)),
}


def capture(name, senders=(ANNA,) * 8, ticks=None, seed=0):
    """A packet from each sender, 50 ms apart, each with a channel of its own."""
    write, shape = FORMATS[name]
    ticks = range(0, 50_000 * len(senders), 50_000) if ticks is None else ticks
    records = [
        write(tick, channel(*shape, seed=(seed, number)), sender)
        for number, (tick, sender) in enumerate(zip(ticks, senders, strict=True))
    ]
    return pcap(records) if name == "nexmon" else b"".join(records)
