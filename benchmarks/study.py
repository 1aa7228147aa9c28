"""Keep the figures of finished studies, and make docs/studies.md from all that are kept."""

from pathlib import Path

import jinja2
import matplotlib
import tyro
from timing import publish, without_details

from anyview.files import read_json
from anyview.report.charts import arms_figure, beside_published
from anyview.studies.catalogue import STUDIES

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"


def page() -> tuple[str, dict[str, list[dict]]]:
    """The text, and the rows of each study that has a plot."""
    studies = []
    for name, study in STUDIES.items():
        path = HERE / "results" / f"study-{name}.json"
        figures = read_json(path)["figures"] if path.exists() else None
        studies.append({"study": study, "figures": figures, "rows": figures and beside_published(figures)})
    template = jinja2.Template((HERE / "studies.md.jinja").read_text(encoding="utf-8"), trim_blocks=True)
    plots = {x["study"].name: x["rows"] for x in studies if x["figures"] and x["figures"]["results"]}
    return template.render(studies=studies) + "\n", plots


def main(out: Path | None = None) -> None:
    for path in sorted(out.glob("studies/*.json")) if out else ():
        document = read_json(path)
        parts = {name: document[name] for name in ("settings", "findings", "arms", "published")}
        publish(f"study-{path.stem}", parts | {x: without_details(document[x]) for x in ("results", "training")})
    text, plots = page()
    (DOCS / "studies.md").write_text(text, encoding="utf-8")
    (DOCS / "studies").mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anyview"}):
        for name, rows in plots.items():
            arms_figure(rows).savefig(DOCS / "studies" / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    tyro.cli(main)
