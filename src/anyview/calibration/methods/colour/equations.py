"""Weighted least squares on the lines across an outline, in which the errors of the model's shapes are marginalised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from anyview.calibration.terms.gaussian import Prior, posterior

HELD = 1e-7
"""The standard deviation of a term that is not fitted."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The derivatives of one view's lines."""

    columns: np.ndarray
    by_term: np.ndarray
    """(lines columns)."""
    links: np.ndarray
    by_link: np.ndarray
    """(lines 4): by a standard error of the link's shift along each axis, and of its thickness."""
    patches: np.ndarray
    by_patch: np.ndarray
    """By a standard error of the patch of surface, which is the same in every frame."""


class Equations:
    """The unknowns are `count` terms, then the links' errors, then the patches'. The last two have unit priors."""

    def __init__(self, views: Sequence[Rows], count: int, shapes: bool) -> None:
        self._count, self._blocks, start = count, [], 0
        links, patches = (np.unique(np.concatenate([vars(x)[name] for x in views])) for name in ("links", "patches"))
        self._size, self._patch_count = (count + 4 * len(links), len(patches)) if shapes else (count, 0)
        for view in views:
            lines = len(view.links)
            columns, jacobian, by_patch = view.columns, view.by_term, sparse.csr_array((lines, 0))
            if shapes:
                own, numbers = np.unique(np.searchsorted(links, view.links), return_inverse=True)
                by_link = np.zeros((lines, len(own), 4))
                by_link[np.arange(lines), numbers] = view.by_link
                columns = np.r_[columns, count + (4 * own[:, None] + np.arange(4)).ravel()]
                jacobian = np.c_[jacobian, by_link.reshape(lines, 4 * len(own))]
                places = np.searchsorted(patches, view.patches), np.arange(lines + 1)
                by_patch = sparse.csr_array((view.by_patch, *places), (lines, len(patches)))
            self._blocks.append((slice(start, start := start + lines), columns, jacobian, by_patch))

    def solve(
        self, targets: np.ndarray, weights: np.ndarray, prior: Prior
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The terms' step, how far it moves the outline on each line, and the information and the gradient."""
        count, normal = self._count, np.zeros((self._size + 1, self._size + 1))
        crossed, precisions = np.zeros((self._patch_count, self._size + 1)), np.ones(self._patch_count)
        for lines, columns, jacobian, by_patch in self._blocks:
            both, numbers, own = np.c_[jacobian, targets[lines]], np.append(columns, -1), weights[lines]
            weighted = both * own[:, None]
            normal[np.ix_(numbers, numbers)] += weighted.T @ both
            crossed[:, numbers] += by_patch.T @ weighted
            precisions += by_patch.power(2).T @ own
        normal -= (crossed.T / precisions) @ crossed
        kept, errors = np.r_[:count, -1], slice(count, -1)
        follows = np.linalg.solve(normal[errors, errors] + np.eye(self._size - count), normal[errors][:, kept])
        normal = normal[np.ix_(kept, kept)] - normal[kept, errors] @ follows
        step = posterior(normal[:-1, :-1], normal[:-1, -1], prior)[0]
        unknowns = np.r_[step, -follows @ np.append(step, -1)]
        patches = -crossed @ np.append(unknowns, -1) / precisions
        moved = [jacobian @ unknowns[columns] + by_patch @ patches for _, columns, jacobian, by_patch in self._blocks]
        return step, np.concatenate(moved), normal[:-1, :-1], normal[:-1, -1]
