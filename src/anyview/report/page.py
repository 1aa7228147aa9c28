"""Reports, each one HTML file that needs no other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from anyview.files import replacing
from anyview.report.charts import (
    arms_figure,
    as_data_uri,
    azimuth_chart,
    beside_published,
    distinct,
    loss_chart,
    side_by_side,
    success_chart,
)

Films = Mapping[tuple[str, str], Mapping[int, np.ndarray]]
"""By geometry and test cameras, then by episode."""


def write_demo_report(path: Path, document: dict[str, Any], films: Films) -> None:
    """Write the demo's page. `document` is what `results.json` holds."""
    cells = document["results"]
    geometries, sets = distinct(cells, "geometry"), distinct(cells, "test_cameras")
    table = {(cell["geometry"], cell["test_cameras"]): cell for cell in cells}
    moved = [cell for cell in cells if cell["test_cameras"] != cell["train_cameras"]]
    home = next(cell for cell in cells if cell not in moved)

    rollouts = []
    for cameras in sets:
        for episode in sorted(films[geometries[0], cameras]):
            ends = [table[geometry, cameras]["rollouts"][episode] for geometry in geometries]
            film = side_by_side([films[g, cameras][episode] for g in geometries], [end["success"] for end in ends])
            rollouts.append({"cameras": cameras, "episode": episode, "ends": ends, "film": film})

    write_page(
        path,
        "demo",
        **document,
        geometries=geometries,
        sets=sets,
        table=table,
        rollouts=rollouts,
        success_chart=success_chart(cells),
        azimuth_chart=azimuth_chart(moved, home["rollouts"][0]["azimuth"]),
    )


def write_study_report(path: Path, document: dict[str, Any]) -> None:
    rows = beside_published(document)
    chart = as_data_uri(arms_figure(rows), "svg") if document["results"] else loss_chart(document["training"])
    write_page(path, "study", **document, rows=rows, chart=chart)


def write_page(path: Path, template: str, /, **values: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("anyview.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["percent"] = lambda share: f"{100 * share:.0f}"
    with replacing(path) as draft:
        draft.write_text(templates.get_template(f"{template}.html.jinja").render(values), encoding="utf-8")
