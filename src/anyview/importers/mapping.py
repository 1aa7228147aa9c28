"""Which of a source's own keys hold each of anyview's features."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.episode import keys
from anyview.errors import require_choice
from anyview.geometry.placement import rigid
from anyview.importers.npz import as_matrices
from anyview.importers.reader import SettingsError
from anyview.importers.settings import ImportSettings

_OF_THE_ROBOT = (keys.ACTION, keys.STATE, keys.EE_POSE, keys.JOINT_POSITIONS, keys.JOINT_ORIGINS)
_OF_A_CAMERA = (keys.depth, keys.intrinsics, keys.extrinsics)
_ROTATIONS = {
    "xyzw": (4, Rotation.from_quat),
    "wxyz": (4, lambda x: Rotation.from_quat(x, scalar_first=True)),
    "rpy": (3, lambda x: Rotation.from_euler("xyz", x)),
    "rotvec": (3, Rotation.from_rotvec),
}
Term = tuple[str, slice | None]


class KeyMap:
    """A key that is ours already needs no mapping, and any other colour picture is named by its key's last word."""

    def __init__(self, settings: ImportSettings, numbers: Collection[str], pictures: Mapping[str, bool]) -> None:
        """`pictures` says, for each key of a picture, whether it is in colour."""
        self._rotation, theirs = settings.rotation, [*numbers, *pictures]
        asked = dict(_parse(text, theirs) for text in settings.keys)
        taken = {key for terms in asked.values() for key, _ in terms}
        self.cameras = {
            key.removeprefix(keys.rgb("")) if key.startswith(keys.rgb("")) else key.rpartition(".")[2]: key
            for key, colour in pictures.items()
            if colour and key not in taken and not key.endswith(keys.DEPTH_SUFFIX)
        } | {name: asked[keys.rgb(name)][0][0] for name in keys.cameras_in(asked)}
        """The key of each camera's colour."""
        known = {key: key for key in _OF_THE_ROBOT}
        for name, key in self.cameras.items():
            require_choice("colour picture", key, [x for x, colour in pictures.items() if colour])
            known |= {keys.rgb(name): key} | {x(name): x(key.removeprefix(keys.rgb(""))) for x in _OF_A_CAMERA}
        for key in asked:
            require_choice("feature in --keys", key, known)
        for name in settings.cameras:
            require_choice("camera", name, self.cameras)
        if not self.cameras:
            raise SettingsError(f"The source has no colour pictures. Its keys are: {', '.join(theirs)}.")
        terms: dict[str, list[Term]] = {ours: [(key, None)] for ours, key in known.items() if key in theirs}
        self.terms = terms | asked
        self.unused = sorted(set(theirs) - self.sources())
        for name in [x for x in self.cameras if settings.cameras and x not in settings.cameras]:
            del self.cameras[name]
            for key_of in (keys.rgb, *_OF_A_CAMERA):
                self.terms.pop(key_of(name), None)

    def sources(self) -> set[str]:
        return {key for terms in self.terms.values() for key, _ in terms}

    def __call__(self, theirs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Arrays with a row a frame, under our keys and with poses as matrices."""
        columns = {}
        for ours, terms in self.terms.items():
            values = theirs[terms[0][0]]
            if len(terms) > 1 or terms[0][1] is not None:
                values = np.hstack([theirs[key].reshape(len(values), -1)[:, cut or slice(None)] for key, cut in terms])
            if not values.size:
                raise SettingsError(f"--keys leaves nothing of {terms[0][0]} for {ours}. A slice is [start:stop].")
            if ours == keys.EE_POSE or ours.startswith(keys.extrinsics("")):
                values = self._poses(ours, values)
            columns[ours] = as_matrices(ours, values, 3) if ours.startswith(keys.intrinsics("")) else values
        return columns

    def names(self, theirs: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """The labels of the vectors' entries, where every entry has one."""
        return {
            ours: [name for key, cut in terms for name in theirs[key][cut or slice(None)]]
            for ours, terms in self.terms.items()
            if ours in (keys.ACTION, keys.STATE, keys.JOINT_POSITIONS) and all(key in theirs for key, _ in terms)
        }

    def _poses(self, key: str, values: np.ndarray) -> np.ndarray:
        if values.shape[1:] not in ((6,), (7,)):
            return as_matrices(key, values, 4)
        fitting = [name for name, (count, _) in _ROTATIONS.items() if count + 3 == values.shape[1]]
        if self._rotation not in fitting:
            raise SettingsError(
                f"{key} has {values.shape[1]} numbers a frame. Say what follows xyz: --rotation {' or '.join(fitting)}."
            )
        return as_poses(values, self._rotation)


def as_poses(values: np.ndarray, rotation: str) -> np.ndarray:
    """(t 4 4), from rows of a position and then a rotation of that kind."""
    return rigid(_ROTATIONS[rotation][1](np.array(values[:, 3:], float)).as_matrix(), values[:, :3])


def _parse(text: str, theirs: Collection[str]) -> tuple[str, list[Term]]:
    ours, equals, rest = text.partition("=")
    if not equals:
        raise SettingsError(f"--keys has {text!r}. Write OURS=THEIRS, as in {keys.rgb('front')}=observation.image.")
    terms: list[Term] = []
    for term in rest.split("+"):
        cut = re.fullmatch(r"(.*)\[(-?\d+)?:(-?\d+)?\]", term.strip())
        require_choice("key", key := cut[1] if cut else term.strip(), theirs)
        terms.append((key, slice(*(x and int(x) for x in cut.groups()[1:])) if cut else None))
    return ours.strip(), terms
