"""A real studio, and a real headless Chromium to use it with."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from programs import find

PATIENCE = 90_000  # milliseconds; a busy machine is slow to import torch
expect.set_options(timeout=PATIENCE)


@contextmanager
def studio(*arguments, **environment):
    """Run the command, and give its address."""
    command = [sys.executable, "-m", "covey", "studio", "--no-browser", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with subprocess.Popen(command, **options) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium():
    path = find("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        # A request for another host is still seen, but goes nowhere.
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


class Visit:
    """One tab, with all that it asked for and every error that it met."""

    def __init__(self, browser, address, width=1280, height=900):
        self.page = page = browser.new_page(viewport={"width": width, "height": height})
        self.address, self.requests, self.errors = address, [], []
        page.set_default_timeout(PATIENCE)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on(
            "console",
            lambda it: it.type == "error" and self.errors.append(f"{it.text} {it.location}"),
        )
        page.goto(address)

    def field(self, label):
        """A control with the note beside it."""
        words = self.page.locator("label", has_text=re.compile(f"^{re.escape(label)}$"))
        return self.page.locator(".field", has=words)

    def type(self, label, text):
        control = self.field(label).locator("input[type=text]").last
        control.fill(str(text))
        control.press("Enter")

    def select(self, label, option):
        self.page.get_by_label(label, exact=True).select_option(label=option)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def turn_to(self, tab):
        self.page.locator(".bk-tab", has_text=tab).click()

    def sees(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def sees_beside(self, label, text):
        expect(self.field(label).get_by_role("alert")).to_contain_text(text)

    def download(self, name):
        with self.page.expect_download() as download:
            self.button(name).click()
        download.value.save_as(path := Path("downloads") / download.value.suggested_filename)
        return path

    def foreign_requests(self):
        host = self.address.split("/")[2]
        return [it for it in self.requests if re.match(rf"(http|ws)s?://(?!{host}/)", it)]


def write_scans(folder, classes=("clear", "nodule"), each=30, side=32):
    """Generated images, a folder for each class. All but the first class have a bright spot."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    for number, name in enumerate(classes):
        (Path(folder) / name).mkdir(parents=True)
        for index in range(each):
            width, height = random.uniform(0.65, 0.9, 2)
            body = (x / width) ** 2 + (y / height) ** 2
            pixels = 20 + (body < 1) * (60 + 50 * body**3) + random.normal(0, 9, x.shape)
            for left, top in random.uniform(-0.4, 0.4, (number, 2)):
                pixels += 150 * np.exp(-30 * ((x - left) ** 2 + (y - top) ** 2))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(Path(folder) / name / f"{index}.png")
    return Path(folder)
