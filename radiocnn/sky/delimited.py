"""Delimited text as people and source finders write it: titles, comments and a row of units round the header.

astropy's and pandas's readers must be told which line is the header, and they drop lines that start with # or follow
a stray quote. This module sorts the lines, and pandas parses the rows.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.columns import MISSING, Columns, name_key
from radiocnn.sky.units import table_unit

_BRACKETED_UNIT = re.compile(r"^(.+?)\s*(?:\[([^\[]*)\]|\(((?:[^()]|\([^()]*\))*)\))$")
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!
_NUMBER = re.compile(r"(^|[\s,;|\"'])[-+\u2212]?[.,]?\d")
_SUMMARY = re.compile(r"(?i)[\s,;|\"]*(grand total|totals?|sum|mean|average):?\"?[\s,;|]")
_RULE = re.compile(r"[-=+:|,;\s]*(---|===)[-=+:|,;\s]*")
_DECIMAL_COMMA = r"[-+\u2212]?(0?,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d+,\d+[eE][-+]?\d+)"
_PROSE = frozenset("and are at by for from in is of the to was were with".split())  # noqa: SIM905
Rows = dict[int, str]  # by line number


@dataclass(frozen=True)
class _Header:
    number: int
    line: str
    separator: str
    titles: tuple[str, ...]
    units: tuple[str, ...]

    @classmethod
    def of(cls, number: int, line: str) -> "_Header":
        text = line.lstrip("#\\ ")
        outside = re.sub(r"\(.*?\)|\[.*?\]", "", text)
        separator = max("\t;|,", key=outside.count)
        if separator in outside:
            cells = _cells(text, separator)
        else:  # a unit in brackets belongs to the name before it
            separator, cells = " ", re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*\(.*?\)+|\s*\[.*?\]|[^\s(\[]+)*', text)
        parts = [_split_unit(cell.strip("\"' ")) for cell in cells]
        return cls(number, line, separator, tuple(part[0] for part in parts), tuple(part[1] for part in parts))

    @property
    def commented(self) -> bool:
        return bool(_COMMENT.match(self.line))

    def places(self, wanted: set[str]) -> list[int]:
        """Where the wanted columns are. A sentence that mentions one has none."""
        if self.separator == " " and _PROSE.intersection(self.titles):
            return []
        return [place for place, title in enumerate(self.titles) if name_key(title) in wanted]

    def fits(self, row: str) -> bool:
        """Selavy leaves its last column, comment, empty."""
        lacking = len(self.titles) - len(_cells(row, self.separator))
        return lacking == 0 or (lacking == 1 and self.titles[-1] == "comment")


def read_delimited(lines: list[str], name: str, expected: Sequence[str], numeric: bool) -> Columns:
    wanted = set(map(name_key, expected))
    rows = {number: line for number, line in enumerate(lines, 1) if line.strip(",;|\t\"' ")}
    header = _find_header(rows, name, expected, numeric)
    keywords = stated_in(line.strip("\"',; \t") for line in lines if _COMMENT.match(line.lstrip('"')))
    rows = {n: line for n, line in rows.items() if n > header.number and line.strip() != header.line.strip()}
    units = _take_units(rows, header, wanted) if numeric else header.units
    rows = _without_comments(rows, header, wanted, name)
    frame = _parse(_whole_records(rows, header, name), header, name, numeric)
    titles = _distinct(header.titles, wanted, name)
    frame = frame.set_axis(titles, axis="columns")
    frame = frame[[title for title, given in zip(titles, header.titles, strict=True) if given or frame[title].count()]]
    texts = (frame[title].astype("string") for title in frame if not pd.api.types.is_numeric_dtype(frame[title]))
    decimal_comma = any(text.str.strip().str.fullmatch(_DECIMAL_COMMA).any() for text in texts)
    return Columns(name, frame, dict(zip(titles, units, strict=False)), keywords, decimal_comma=decimal_comma)


def stated_in(comments: Iterable[str]) -> dict[str, str]:
    """The keywords of comments such as ``# Equinox : 2000.0``."""
    pairs = (re.fullmatch(r"[#\s]*(\w+)\s*[:=]\s*(\S.*?)\s*", str(line)) for line in comments)
    return {name_key(pair[1]): pair[2] for pair in pairs if pair}


def _split_unit(title: str) -> tuple[str, str]:
    found = _BRACKETED_UNIT.match(title)
    return (found[1], (found[2] or found[3] or "").strip("- ")) if found else (title, "")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return re.findall(r'"[^"]*"(?!\S)|\S+', line) if '"' in line else line.split()
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _holds_data(line: str) -> bool:
    return not _COMMENT.match(line) and bool(_NUMBER.search(re.sub(r"\(.*?\)|\[.*?\]", "", line)))


def _find_header(rows: Rows, name: str, expected: Sequence[str], numeric: bool) -> _Header:
    """The line above the data that names an expected column, or else one that has a name for each value."""
    wanted = set(map(name_key, expected))
    named: list[_Header] = []
    above: list[_Header] = []
    unnamed, first_row, n_data = None, "", 0
    for number, line in rows.items():
        header = _Header.of(number, line)
        if header.places(wanted) and (numeric or not named or named[-1].commented):
            named.append(header)
        elif not (_holds_data(line) if numeric else not header.commented):
            above.append(header)
        elif named and (named[-1].separator in line.replace("\t", " ") + line or len(named[-1].titles) == 1):
            first_row = line
            break
        elif (n_data := n_data + 1) > 100:
            break
        else:
            unnamed = unnamed or next((other for other in above if not other.commented and other.fits(line)), None)
            unnamed = unnamed or next((other for other in reversed(above) if other.fits(line)), None)
    if not named:
        if unnamed is None or not numeric or _PROSE.intersection(unnamed.titles):
            raise Refusal(f"{name} has no header line with a column named like {expected[0]}; add one.")
        return unnamed
    named = [header for header in named if header.fits(first_row)] or named
    if plain := [header for header in named if not header.commented]:
        return plain[-1]
    if len({tuple((at, name_key(header.titles[at])) for at in header.places(wanted)) for header in named}) > 1:
        raise Refusal(
            f"{name}, rows {named[0].number} and {named[-1].number}: either could be the header; remove the # from "
            "the one that is."
        )
    return max(named, key=lambda header: sum(map(bool, header.units)))


def _take_units(rows: Rows, header: _Header, wanted: set[str]) -> Sequence[str]:
    """Each column's unit. Rows of units and of dashes are taken out of ``rows``."""
    units, layout = list(header.units), set()
    places = header.places(wanted) or range(len(units))
    for number, line in rows.items():
        cells = _unit_cells(line, header)
        stated = [cells[place] for place in places if place < len(cells) and cells[place]]
        known = [_is_unit(cell) for cell in stated]
        if _COMMENT.match(line):
            is_units = len(cells) == len(units) and (any(known) or (stated and line.lstrip("# -\t,;")[:1] in "[("))
            is_units = is_units and not _PROSE.intersection(cells) and not _holds_data(" ".join(stated))
        else:  # VizieR rules off its units, which may all be blank
            ruled_off = _RULE.fullmatch(rows.get(number + 1, "")) and not _holds_data(" ".join(stated))
            is_units = ruled_off or (any(known) and not any(re.fullmatch(r"[-+\d.,:\s]+", cell) for cell in stated))
        if _RULE.fullmatch(line):
            layout.add(line)
        elif is_units:
            units = [cell or unit for unit, cell in zip(units, [*cells, *[""] * len(units)], strict=False)]
            layout.add(line)
        elif not _COMMENT.match(line):
            break
    for number in [number for number, line in rows.items() if line in layout]:  # joined files repeat them
        del rows[number]
    return units


def _is_unit(cell: str) -> bool:
    if re.search(r"(?i)^[hd]+\W?m+\W?s|^([JB]\d{4}|ICRS)$|deg|jy", cell):
        return True
    return (unit := table_unit(cell)) is not None and unit.is_equivalent(("deg", "m", "sr-1"))


def _unit_cells(line: str, header: _Header) -> list[str]:
    cells = _cells(line.lstrip("# "), header.separator)
    if header.separator == " " and len(cells) != len(header.titles) and ("[" in line or not _COMMENT.match(line)):
        # Selavy leaves gaps, and aligns each unit with the end of its column's name.
        ending_at = {found.end(): found[0] for found in re.finditer(r"\S+", line)}
        cells = [ending_at.get(found.end(), "") for found in re.finditer(r"[^\s#]+", header.line)]
    cells = [re.sub(r"^\[(.*)\]$|^\((.*)\)$", r"\1\2", cell.strip("\"' ")) for cell in cells]
    return ["" if cell.lower().strip("-") in MISSING else cell for cell in cells]


def _without_comments(rows: Rows, header: _Header, wanted: set[str], name: str) -> Rows:
    places, kept = header.places(wanted), {}
    for number, line in rows.items():
        if not _COMMENT.match(line):
            kept[number] = line
        elif places[:1] != [0] and re.match(r"\s*#\S", line) and header.fits(line) and _NUMBER.search(line):
            raise Refusal(
                f"{name}, row {number}: a row that starts with # could be a comment; put its first value in quotes, "
                "or a space after the # if it is one."
            )
        elif kept and len((other := _Header.of(number, line)).places(wanted)) > 1 and other.titles != header.titles:
            raise Refusal(f"{name}, row {number}: another table starts here; save each table as its own file.")
    if kept and _SUMMARY.match(kept[last := max(kept)]):
        raise Refusal(f"{name}, row {last}: the last row sums up the others; remove it.")
    return kept


def _whole_records(rows: Rows, header: _Header, name: str) -> Rows:
    """Join the lines of a quoted value, unless they are rows in their own right that a stray quote would swallow."""
    if not any(line.count('"') % 2 for line in rows.values()):
        return rows
    numbers, lines, records = list(rows), list(rows.values()), {}
    reader, start = csv.reader(lines, delimiter=header.separator, skipinitialspace=True), 0
    for _ in reader:
        record = lines[start : reader.line_num]
        n_values = [len(_cells(line.replace('"', ""), header.separator)) for line in record]
        if sum(n >= len(header.titles) for n in n_values) > 1:
            raise Refusal(f"{name}, row {numbers[start]}: a quote is not closed in its row; close or remove it.")
        records[numbers[start]], start = " ".join(record), reader.line_num
    return records


def _parse(rows: Rows, header: _Header, name: str, numeric: bool) -> pd.DataFrame:
    n_columns = len(header.titles)
    if n_columns == 1 and not numeric:  # a list of file names, which may hold spaces and commas
        return pd.DataFrame([line.strip().strip('"') for line in rows.values()], list(rows), [0], dtype="string")
    for number, line in rows.items():
        if header.separator == " ":
            if not header.fits(line):
                raise Refusal(
                    f"{name}, row {number}: the number of values differs from the {n_columns} names in row "
                    f"{header.number}; mend one of them."
                )
        elif line.count(header.separator) >= n_columns and any(_cells(line, header.separator)[n_columns:]):
            raise Refusal(f"{name}, row {number}: there are more values than column names; mend or remove that row.")
    widest = max((line.count(header.separator) + 1 for line in rows.values() if header.separator != " "), default=0)
    frame = pd.read_csv(
        io.StringIO("\n".join(rows.values())),
        sep=r"\s+" if header.separator == " " else header.separator,
        names=range(max(n_columns, widest)),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
        dtype=None if numeric else "string",
        keep_default_na=numeric,
        na_values=[""],
        dtype_backend="numpy_nullable",  # so that a column of long integers with a gap stays exact
        float_precision="round_trip",
    )
    if len(frame) != len(rows):
        raise Refusal(f"{name} has a quote that is not closed in its row; close or remove it.")
    return frame.iloc[:, :n_columns].set_axis(list(rows))


def _distinct(titles: Sequence[str], wanted: set[str], name: str) -> list[str]:
    """Repeated names gain underscores, so that none of them is found in place of another."""
    counts, seen, distinct = Counter(titles), Counter[str](), []
    for place, title in enumerate(titles, 1):
        if counts[title] > 1 and name_key(title) in wanted:
            raise Refusal(f"{name} has two columns named {title}; rename one.")
        seen[title] += counts[title] > 1
        distinct.append(title + "_" * seen[title] if title else f"column {place}")
    return distinct
