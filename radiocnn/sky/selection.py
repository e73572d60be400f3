"""Row selections such as ``0.5 < z < 1 and K < 24``. They are parsed, never run as code."""

import ast
import operator
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from radiocnn.runtime.refusal import Refusal
from radiocnn.sky.tables import Columns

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
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
}


def select(columns: Columns, where: str) -> np.ndarray:
    """Which rows pass ``where``. A comparison with a missing value is false."""

    def value(node: ast.expr, as_text: bool = False) -> Any:
        match node:
            case ast.Constant(value=int() | float() | str()):
                return node.value
            case ast.Name():
                if (title := columns.find([node.id])) is None:
                    raise Refusal(f"{columns.name} has no column {node.id}; change --where.")
                return columns.text(title).fillna("").to_numpy(str) if as_text else columns.numbers(title)
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp():
                sides = value(node.left), value(node.right)
                if isinstance(node.op, ast.BitAnd | ast.BitOr) and any(np.asarray(s).dtype != bool for s in sides):
                    raise TypeError("& and | bind tighter than comparisons")
                return _OPERATORS[type(node.op)](*map(np.asarray, sides))
            case ast.BoolOp():
                return _OPERATORS[type(node.op)].reduce([value(part) for part in node.values])  # type: ignore[attr-defined]
            case ast.Compare():
                parts = [node.left, *node.comparators]
                text = any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in parts)
                pairs = pairwise(value(part, text) for part in parts)
                tests = [
                    _OPERATORS[type(op)](a, b) & (a == a) & (b == b) for op, (a, b) in zip(node.ops, pairs, strict=True)
                ]
                return np.logical_and.reduce(tests)
        raise TypeError(type(node).__name__)

    try:
        chosen = np.asarray(value(ast.parse(where.strip(), mode="eval").body))
        if chosen.dtype != bool or chosen.shape != (len(columns.frame),):
            raise TypeError("not a condition on columns")
    except (SyntaxError, TypeError, KeyError, ValueError, RecursionError) as error:
        raise Refusal(f"--where needs a condition such as '0.5 < z < 1 and K < 24', not '{where}'.") from error
    return chosen
