"""Launch Chromium with its background network traffic disabled."""

import contextlib
import shutil

import pytest

VIEWPORT_WIDTHS = (1280, 375)


@contextlib.contextmanager
def launch_chromium():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    flags = ["gpu", "quic", "background-networking", "component-update", "sync"]
    arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in flags)]
    arguments.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=arguments)
