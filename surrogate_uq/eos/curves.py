"""Energy-volume data, checked and brought to Å³, eV and GPa per atom."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from surrogate_uq.core.options import require_choice
from surrogate_uq.eos.units import ENERGY_UNITS, PRESSURE_UNITS, VOLUME_UNITS
from surrogate_uq.numerics.tensors import Array, to_numpy
from surrogate_uq.records import record

MAX_POINTS = 1000


class UndeterminedError(ValueError):
    """The data cannot determine the properties. The message says which volumes to add.

    Examples
    --------
    >>> import surrogate_uq as suq
    >>> try:
    ...     suq.eos.fit([15, 16, 17], [0.03, 0.0, 0.03])
    ... except suq.eos.UndeterminedError as error:
    ...     print(str(error).partition(";")[0])
    V0, E0, B and B′ are undetermined by 3 distinct value(s)
    """


class CurveOptions(TypedDict, total=False):
    """The keywords that tell `fit` and `analyze` how to read the numbers. All are optional.

    Their values are per cell, and in the units that the last three name.

    Attributes
    ----------
    pressures : array-like or None
        −dE/dV at each volume; NaN where there is none.
    noise, pressure_noise : array-like or None
        The standard deviations of the energies and of the pressures: one number, one for each
        curve, or one for each point. By default they are learned.
    atoms : array-like, default 1
        The atoms in the cell: one number, one for each curve, or one for each point.
    window : (float, float) or None
        The lowest and the highest volume to use.
    volume_unit : {"A3", "bohr3", "nm3"}, default "A3"
        The unit of the volumes and the window.
    energy_unit : {"eV", "meV", "Ry", "Ha"}, default "eV"
        The unit of the energies and their noise.
    pressure_unit : {"GPa", "kbar", "eV/A3"}, default "GPa"
        The unit of the pressures and their noise.

    Examples
    --------
    >>> import numpy as np
    >>> import surrogate_uq as suq
    >>> V = np.linspace(14, 18, 9)
    >>> E = 0.03 * (V - 16) ** 2 + np.random.default_rng(0).normal(0, 1e-4, 9)
    >>> options = suq.eos.CurveOptions(atoms=2, noise=1e-4)
    >>> print(f"{suq.eos.fit(V, E, 'poly3', **options).V0.value:.1f}")
    8.0
    """

    pressures: ArrayLike | None
    noise: ArrayLike | None
    pressure_noise: ArrayLike | None
    atoms: ArrayLike
    window: tuple[float, float] | None
    volume_unit: str
    energy_unit: str
    pressure_unit: str


@record("eos_curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """Arrays of shape (points,), or (curves, points), by ascending volume.

    NaN marks padding, a missing energy or pressure, and a noise that is to be learned.
    """

    volumes: Array
    energies: Array
    pressures: Array
    noise: Array
    pressure_noise: Array

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    def compact(self) -> Self:
        """One curve without its padding."""
        return self[np.isfinite(self.volumes)]

    @property
    def observed(self) -> NDArray[np.bool_]:
        """Which energies, and then which pressures, there are: (..., 2 · points)."""
        return np.isfinite(np.concatenate([self.energies, self.pressures], -1))

    def by_layout(self) -> Iterator[tuple[NDArray[np.intp], Self]]:
        """The curves in sets that have the same observations, with each set's indices."""
        packed = np.packbits(self.observed, axis=1)
        _, layout = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)
        for kind in range(layout.max() + 1):
            index = np.flatnonzero(layout == kind)
            yield index, self[index][:, np.isfinite(self.volumes[index[0]])]

    def shortage(self) -> str | None:
        """Why one curve has too few points for four properties and a noise, if it has."""
        distinct = [len(set(self.volumes[np.isfinite(y)])) for y in (self.energies, self.pressures)]
        count = int(self.observed.sum())
        learned = np.isnan(np.concatenate([self.noise, self.pressure_noise])[self.observed]).any()
        if not distinct[0]:
            return "there are no energies to fit; check the window and the columns"
        if sum(distinct) >= 4 and count > 4 * learned:
            return None
        if sum(distinct) >= 4:
            what = (
                "4 values fix V0, E0, B and B′ exactly, so their errors are undetermined; give the "
                "noise of the energies, or add"
            )
        else:
            what = f"V0, E0, B and B′ are undetermined by {sum(distinct)} distinct value(s); add"
        return f"{what} volumes near {in_words(self._fill(7 - sum(distinct)))}"

    def _fill(self, count: int) -> list[float]:
        """Volumes within 6% of the lowest energy, or among the others, far from those there are."""
        centre = self.volumes[np.nanargmin(self.energies)]
        ends = min(self.volumes[0], 0.94 * centre), max(self.volumes[-1], 1.06 * centre)
        candidates, taken = np.linspace(*ends, 61), list(self.volumes)
        for _ in range(count):
            taken.append(candidates[np.abs(np.subtract.outer(candidates, taken)).min(1).argmax()])
        return sorted(taken[-count:])

    def without_minimum(self, guess: float = np.nan) -> str:
        """Say on which side one curve's minimum lies. `guess` is where a fit puts it."""
        low, high = self.volumes[0], self.volumes[-1]
        lowest = self.volumes[np.nanargmin(self.energies)]
        if not (0.6 * low < guess < low or high < guess < 1.5 * high):
            if low < lowest < high or np.nanmin(self.energies) == np.nanmax(self.energies):
                return (
                    f"the fit has no minimum between {low:.4g} and {high:.4g} Å³, so V0, E0, B and "
                    "B′ are undetermined; check the energies, or use volumes nearer "
                    f"{lowest:.4g} Å³, such as {in_words(self._fill(3))}"
                )
            guess = 0.92 * low if lowest == low else 1.08 * high
        side = "smaller" if guess < low else "larger"
        wanted = [v for v in guess * np.array([0.94, 0.97, 1, 1.03, 1.06]) if not low <= v <= high]
        return (
            f"there is no minimum between {low:.4g} and {high:.4g} Å³, so V0, E0, B and B′ are "
            f"undetermined. The energy falls towards {side} volumes; add {in_words(wanted)}"
        )


def in_words(volumes: list[float]) -> str:
    return ", ".join(f"{volume:.4g}" for volume in volumes) + " Å³"


def _is_list_of_curves(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and np.ndim(values[0]) == 1


def _padded(name: str, values: Any) -> Array:
    """Numbers as an array. Curves of different lengths are padded with NaN."""
    try:
        if _is_list_of_curves(values):
            table = np.full((len(values), max(map(len, values))), np.nan)
            for row, curve in zip(table, values, strict=True):
                row[: len(curve)] = to_numpy(curve)
            return table
        return np.asarray(to_numpy(np.nan if values is None else values), dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, not {values!r:.60}") from None


def _per_point(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """A positive option as `shape`. For many curves, a vector has one value for each curve."""
    given = _padded(name, values)
    try:
        spread = np.broadcast_to(given[:, None] if given.ndim == 1 < len(shape) else given, shape)
    except ValueError:
        raise ValueError(
            f"{name} must be one number, one per curve or one per point of {shape}; it has shape "
            f"{given.shape}"
        ) from None
    if ((spread <= 0) | np.isinf(spread)).any():
        raise ValueError(f"{name} must be positive and finite, not {values!r:.60}")
    return spread


def prepare(
    volumes: ArrayLike, energies: ArrayLike, /, **options: Unpack[CurveOptions]
) -> tuple[Curve, list[str]]:
    """One curve or many, and notices of what was left out."""
    if unknown := set(options) - set(CurveOptions.__annotations__):
        raise TypeError(
            f"unknown options {sorted(unknown)}; see {list(CurveOptions.__annotations__)}"
        )
    sizes = []
    for name, table in (
        ("volume", VOLUME_UNITS),
        ("energy", ENERGY_UNITS),
        ("pressure", PRESSURE_UNITS),
    ):
        unit = options.get(f"{name}_unit", next(iter(table)))
        require_choice(f"{name}_unit", unit, table)
        sizes.append(table[str(unit)])

    ragged = [c for c in (volumes, energies, options.get("pressures")) if _is_list_of_curves(c)]
    if len({tuple(map(len, cast(Any, curves))) for curves in ragged}) > 1:
        raise ValueError("each curve's volumes, energies and pressures must have the same lengths")
    V, E = _padded("volumes", volumes), _padded("energies", energies)
    if V.shape == E.shape == (*E.shape[:1], 1):  # columns
        V, E = V[:, 0], E[:, 0]
    P = np.full_like(E, np.nan)
    if options.get("pressures") is not None:
        P = _padded("pressures", options["pressures"])
    if (
        E.ndim not in (1, 2)
        or not E.size
        or V.shape not in (E.shape, E.shape[1:] or None)
        or P.shape != E.shape
    ):
        raise ValueError(
            "volumes, energies and any pressures must share a shape, (points,) or (curves, "
            f"points); they have {V.shape}, {E.shape} and {P.shape}"
        )
    if E.shape[-1] > MAX_POINTS:
        raise ValueError(f"a curve may have up to {MAX_POINTS} points, not {E.shape[-1]}")
    V = np.broadcast_to(V, E.shape)
    if ((V <= 0) | np.isinf(V) | np.isinf(E) | np.isinf(P)).any():
        raise ValueError("volumes must be positive, and all values finite or NaN")

    used = np.isfinite(V) & (np.isfinite(E) | np.isfinite(P))
    notices = []
    if incomplete := int((~used & (np.isfinite(V) | np.isfinite(E))).sum()):
        notices.append(f"{incomplete} point(s) lack a volume or an energy, and were left out.")
    if (window := options.get("window")) is not None:
        if np.shape(window) != (2,) or not window[0] < window[1]:
            raise ValueError(f"window must be (lowest, highest) volume, not {window!r}")
        used &= (window[0] <= V) & (window[1] >= V)

    atoms, noise, pressure_noise = (
        _per_point(name, options.get(name, default), E.shape)
        for name, default in (("atoms", 1), ("noise", None), ("pressure_noise", None))
    )
    for name, values, needed in (
        ("atoms", atoms, used),
        ("noise", noise, E),
        ("pressure_noise", pressure_noise, P),
    ):
        if options.get(name) is not None and np.isnan(values[used & np.isfinite(needed)]).any():
            raise ValueError(f"{name} is missing for some points; give it for all or for none")
    per_atom = [V * sizes[0] / atoms, E * sizes[1] / atoms, P * sizes[2]]
    columns = np.stack([*per_atom, noise * sizes[1] / atoms, pressure_noise * sizes[2]])
    columns = _in_order(np.where(used, columns, np.nan))
    same = (np.diff(columns[:3]) == 0) | np.isnan(columns[:3, ..., 1:])
    if (repeats := same.all(0) & np.isfinite(columns[0, ..., 1:])).any():
        notices.append(f"{repeats.sum()} exact repeat(s) of a point were left out.")
        columns[..., 1:][:, repeats] = np.nan
        columns = _in_order(columns)
    curve = Curve(*columns)
    return curve.compact() if E.ndim == 1 else curve, notices


def _in_order(columns: Array) -> Array:
    return np.take_along_axis(columns, np.lexsort(columns[2::-1])[None], -1)
