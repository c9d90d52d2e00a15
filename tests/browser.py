"""Loading of local pages in headless Chromium."""

import os
import shutil
import subprocess

import pytest
from bs4 import BeautifulSoup

requires_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")


def render_page(path, profile_directory):
    """Return the DOM of the page at `path` after its scripts have run."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    # Lets a test page operate the page in its iframe.
    flags.append("--allow-file-access-from-files")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, f"--user-data-dir={profile_directory}", "--dump-dom"]
    dom = subprocess.check_output([*command, path.as_uri()], encoding="utf-8", timeout=120)
    return BeautifulSoup(dom, "html.parser")
