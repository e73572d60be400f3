"""Row selections such as ``0.5 < z < 1 and K < 24``. They are parsed, never run as code."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.columns import Columns

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}


def select(columns: Columns, where: str) -> np.ndarray:
    """Which rows pass ``where``.

    As in SQL, a comparison with a missing value is unknown, so is its negation, and only rows for which the whole
    condition is true are kept. pandas's nullable arrays follow those rules. Constants stay Python's own numbers, so
    that they take the type of the column that they meet.
    """

    def title_of(node: ast.Name) -> str:
        if (title := columns.find([node.id])) is None:
            raise Refusal(f"{columns.name} has no column {node.id}; change --where.")
        return title

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float()):
                return node.value
            case ast.Name():
                return _typed(columns, title_of(node))
            case ast.UnaryOp(op=ast.Not()):
                return ~truth(node.operand)
            case ast.UnaryOp(op=ast.Invert()):
                return ~_condition(value(node.operand))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):  # these bind tighter than comparisons
                return _OPERATORS[type(node.op)](_condition(value(node.left)), _condition(value(node.right)))
            case ast.BinOp():
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.BoolOp():
                return reduce(_OPERATORS[type(node.op)], map(truth, node.values))
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return reduce(operator.and_, (_compare(_OPERATORS[type(op)], *sides(*pair)) for op, pair in pairs))
        raise TypeError(type(node).__name__)

    def truth(node: ast.expr) -> Any:
        return _compare(operator.ne, value(node), 0)

    def sides(*nodes: ast.expr) -> list[Any]:
        """A quoted value meets a column of text as text, and any other as the value that it spells."""
        quoted = [node.value if isinstance(node, ast.Constant) else None for node in nodes]
        if not any(isinstance(text, str) for text in quoted):
            return [value(node) for node in nodes]
        name, text = (nodes[1], quoted[0]) if isinstance(quoted[0], str) else (nodes[0], quoted[1])
        if not isinstance(name, ast.Name):
            raise TypeError("text is compared with a column")
        if columns.is_numeric(title := title_of(name)):
            column, constant = value(name), ast.literal_eval(re.sub(r"^0+(?=\d)", "", str(text).capitalize()))
        else:
            column, constant = columns.text(title).array, text
        return [column if node is name else constant for node in nodes]

    try:
        with np.errstate(all="ignore"):
            chosen = _condition(value(ast.parse(where.strip(), mode="eval").body))
    except (SyntaxError, TypeError, KeyError, ValueError, ArithmeticError, RecursionError) as error:
        raise Refusal(f"--where needs a condition such as '0.5 < z < 1 and K < 24', not '{where}'.") from error
    return chosen.to_numpy(bool, na_value=False)


def _typed(columns: Columns, title: str) -> Any:
    """A column as a nullable array of its own type. Integers are widened, so that arithmetic does not wrap round."""
    column = columns.frame[title]
    if pd.api.types.infer_dtype(column) == "boolean":
        return column.astype("boolean").array
    if column.dtype.kind in "iu":
        return column.astype("UInt64" if column.dropna().gt(2**63 - 1).any() else "Int64").array
    if column.dtype.kind == "f" and column.dtype.itemsize <= 4:
        return pd.array(column.to_numpy(np.float32, na_value=np.nan), "Float32")
    if not columns.is_numeric(title) and (text := columns.text(title)).str.fullmatch(r"-?[0-9]{1,19}").all():
        return pd.array([None if entry is pd.NA else int(entry) for entry in text], "Int64")
    return pd.array(columns.numbers(title), "Float64")


def _compare(test: Callable[..., Any], left: Any, right: Any) -> Any:
    result = _condition(test(left, right)).astype("boolean")
    for side in (left, right):
        if isinstance(side, pd.arrays.FloatingArray):  # 0 / 0 is as unknown as a missing value
            result[np.isnan(side.to_numpy(float, na_value=np.nan))] = pd.NA
    return result


def _condition(value: Any) -> Any:
    if not (isinstance(value, pd.api.extensions.ExtensionArray) and value.dtype.kind == "b"):
        raise TypeError("not a condition on columns")
    return value
