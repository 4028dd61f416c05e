"""Symmetries of a simulator, which turn each run into several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from surrogate_uq.core.options import require_count
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

Symmetry = Callable[[Array, Array], tuple[Array, Array]]  # runs -> other valid runs

MOST_IMAGES = 16  # forms of each run; a symmetry such as a shift would give endless ones


@record("reflection")
@dataclass(frozen=True)
class Reflection:
    """A symmetry for `FieldSurrogate`: mirroring the input mirrors the output.

    Parameters
    ----------
    axis : int
        The axis to mirror, counted from 0 within one run. An output without that axis, such as a
        number, keeps its order.
    about : float, optional
        A value about which the output is also reflected: y becomes 2·about − y.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> suq.Reflection(0, about=0.5)(np.array([[1, 2, 3]]), np.array([[1.0, 0.25, 0.0]]))
    (array([[3, 2, 1]]), array([[1.  , 0.75, 0.  ]]))
    """

    axis: int
    about: float | None = None

    def __call__(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Mirror some runs.

        Parameters
        ----------
        X, y : ndarray
            Inputs and outputs, with the runs along the first axis.

        Returns
        -------
        X, y : ndarray
            Their mirror images.
        """
        require_count("a reflection's axis", self.axis, minimum=0)
        if self.axis >= X.ndim - 1:
            raise ValueError(f"an input of shape {X.shape[1:]} has no axis {self.axis} to reflect")
        mirrored = np.flip(y, self.axis + 1) if self.axis < y.ndim - 1 else y
        turned = mirrored if self.about is None else 2 * self.about - mirrored
        return np.flip(X, self.axis + 1), turned


def _image(symmetry: Symmetry, X: Array, y: Array) -> tuple[Array, Array]:
    pair = symmetry(X.copy(), y.copy())
    parts = pair if isinstance(pair, tuple | list) else ()
    arrays = [np.asarray(to_numpy(part), dtype=np.float64) for part in parts]
    finite = all(np.isfinite(a).all() for a in arrays)
    if [a.shape for a in arrays] != [X.shape, y.shape] or not finite:
        raise ValueError(
            f"a symmetry must return two finite arrays, of shapes {X.shape} and {y.shape} like "
            f"its arguments; {symmetry!r} did not"
        )
    return arrays[0], arrays[1]


def images(symmetries: Sequence[Symmetry], X: Array, *outputs: Array) -> list[tuple[Array, ...]]:
    """The runs, then their distinct images under the symmetries and their compositions."""
    found: list[tuple[Array, ...]] = [(X, *outputs)]
    tolerance = 1e-9 * np.ptp(X, axis=0).mean() if symmetries else 0.0
    for inputs, *results in found:  # the list grows as it is read
        for symmetry in symmetries:
            pairs = [_image(symmetry, inputs, result) for result in results]
            moved = pairs[0][0]
            new = all(np.abs(moved - other[0]).max() > tolerance for other in found)
            if new and len(found) < MOST_IMAGES:
                found.append((moved, *(pair[1] for pair in pairs)))
    return found
