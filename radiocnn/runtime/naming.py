"""Files as shared reports give them: by name and digest, never by where they lay."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

WHOLE_FILE_BYTES = 2**25
_FIRST_BYTES, _N_SAMPLES, _SAMPLE_BYTES = 2**20, 64, 2**16
_STARTS, _ENDS = r"(?<![^\s'\"(=])", r"(?=[.,;:]?(?:[\s'\")]|$))"
_FOLDERS = re.compile(rf"{_STARTS}/(?:[^\s/'\"]+/)+(?=[^\s/'\"])")
_USERS_TEXT = ("where",)  # a slash in it divides


def file_digest(path: str | Path) -> str | None:
    """SHA-256 of a file, or None if it cannot be read.

    Above 32 MiB it covers the size, the first MiB and 64 evenly spaced pieces of 64 KiB, of which one ends the file.
    """
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if size <= WHOLE_FILE_BYTES:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        state = hashlib.sha256(f"{size};".encode() + file.read(_FIRST_BYTES))
        for i in range(1, _N_SAMPLES + 1):
            file.seek((size - _SAMPLE_BYTES) * i // _N_SAMPLES)
            state.update(file.read(_SAMPLE_BYTES))
    return f"sampled-sha256:{state.hexdigest()}"


def is_path(text: str) -> bool:
    """Whether text of unknown meaning names a file. A plain word does not, whatever the current folder holds."""
    return os.path.isabs(text) or (("." in text or "/" in text) and os.path.isfile(text))


class Names:
    """Short names for some files: each one's own, after as many of its folders as tell it from its namesakes."""

    def __init__(self, paths: Iterable[str | Path]) -> None:
        places = {str(path): Path(os.path.abspath(path)) for path in paths}
        namesakes = defaultdict(set)
        for place in places.values():
            namesakes[place.name].add(place)
        short = {place: name for group in namesakes.values() for place, name in _told_apart(group).items()}
        self._names = {
            spelling: short[place]
            for text, place in places.items()
            for spelling in (os.path.realpath(text), str(Path(text).absolute()), str(Path(text)))
        } | {text: short[place] for text, place in places.items()}
        spellings = sorted((text for text in self._names if "/" in text), key=len, reverse=True)
        self._in_text = re.compile(rf"{_STARTS}(?:{'|'.join(map(re.escape, spellings)) or '(?!)'}){_ENDS}")

    def __getitem__(self, path: str | Path) -> str:
        return self._names[str(path)]

    def shorten(self, value: Any) -> Any:
        """Text, or lists and mappings of it, with these files by name, and any other absolute path cut to its end."""
        if isinstance(value, Mapping):
            return {
                self.shorten(key): item if key in _USERS_TEXT else self.shorten(item) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.shorten(item) for item in value]
        if not isinstance(value, str):
            return value
        return self._names.get(value) or _FOLDERS.sub("", self._in_text.sub(lambda found: self[found[0]], value))


def without_paths(value: Any) -> Any:
    """A name, or lists and mappings of names and sentences, with every absolute path cut to a name."""
    return Names(text for text in texts_in(value) if os.path.isabs(text)).shorten(value)


def texts_in(value: Any) -> Iterator[str]:
    """Every string of nested lists and mappings, less sentences that are filed under the path they start with."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from [key] if os.path.isabs(str(key)) else texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


def _told_apart(places: set[Path]) -> dict[Path, str]:
    depth = 1
    while True:
        names = {place: "/".join(place.parts[1:][-depth:]) for place in places}
        if len(set(names.values())) == len(places) or depth > max(len(place.parts) for place in places):
            return names
        depth += 1
