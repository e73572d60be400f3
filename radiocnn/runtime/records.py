"""Frozen dataclasses to JSON and arrays, and back. Only the declared field types are ever built."""

import dataclasses
import types
import typing
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
WHEN_ABSENT = "when absent"  # in a field's metadata: what it was in the records that were written before it existed


def to_record(value: Any, arrays: Arrays, key: str) -> Any:
    """The JSON form of ``value``. Its arrays go into ``arrays``, under names that start with ``key``."""
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: to_record(getattr(value, f.name), arrays, f"{key}.{f.name}") for f in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, **fields}
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if isinstance(value, tuple):
        return [to_record(item, arrays, f"{key}.{i}") for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def from_record(kind: Any, record: Any, arrays: Arrays) -> Any:
    """Rebuild a value whose declared type is ``kind``. Fields that a record lacks take their defaults."""
    if record is None:
        return None
    if isinstance(kind, types.UnionType):
        options = [option for option in typing.get_args(kind) if option is not type(None)]
        if len(options) > 1:
            options = [option for option in options if option.__name__ == record["type"]]
        return from_record(options[0], record, arrays)
    if kind is np.ndarray:
        return arrays[record["array"]]
    if typing.get_origin(kind) is tuple:
        return tuple(from_record(typing.get_args(kind)[0], item, arrays) for item in record)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        if record.get("type", kind.__name__) != kind.__name__:
            raise ValueError(f"it has a {record['type']} where a {kind.__name__} belongs")
        hints = typing.get_type_hints(kind)
        absent = {f.name: f.metadata[WHEN_ABSENT] for f in dataclasses.fields(kind) if WHEN_ABSENT in f.metadata}
        given = {name: from_record(hints[name], item, arrays) for name, item in record.items() if name != "type"}
        return kind(**absent | given)
    return record
