"""Units as people write them. They are recognised and compared here, and never converted."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from surrogate_uq.core.messages import TableError
from surrogate_uq.records import record

# By quantity: each symbol, then its other spellings. A star marks those that take SI prefixes.
_UNITS = {
    "length": "m* metre meter, μm micron, Å angstrom ångström ang, bohr a0, in inch inches, "
    "ft foot feet, yd yard, mile, mil thou",
    "mass": "g* gram, t tonne ton, lb pound lbm lbs, oz ounce, amu",
    "time": "s* second sec, min minute, h hour hr, day, week, yr year",
    "temperature": "K* kelvin, °C celsius degc centigrade, °F fahrenheit degf",
    "angle": "rad* radian, ° degree deg",
    "force": "N* newton, lbf, kgf, kip, dyn",
    "pressure": "Pa* pascal, bar* bar, psi psia, psig, ksi, atm, torr, mmHg",
    "energy": "J* joule, eV* electronvolt, Wh*, cal* calorie, Ry* rydberg ryd, Ha* hartree eh, "
    "erg, btu",
    "power": "W* watt, hp",
    "volume": "L* litre liter, cc, gal gallon",
    "frequency": "Hz* hertz, rpm",
    "speed": "mph, kph, knot",
    "flow": "gpm, cfm, lpm, sccm",
    "amount": "mol* mole",
    "share": "% percent, ppm, ppb",
    "voltage": "V* volt",
    "current": "A* ampere amp",
    "resistance": "Ω* ohm",
    "capacitance": "F* farad",
    "inductance": "H* henry",
    "flux density": "T* tesla",
    "charge": "C* coulomb, Ah*",
    "level": "dB decibel, dBm",
}
_PREFIXES = {"giga": "G", "mega": "M", "kilo": "k", "hecto": "h", "centi": "c", "milli": "m"}
_PREFIXES |= {"micro": "μ", "nano": "n", "pico": "p", "femto": "f", "": ""}
_POWERS = {"square": "2", "squared": "2", "sq": "2", "cubic": "3", "cubed": "3"}
_SHORTHANDS = {r"(?<=N)(?=mm?\b)": " ", r"(?<=\bm)l\b|\bl\b": "L", r"\bN ?(/ ?mm2|mm-2)$": "MPa"}
_ALL_OF_A_KIND = r"values?|dimensions?|distances?|sizes?|coordinates?|loads?|stress(es)?"
_COUNTED = {"atom", "at", "cell", "unit", "fu", "site", "formula", "rev", "cycle"}
_FACTOR = re.compile(
    r"\s*(?P<over>/|\bper\b)?[\s(]*(?P<word>a0|°?[^\W\d_]+|[°%])(?P<power>-?\d)?\)?"
)
_BRACKETS = re.compile(r"\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])")
_SUFFIX = re.compile(r"(?<=\w)(?: in |\s*/\s+|, |_(?!in$|min$|day$|year$)(?=\w\w))([^\s_]+)$")


def _spellings() -> tuple[dict[str, str], dict[str, str]]:
    """The symbol for each spelling, and the quantity of each symbol."""
    symbols: dict[str, str] = {}
    quantities = {}
    for quantity, entries in _UNITS.items():
        for first, *names in map(str.split, entries.split(",")):
            for long, short in _PREFIXES.items() if "*" in first else [("", "")]:
                symbol = short + first.rstrip("*")
                quantities[symbol] = quantity
                symbols |= {symbol: symbol, symbol.replace("μ", "u"): symbol}
                for name in (*names, *[first] * (len(first) > 2 and "*" not in first)):
                    symbols |= {(long + name + s).lower(): symbol for s in ("", "s")}
    return symbols, quantities


_SYMBOLS, _QUANTITIES = _spellings()


def symbol_of(word: str) -> str | None:
    """The symbol of a single unit. Case matters in symbols, as in mPa and MPa, but not in names."""
    return _SYMBOLS.get(word) or (_SYMBOLS.get(word.lower()) if len(word) > 2 else None)


def quantity_of(word: str) -> str | None:
    """What a single unit measures, such as "length"."""
    return _QUANTITIES.get(symbol_of(word) or "")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("º", "°")
    text = re.sub(r"(?i)(deg(ree)?s?\.?|°) *(?=(C|F|celsius|fahrenheit)\b)", "°", text)
    text = re.sub(r"\*\*|[\^{}]|°(?=(?i:celsius|fahrenheit))", "", text).strip()
    for shorthand, meaning in _SHORTHANDS.items():
        text = re.sub(shorthand, meaning, text)
    return text


def _factors(text: str) -> tuple[tuple[str, int], ...] | None:
    """A unit as sorted pairs of symbol and power, or None if it is no product of known units."""
    text = _plain(text).replace("f.u.", "fu")
    if not re.fullmatch(r"1?[\s.*·⋅-]*", _FACTOR.sub("", text)):
        return None
    factors: list[tuple[str, int]] = []
    sign, power = 1, 1
    for match in _FACTOR.finditer(text):
        word, sign = match["word"], -1 if match["over"] else sign
        if word.lower() in _POWERS and word.endswith("d") and factors:
            factors[-1] = factors[-1][0], factors[-1][1] * int(_POWERS[word.lower()])
        elif word.lower() in _POWERS:
            power = int(_POWERS[word.lower()])
        elif symbol := symbol_of(word) or (factors and word.lower() in _COUNTED and word.lower()):
            factors.append((str(symbol), sign * power * int(match["power"] or 1)))
            power = 1
        else:
            return None
    return tuple(sorted(factors)) or None


def is_unit(text: str) -> bool:
    """Whether text is a known unit, or a product or ratio of them, such as "kg/m³"."""
    return len(text) < 40 and _factors(text) is not None


def same_unit(first: str, second: str) -> bool:
    """Whether two spellings, such as "N/mm²" and "N mm^-2", name one unit."""
    spelled = [_plain(unit).replace(" ", "") for unit in (first, second)]
    if {*spelled} in ({"C", "°C"}, {"F", "°F"}):
        return True
    return (_factors(first) or spelled[0]) == (_factors(second) or spelled[1])


def _kind(unit: str) -> tuple[tuple[str, int], ...] | None:
    """What a unit measures, which is the same for mm and in."""
    factors = _factors(unit)
    return factors and tuple(sorted((_QUANTITIES.get(s, s), power) for s, power in factors))


def is_general(subject: str) -> bool:
    """Whether words such as "lengths" speak of every column of some kind."""
    pattern = rf"(?i)\b({_ALL_OF_A_KIND}|({'|'.join(_UNITS)})s?|energies)$"
    return re.search(pattern, subject) is not None


def split_unit(name: str) -> tuple[str, str]:
    """A column's name without the unit that it holds in brackets, and that unit or ""."""
    for match in reversed(list(_BRACKETS.finditer(name))):
        unit = (match[1] or match[2] or "").strip()
        set_apart = match[2] is not None and match[0][0] == " " and not unit[:1].isdigit()
        if match.start() and (set_apart or is_unit(unit) or unit == "-"):
            return name[: match.start()] + name[match.end() :], unit.strip("-")
    return name, ""


def suffix_unit(name: str) -> str:
    """The unit that ends a name such as "depth_mm" or "T / K", or ""."""
    match = _SUFFIX.search(name)
    if match is None or not is_unit(match[1]):
        return ""
    before = name[: match.start()].split("_")[1:][-1:]  # the rest of a longer unit, as in kg_m3
    return "" if any(w in ("per", *_POWERS) or is_unit(w) for w in before) else match[1]


@record("units")
@dataclass(frozen=True)
class Units:
    """The units of columns, by name, and `general` ones, such as m for "Length unit: m"."""

    columns: Mapping[str, str] = field(default_factory=dict)
    general: Mapping[str, str] = field(default_factory=dict)

    def label(self, name: str) -> str:
        """The name with its unit, for an axis or a table."""
        unit = self.columns.get(name)
        shown = not unit or unit in (split_unit(name)[1], suffix_unit(name))
        return name if shown else f"{name} ({unit})"

    def in_words(self) -> str:
        stated = [*self.columns.items(), *self.general.items()]
        return ", ".join(f"{name} in {unit}" for name, unit in stated)

    def joined(self, new: Units, source: str) -> Units:
        """These units with those of a further table, which is refused if they differ."""
        only_old = {k: unit for k, unit in self.columns.items() if k not in new.columns}
        only_new = {k: unit for k, unit in new.columns.items() if k not in self.columns}
        pairs = [
            (name, theirs[name], name, mine[name])
            for mine, theirs in ((self.columns, new.columns), (self.general, new.general))
            for name in mine
            if name in theirs
        ]
        # A general unit applies to whatever is of its kind. One of unknown kind may apply to all.
        for mine, theirs in ((only_old, new.general), (self.general, {**only_new, **new.general})):
            pairs += [
                (name, unit, known, own)
                for name, unit in theirs.items()
                for known, own in mine.items()
                if self.general.get(name) != unit
                and is_general(name if name in new.general else known)
                and (_kind(unit) == _kind(own) or (name in new.general and not _kind(unit)))
            ]
        for name, unit, known, own in pairs:
            if not same_unit(unit, own):
                raise TableError(
                    f"{source} gives {name!r} in {unit}, but the study has {known!r} in {own}; "
                    "units are never converted, so convert the table"
                )
        return Units({**new.columns, **self.columns}, {**new.general, **self.general})
