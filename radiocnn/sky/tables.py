"""Users' tables. astropy reads every format that describes itself, and ``delimited`` the rest."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import pandas as pd
from astropy.coordinates import SkyCoord
from astropy.io import ascii, fits, votable
from astropy.table import Table

from radiocnn.runtime.refusal import Refusal, reading
from radiocnn.sky.columns import Columns, name_key
from radiocnn.sky.delimited import read_delimited, stated_in
from radiocnn.sky.header import FREQUENCY_KEYS
from radiocnn.sky.held import held_table
from radiocnn.sky.packed import first_bytes, open_fits, open_unpacked, read_text

_BYTE_BY_BYTE = "Byte-by-byte Description of file"
_INHERITED = ("RADESYS", "RADECSYS", "EQUINOX", "EPOCH", *FREQUENCY_KEYS)  # from a FITS file's first header


def read_columns(source: str | Path | Table, kind: str, expected: Sequence[str], numeric: bool = True) -> Columns:
    """Read a table of this ``kind``, plain or compressed.

    The ``expected`` column names pick out the header among the lines of a text file, and the table among several.
    Text that is not ``numeric`` has no row of units, and its entries stay text.
    """
    if isinstance(source := held_table(source), Table):
        return _from_table(source, f"The {kind}")
    name = str(source)
    with reading(source, kind), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = first_bytes(source)
        if start.startswith(b"SIMPLE  ="):
            return _joined(list(_fits_tables(name)), name, expected)
        if b"<VOTABLE" in start:
            return _joined(list(_votables(name)), name, expected)
        if start.startswith(b"PAR1"):
            return _parquet(name)
        if b"\0" in start:
            raise Refusal(f"{name} is not UTF-8 text, FITS, VOTable or Parquet; save the {kind} as one of those.")
        lines = read_text(source).split("\n")
        if ".dat" in Path(source).suffixes:
            lines = _description_in_readme(Path(source)) + lines
        if options := _text_format(lines, Path(source)):
            return _from_table(ascii.read([line for line in lines if line.strip()], guess=False, **options), name)
        return read_delimited(lines, name, expected, numeric)


def _description_in_readme(path: Path) -> list[str]:
    """CDS describes a table's columns in a ReadMe beside it. With those lines on top, it is a journal's table."""
    readme = path.with_name("ReadMe")
    sections = re.finditer(
        rf"(?ms)^{_BYTE_BY_BYTE}s?:([^\n]*)\n(?:.*?^-{{10,}} *\n){{3}}", read_text(readme) if readme.is_file() else ""
    )
    for section in sections:
        if any(fnmatch(path.name.removesuffix(".gz"), listed) for listed in re.split(r"[,\s]+", section[1])):
            return section[0].splitlines()
    return []


def _text_format(lines: list[str], path: Path) -> dict[str, Any] | None:
    """How astropy is to read text that describes its own columns."""
    if lines[0].startswith("# %ECSV"):
        rows = dropwhile(lambda row: row[1].startswith("#"), enumerate(lines, 1))
        if hidden := next((number for number, line in rows if re.match(r"#\S", line)), None):
            raise Refusal(f"{path}, row {hidden}: a row that starts with # would be lost; put that value in quotes.")
        return {"format": "ecsv", "fill_values": [("", "0"), ("null", "0")]}  # Gaia's archive writes null
    if any(line.startswith(_BYTE_BY_BYTE) for line in lines[:1000]):
        return {"format": "mrt"}
    comments = list(takewhile(lambda line: line.startswith("#"), lines))
    if len(comments) > 1 and all(re.match(r"#\s*\d+\s+[A-Za-z]", line) for line in comments):
        return {"format": "sextractor"}
    body = (line.strip() for line in lines if line.strip() and not line.startswith("\\"))
    if re.fullmatch(r"\|.*\|", next(body, "")) and "|" not in next((row for row in body if row[0] != "|"), "|"):
        return {"format": "ipac"}
    return None


def _fits_tables(name: str) -> Iterator[Columns]:
    with open_fits(name) as hdus:
        for hdu in hdus:
            if isinstance(hdu, fits.BinTableHDU | fits.TableHDU) and not hdu.is_image:
                table = Table.read(hdu, unit_parse_strict="silent")
                table.meta = {key: hdus[0].header.get(key) for key in _INHERITED} | table.meta
                units = {column.name: column.unit for column in hdu.columns if column.unit}  # as the file spells them
                columns = _from_table(table, name)
                yield replace(columns, units=units | {title: unit for title, unit in columns.units.items() if unit})


def _votables(name: str) -> Iterator[Columns]:
    with open_unpacked(name) as file:
        document = votable.parse(file, verify="ignore")
    systems = {system.ID: (system.system or "", system.equinox or "") for system in document.iter_coosys()}
    for table in document.iter_tables():
        columns = _from_table(table.to_table(use_names_over_ids=True), name)
        declared = {field.name: systems[field.ref] for field in table.fields if field.ref in systems}
        keywords = {name_key(param.name): f"{param.value} {param.unit or ''}".strip() for param in table.params}
        if len(systems) == 1 and not declared:
            keywords |= zip(("radesys", "equinox"), *systems.values(), strict=True)
        yield replace(columns, systems=declared, keywords=columns.keywords | keywords)


def _parquet(name: str) -> Columns:
    """astropy reads the files that carry units, but fails on the missing strings in others."""
    from pyarrow import parquet, types

    with open_unpacked(name) as file:
        schema = parquet.read_schema(file)
        for key, form in ((b"table_meta_yaml", "parquet"), (b"IVOA.VOTable-Parquet.content", "parquet.votable")):
            if key in (schema.metadata or {}):
                return _from_table(Table.read(file, format=form), name)
        frame = pd.read_parquet(file, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names))
    vectors = frozenset(field.name for field in schema if types.is_nested(field.type))
    return Columns(name, frame.set_axis(frame.index + 1), {}, vectors=vectors)


def _joined(tables: list[Columns], name: str, expected: Sequence[str]) -> Columns:
    """The rows of all the tables that have an expected column."""
    if not tables:
        raise Refusal(f"{name} holds no table; give a file that does.")
    keys = set(map(name_key, expected))
    filled = [table for table in tables if len(table.frame)] or tables[:1]
    useful = [table for table in filled if any(name_key(title.split(".")[-1]) in keys for title in table.frame)]
    first, *others = useful or [max(filled, key=lambda table: len(table.frame))]
    if not others:
        return first

    def layout(table: Columns) -> tuple[Any, ...]:
        return table.units, table.systems, table.stated(["radesys", "radecsys"]), table.stated(["equinox", "epoch"])

    if any(layout(other) != layout(first) for other in others):
        raise Refusal(f"{name} holds {len(useful)} tables whose columns differ; save the one that you need on its own.")
    frame = pd.concat([table.frame for table in useful], ignore_index=True)
    return replace(first, frame=frame.set_axis(frame.index + 1))


def _from_table(table: Table, name: str) -> Columns:
    plain, vectors = Table(), set()
    systems: dict[str, tuple[str, str]] = {}
    for title, column in table.columns.items():
        if isinstance(column, SkyCoord):
            icrs = column.icrs.represent_as("unitspherical")
            plain[f"{title}.ra"], plain[f"{title}.dec"] = icrs.lon.to("deg"), icrs.lat.to("deg")
            systems |= dict.fromkeys([f"{title}.ra", f"{title}.dec"], ("ICRS", ""))
        elif set(column.shape[1:]) - {1}:
            plain[title] = ["..."] * len(table)
            vectors.add(title)
        else:
            plain.add_column(column[(slice(None), *[0] * (len(column.shape) - 1))], name=title, copy=False)
    plain.convert_bytestring_to_unicode()
    frame = plain.to_pandas(index=False)
    units = {title: str(getattr(column, "unit", None) or "").strip("- ") for title, column in plain.columns.items()}
    notes = {
        title: f"{column.info.description or ''} {(column.info.meta or {}).get('ucd', '')}"
        for title, column in plain.columns.items()
    }
    stated = dict(table.meta)
    if isinstance(ipac := stated.get("keywords"), dict):
        stated |= {key: entry.get("value") for key, entry in ipac.items() if isinstance(entry, dict)}
    keywords = stated_in(table.meta.get("comments", []))
    keywords |= {name_key(str(key)): str(value).strip() for key, value in stated.items() if value is not None}
    return Columns(name, frame.set_axis(frame.index + 1), units, keywords, systems, notes, frozenset(vectors))
