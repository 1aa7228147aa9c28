import re
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import anyview
from anyview.depth import registry
from anyview.runtime.recorded import prepared_view

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder as the README's commands leave it."""
    from anyview.cli import main

    root = tmp_path_factory.mktemp("project")
    assert main(["record", "lift", "--episodes", "2", "--out", str(root / "data/lift")]) == 0
    assert main(["train", str(root / "data/lift"), "--steps", "1", "--out", str(root / "runs/lift")]) == 0
    return root


@pytest.mark.parametrize("page", ["geometry.md", "datasets.md", "simulator.md", "policies.md", "calibration.md"])
def test_the_python_in_a_page_runs(page, project, monkeypatch):
    monkeypatch.chdir(project)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_reference_has_every_public_name_and_each_of_its_modules_exists():
    text = (DOCS / "python.md").read_text(encoding="utf-8")
    assert set(anyview.__all__) <= set(re.findall(r"`(\w+)", text))
    assert all(callable(resolve_name(name)) for name in re.findall(r"`(anyview\.[a-z]+\.[\w.]+)", text))


def test_the_depth_source_on_the_map_needs_only_its_row(project, menagerie, monkeypatch):
    monkeypatch.setitem(registry.SOURCES, "flat", None)
    exec(re.findall(r"```python\n(.*?)```", (DOCS / "architecture.md").read_text(encoding="utf-8"), re.DOTALL)[0], {})
    flat, true = prepared_view(project / "data/lift", depth="flat"), anyview.Dataset(project / "data/lift")
    estimated, measured = (x.images("observation.images.scene_depth", 0, [0]) for x in (flat, true))
    assert not np.array_equal(estimated, measured)
    assert np.median(np.abs(estimated - measured)[estimated > 0]) < 0.01
