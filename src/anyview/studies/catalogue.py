"""The studies by name."""

from anyview.errors import require_choice
from anyview.studies.groot_loss import GROOT_LOSS
from anyview.studies.miscalibration import MISCALIBRATION
from anyview.studies.one_tripod import ONE_TRIPOD, SIDE_VIEWS
from anyview.studies.pointmaps import POINTMAP_STUDIES
from anyview.studies.rays import RAY_STUDIES
from anyview.studies.study import Study

STUDIES = {
    study.name: study for study in (ONE_TRIPOD, SIDE_VIEWS, *POINTMAP_STUDIES, *RAY_STUDIES, MISCALIBRATION, GROOT_LOSS)
}


def find_study(name: str) -> Study:
    require_choice("study", name, STUDIES)
    return STUDIES[name]
