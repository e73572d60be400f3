"""A function's parameters, read from its source. Importing it would make ``--help`` wait for the libraries."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from radiocnn.runtime.docstrings import entries

_ROOT = Path(__file__).parents[2]  # holds radiocnn and bayes


@dataclass(frozen=True)
class Parameter:
    """``annotation`` is source text. ``default`` is None unless it is a literal or a named constant."""

    annotation: str
    default: Any
    description: str


def read_signature(module: str, name: str, shared: str) -> tuple[str, dict[str, Parameter]]:
    """A function's summary, and those of its parameters that its "Parameters" or those of ``shared`` describe."""
    function = _definitions(module)[name]
    docstring, signature = ast.get_docstring(function) or "", function.args
    described, for_python = entries(shared) | entries(docstring), entries(docstring, "Other Parameters")
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults + signature.kw_defaults
    return " ".join(docstring.split("\n\n")[0].split()), {
        one.arg: Parameter(ast.unparse(one.annotation), _value(default, module), _plain(described[one.arg]))
        for one, default in zip(signature.args + signature.kwonlyargs, defaults, strict=True)
        if one.arg not in for_python
    }


def _plain(entry: str) -> str:
    text = " ".join(entry.split("\n", 1)[1].split())
    return re.sub(r"``(\w+)``", lambda name: "--" + name[1].replace("_", "-"), text).replace("``", "")


def _value(node: Any, module: str) -> Any:
    if isinstance(node, ast.Name):
        return _value(*_definition(node.id, module))
    if isinstance(node, ast.Attribute):
        owner, module = _definition(ast.unparse(node.value), module)
        return _value(_named(getattr(owner, "body", [])).get(node.attr), module)
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def _definition(name: str, module: str) -> tuple[Any, str]:
    found = _definitions(module).get(name)
    return _definition(name, found.module or "") if isinstance(found, ast.ImportFrom) else (found, module)


@cache
def _definitions(module: str) -> dict[str, Any]:
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return _named(ast.parse(path.read_bytes()).body) if path.is_file() else {}


def _named(statements: list[ast.stmt]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            found |= {alias.name: node for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found[ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)] = node.value
    return found
