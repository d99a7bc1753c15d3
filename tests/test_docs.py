"""Runs the Python blocks of the README and of each page under docs/, in order, in one namespace a page."""

import contextlib
import re
import sys
import types
from pathlib import Path

import pytest

from .conftest import has_gpu, stand_in

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each is padded, so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        indent, language, code = found.groups()
        if language in ("python", "py"):
            yield "\n" * text.count("\n", 0, found.start(3)) + re.sub(f"(?m)^{indent}", "", code)


def run(page, monkeypatch):
    module = types.ModuleType("page")  # a real module, for pickles and dataclasses
    monkeypatch.setitem(sys.modules, "page", module)
    with contextlib.ExitStack() as stack:
        emulating = False
        for code in blocks(page):
            if re.search(r"^(import|from) cupy", code, re.MULTILINE) and not (emulating or has_gpu()):
                emulating = stack.enter_context(stand_in())
            exec(compile(code, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page, monkeypatch)


def test_a_wrong_example_fails_at_its_line(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n```sh\nnot python\n```\n- item\n  ```python\n  assert x == 2\n  ```\n")
    with pytest.raises(AssertionError) as caught:
        run(page, monkeypatch)
    assert caught.traceback[-1].lineno + 1 == 9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
