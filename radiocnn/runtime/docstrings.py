"""NumPy-style docstrings: reading their parameters, and adding those that several functions share."""

import inspect
import re
from collections.abc import Iterable

_SECTION = r"^{}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)"


def entries(docstring: str, section: str = "Parameters") -> dict[str, str]:
    """Each entry of a section, with its first line, by the name that it describes."""
    found = re.search(_SECTION.format(section), inspect.cleandoc(docstring) + "\n", re.MULTILINE | re.DOTALL)
    parts = re.findall(r"^\w.*\n(?:    .*\n)*", found[1] if found else "", re.MULTILINE)
    return {part.split()[0]: part for part in parts}


def completed(docstring: str, names: Iterable[str], shared: str) -> str:
    """``docstring`` with an entry for each of ``names``, in that order. Those that it lacks come from ``shared``."""
    docstring = inspect.cleandoc(docstring) + "\n"
    known, others = entries(shared) | entries(docstring), entries(docstring, "Other Parameters")
    section = "Parameters\n----------\n" + "".join(known[name] for name in names if name not in others) + "\n"
    pattern = _SECTION.format("Parameters") if entries(docstring) else r"^(?=\w[\w ]*\n-+\n)|\Z"
    return re.sub(pattern, lambda _: section, docstring, count=1, flags=re.MULTILINE | re.DOTALL)
