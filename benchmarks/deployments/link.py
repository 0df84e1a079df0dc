"""A bad link to another network namespace: two TUN devices, and a relay that drops and delays."""

import fcntl
import os
import random
import struct
import subprocess
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

_TUNSETIFF, _TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001  # from linux/if_tun.h
NEAR, FAR = "10.9.0.1", "10.9.0.2"


class Link:
    """Change `loss` at any time: 1 is a partition."""

    def __init__(self, loss: float, delay: float) -> None:
        self.loss, self.delay, self.dropped = loss, delay, 0
        self.holder = subprocess.Popen(["unshare", "--net", "sleep", "3600"])
        self.namespace = f"/proc/{self.holder.pid}/ns/net"
        while os.readlink(self.namespace) == os.readlink("/proc/self/ns/net"):  # noqa: PTH115
            time.sleep(0.01)
        ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
        for end, name in zip(ends, (b"near", b"far"), strict=True):
            fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", name, _TUN_WITHOUT_HEADERS))
        there = f"nsenter --net={self.namespace}"
        lines = [f"ip link set far netns {self.holder.pid}"]
        for prefix, name, address in (("", "near", NEAR), (there, "far", FAR)):
            lines += [
                f"{prefix} ip address add {address}/24 dev {name}",
                f"{prefix} ip link set {name} up",
            ]
        for line in lines:
            subprocess.run(line.split(), check=True)
        for source, sink in (ends, ends[::-1]):
            packets: SimpleQueue = SimpleQueue()
            threading.Thread(target=self._take, args=(source, packets), daemon=True).start()
            threading.Thread(target=self._give, args=(packets, sink), daemon=True).start()

    def _take(self, source: int, packets: SimpleQueue) -> None:
        with suppress(OSError):  # the far end goes with its namespace
            while packet := os.read(source, 1 << 16):
                if random.random() < self.loss:
                    self.dropped += 1
                else:
                    packets.put((time.monotonic() + self.delay, packet))

    def _give(self, packets: SimpleQueue, sink: int) -> None:
        while True:
            due, packet = packets.get()
            time.sleep(max(0.0, due - time.monotonic()))
            os.write(sink, packet)
