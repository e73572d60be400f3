"""The errors that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Refusal(Exception):
    """An input that radiocnn will not answer: one sentence naming the file, the cause and the mend."""


class Interrupted(Refusal):
    """The disk, the cluster or the registry failed, and not the input: the same command may succeed next time."""


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Refuse ``path`` if it is missing, or if the library that reads it as a ``kind`` fails in any way."""
    if not Path(path).exists():
        raise Refusal(f"{path} does not exist; check the path of the {kind}.")
    try:
        yield
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # parsers raise every kind of error on damaged files
        cause = " ".join(str(error).split()).split(". ")[0].rstrip(".")[:160] or type(error).__name__
        raise Refusal(f"{path} cannot be read as a {kind} ({cause}).") from error
