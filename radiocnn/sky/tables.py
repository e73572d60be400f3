"""Users' tables: FITS, VOTable, ECSV and delimited text, with columns found by name."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.io import registry
from astropy.table import Table

from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.units import ujy_per_unit

_HEADER_LINES = 500
_BRACKETED_UNIT = re.compile(r"^(.+?)\s*[\[(]([^\[(]*)[\])]$")
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!
_MISSING = ("", "nan", "null", "none", "na", "n/a", "#n/a", "--", "-", "\\n")


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _split_unit(title: str) -> tuple[str, str]:
    found = _BRACKETED_UNIT.match(title.strip())
    return (found[1], found[2]) if found else (title.strip(), "")


@dataclass(frozen=True, eq=False)
class Columns:
    """A table whose index is the line (text) or row (others) that each entry came from."""

    name: str
    frame: pd.DataFrame
    units: dict[str, str]
    decimal_comma: bool = False

    def find(self, names: Sequence[str]) -> str | None:
        """The first column with one of these names, whatever its case, spaces and underscores."""
        for name in names:
            matches = [title for title in self.frame if _key(title) == _key(name)]
            if len(matches) > 1 and name not in matches:
                raise Refusal(f"{self.name} has several columns named like {name}; rename all but one.")
            if matches:
                return name if name in matches else matches[0]
        return None

    def text(self, title: str) -> pd.Series:
        """A column as stripped text, with NaN for missing entries."""
        text = self.frame[title].astype("string").str.strip().str.replace("\u2212", "-")
        text = text.mask(text.str.lower().isin(_MISSING))
        return text.str.replace(",", ".") if self.decimal_comma else text

    def numbers(self, title: str) -> np.ndarray:
        """A column as floats, with NaN for missing entries."""
        if pd.api.types.is_numeric_dtype(self.frame[title]):
            return self.frame[title].to_numpy(float, na_value=np.nan)
        text = self.text(title)
        values = pd.to_numeric(text, errors="coerce")
        self.require(title, ~(values.isna() & text.notna()).to_numpy(), "is not a number")
        return values.to_numpy(float, na_value=np.nan)

    def require(self, title: str, good: np.ndarray, fault: str) -> None:
        if not good.all():
            bad = self.frame[title][~good]
            raise Refusal(f"{self.name}, row {bad.index[0]}: {title} '{bad.iloc[0]}' {fault}; mend or remove that row.")

    def flux_ujy(self, stems: Sequence[str]) -> np.ndarray | None:
        """A flux column, with its unit from the table or from the end of its name (``flux_uJy``)."""
        for suffix in ("", "Jy", "mJy", "uJy"):
            if title := self.find([stem + suffix for stem in stems]):
                if (scale := ujy_per_unit(suffix or self.units.get(title, ""))) is None:
                    raise Refusal(f"{self.name} gives no flux unit for {title}; name the column like {title}_uJy.")
                values = self.numbers(title)
                self.require(title, (values > 0) & np.isfinite(values), "is not a positive flux")
                return values * scale
        return None


def with_flux_units(stems: Sequence[str]) -> list[str]:
    return [stem + suffix for stem in stems for suffix in ("", "Jy", "mJy", "uJy")]


def read_columns(source: str | Path | Table, kind: str, expected: Sequence[str], numeric: bool = True) -> Columns:
    """Read a table. In text, the header is the last line before the data that names an ``expected`` column.

    In a ``numeric`` table, a row without numbers under the header holds the units.
    """
    if isinstance(source, Table):
        return _from_table(source, f"The {kind}")
    with reading(source, kind), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with open(source, "rb") as file:
            formats = registry.identify_format("read", Table, str(source), file, [], {})
        for known in ("fits", "votable", "ascii.ecsv"):
            if known in formats:
                options = {"use_names_over_ids": True} if known == "votable" else {}
                return _from_table(Table.read(source, format=known, **options), str(source))
        return _from_text(Path(source).read_text("utf-8-sig", errors="replace"), str(source), expected, numeric)


def _from_table(table: Table, name: str) -> Columns:
    table = table[[title for title in table.colnames if table[title].ndim == 1]]
    table.convert_bytestring_to_unicode()
    frame = table.to_pandas(index=False)
    frame.index += 1
    return Columns(name, frame, {title: str(table[title].unit or "") for title in table.colnames})


def _from_text(text: str, name: str, expected: Sequence[str], numeric: bool) -> Columns:
    lines = text.splitlines()
    wanted = {_key(title) for title in expected}
    header = None
    for number, line in enumerate(lines[:_HEADER_LINES]):
        line = line.lstrip("#\\ ")
        separator = max(",;\t|", key=line.count)
        separator = separator if separator in line else r"\s+"
        titles = [
            title.strip("\"' ")
            for title in re.split(re.escape(separator) if len(separator) == 1 else separator, line.strip(" "))
        ]
        if wanted & {_key(_split_unit(title)[0]) for title in titles}:
            header = number, separator, titles
        elif header and (_holds_data(lines[number]) or not numeric):
            break
    if header is None:
        raise Refusal(f"{name} has no header line with a column named like {expected[0]}; add one.")
    start, separator, titles = header
    repeated = lines[start].strip()
    rows = {n + 1: line for n, line in enumerate(lines[start + 1 :], start + 1) if line.strip(",;|\t\"' ")}
    rows = {n: line for n, line in rows.items() if line.strip() != repeated}
    units = [_split_unit(title)[1] for title in titles]
    if numeric and (first := next(iter(rows), None)) and not _holds_data(rows[first].lstrip("#")):
        units = _units_row(lines[start], rows.pop(first), separator, titles)
    rows = {n: line for n, line in rows.items() if not _COMMENT.match(line)}
    titles = [_split_unit(title)[0] for title in titles]
    if len(twice := [title for title in titles if _key(title) in wanted and titles.count(title) > 1]):
        raise Refusal(f"{name} has two columns named {twice[0]}; rename one.")
    frame = _parse_rows(rows, separator, len(titles), name).set_axis(titles, axis="columns")
    frame = frame.loc[:, ~frame.columns.duplicated()]
    return Columns(name, frame, dict(zip(titles, units, strict=False)), decimal_comma=separator != ",")


def _holds_data(line: str) -> bool:
    return not _COMMENT.match(line) and bool(re.search(r"(^|[\s,;|\"'])[-+\u2212]?[.,]?\d", line.replace("-1", " ")))


def _units_row(header: str, row: str, separator: str, titles: list[str]) -> list[str]:
    if len(separator) == 1:
        return [unit.strip("#[]()\"' ") for unit in row.split(separator)]
    units = row.lstrip("# ").split()
    if len(units) != len(titles):  # Selavy leaves gaps, and aligns each unit with the end of its column's name
        ending_at = {found.end(): found[0] for found in re.finditer(r"\S+", row)}
        units = [ending_at.get(found.end(), "") for found in re.finditer(r"[^\s#]+", header)]
    return [unit.strip("[]()") for unit in units]


def _parse_rows(rows: dict[int, str], separator: str, n_columns: int, name: str) -> pd.DataFrame:
    if len(separator) > 1 and len({len(line.split()) for line in rows.values() if '"' not in line}) > 1:
        lengths = pd.Series({n: len(line.split()) for n, line in rows.items()})
        odd = lengths.index[lengths != lengths.mode()[0]][0]
        raise Refusal(f"{name}, row {odd}: the number of values differs from the other rows'; mend or remove that row.")
    # Spare columns catch rows that are longer than the header, as unquoted decimal commas make them.
    frame = pd.read_csv(
        io.StringIO("\n".join(rows.values())),
        sep=separator,
        names=range(n_columns + 8),
        skipinitialspace=True,
        low_memory=False,
    )
    frame.index = list(rows)[: len(frame)]
    if (spilled := frame.iloc[:, n_columns:].notna().any(axis="columns")).any():
        raise Refusal(
            f"{name}, row {spilled.idxmax()}: there are more values than column names; mend or remove that row."
        )
    return frame.iloc[:, :n_columns]
