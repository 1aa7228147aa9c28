import re
from pathlib import Path

import pytest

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
