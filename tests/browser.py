"""Runs a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest


def seen_in_browser(page, probe, folder, width):
    """What the script in the file `probe` writes down. The page must need nothing but itself."""
    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not on the PATH")
    assert not re.search(r"https?:|src=|url\(|@import", page)
    (folder / "page.html").write_text(page.replace("</body>", f"<script>{probe.read_text()}</script></body>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync dump-dom window-size={width},900" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    dom = subprocess.run([*command, (folder / "page.html").as_uri()], capture_output=True, text=True, timeout=120)
    return json.loads(html.unescape(re.search(r'<output id="seen">(.*?)</output>', dom.stdout)[1]))
