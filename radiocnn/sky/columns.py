"""A table that has been read: columns found by name, as numbers in a stated unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.units import table_unit, ujy_per_unit

MISSING = ("", "nan", "null", "none", "na", "n/a", "#n/a", "--", "-", "\\n")
_FLUX_SUFFIXES = ("", "Jy", "mJy", "uJy")


def name_key(name: str) -> str:
    """What is left of a name without its case, spaces and punctuation."""
    return re.sub(r"[^a-z0-9]", "", re.sub("[µμ]", "u", name).lower())


def with_flux_units(stems: Sequence[str]) -> list[str]:
    return [stem + suffix for stem in stems for suffix in _FLUX_SUFFIXES]


@dataclass(frozen=True, eq=False)
class Columns:
    """A table whose index is the line (text) or row (others) that each entry came from.

    ``keywords`` are what the file states of the whole table, under their ``name_key``. ``systems`` gives the
    coordinate system and equinox that it declares for a column, and ``notes`` a column's description. ``vectors``
    are the columns with several values in a row, for which ``frame`` holds only a placeholder.
    """

    name: str
    frame: pd.DataFrame
    units: dict[str, str]
    keywords: dict[str, str] = field(default_factory=dict)
    systems: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    vectors: frozenset[str] = frozenset()
    decimal_comma: bool = False  # some number in the table has a comma that cannot mark thousands

    def find(self, names: Sequence[str]) -> str | None:
        """The first column with one of these names, whatever its case, spaces and underscores."""
        keys = {title: name_key(title) for title in self.frame}
        for name in names:
            wanted = name_key(name)
            alike = [title for title, key in keys.items() if key == wanted]
            same = [name] if name in alike else [title for title in alike if title.lower() == name.lower()] or alike
            if len(same) > 1:
                raise Refusal(f"{self.name} has several columns named like {name}; rename all but one.")
            if same:
                return same[0]
        return None

    def stated(self, names: Sequence[str]) -> str:
        """The value of the first of these keywords that the table has."""
        return next((value for name in names if (value := self.keywords.get(name_key(name)))), "")

    def is_numeric(self, title: str) -> bool:
        return pd.api.types.is_numeric_dtype(self.frame[title])

    def text(self, title: str) -> pd.Series:
        """A column as stripped text, with NaN for missing entries."""
        if title in self.vectors:
            raise Refusal(
                f"{self.name} has several values in each row of {title}, a vector column; save the one that you "
                "need as a column of its own."
            )
        text = self.frame[title].astype("string").str.strip().str.replace("\u2212", "-")
        return text.mask(text.str.lower().isin(MISSING))

    def numbers(self, title: str) -> np.ndarray:
        """A column as floats, with NaN for missing entries."""
        if self.is_numeric(title):
            values = self.frame[title].to_numpy(float, na_value=np.nan)
            if not self.decimal_comma:
                return values
        text = self.text(title)
        mark = r"\." if self.decimal_comma else ","
        if (unsure := text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+").fillna(False)).any():
            self.require(title, ~unsure.to_numpy(bool), "may mark thousands or decimals", "remove the thousands marks")
        values = decimals(text)
        self.require(title, ~np.isnan(values) | text.isna().to_numpy(), "is not a number")
        return values

    def in_unit(self, title: str, unit: str) -> np.ndarray:
        """A column in ``unit``, which is also the unit of a column that states none."""
        given, wanted = table_unit(self.units.get(title) or unit), table_unit(unit)
        if given is None or not given.is_equivalent(wanted):
            raise Refusal(f"{self.name} gives {title} in '{self.units[title]}', which is no unit like {unit}; mend it.")
        return self.numbers(title) * given.to(wanted)

    def require(self, title: str, good: np.ndarray, fault: str, mend: str = "mend or remove that row") -> None:
        if not good.all():
            bad = self.frame[title][~good]
            value = "" if pd.isna(bad.iloc[0]) else " ".join(str(bad.iloc[0]).split())
            raise Refusal(f"{self.name}, row {bad.index[0]}: {title} '{value}' {fault}; {mend}.")

    def flux_ujy(self, stems: Sequence[str]) -> np.ndarray | None:
        """A flux column, with its unit from the table or from the end of its name (``flux_uJy``)."""
        for suffix in _FLUX_SUFFIXES:
            if title := self.find([stem + suffix for stem in stems]):
                unit = self.units.get(title) or suffix
                if (scale := ujy_per_unit(unit)) is None:
                    found = f"the unknown flux unit '{unit}'" if unit else "no flux unit"
                    raise Refusal(f"{self.name} gives {found} for {title}; name the column like {title}_uJy.")
                if suffix and scale != ujy_per_unit(suffix):
                    raise Refusal(f"{self.name} gives {title} in {unit}, against its name; mend one of the two.")
                values = self.numbers(title)
                self.require(title, (values > 0) & np.isfinite(values), "is not a positive flux")
                return values * scale
        return None


def decimals(text: pd.Series) -> np.ndarray:
    """Numbers with a decimal point or comma, correctly rounded; NaN for anything else."""
    text = text.str.replace(",", ".").str.replace(r"(?<=\d)[Dd](?=[-+]\d+$)", "e", regex=True)
    number = text.str.fullmatch(r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf)").fillna(False)
    return text.where(number, "nan").to_numpy(object).astype(float)
