import os
import shutil

import pytest

# Test processes share the cores, and PyTorch's idle threads would otherwise spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not os.environ.get("CI"):
        pytest.importorskip("playwright")
        if executable is None:
            pytest.skip("there is no chromium on PATH")
    assert executable, "CI needs chromium on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)
