"""Registered models: versions and aliases. A model is a plain folder among its run's artifacts."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from radiocnn.registry import flavour
from radiocnn.registry.connection import connected, experiment_id, may_hold_models
from radiocnn.registry.runs import Run
from radiocnn.runtime.refusal import Refusal

DEFAULT_ALIAS = "champion"
_NAME = r"[A-Za-z0-9][\w.+-]{0,99}"
_REFERENCE = re.compile(rf"(?:models:/)?({_NAME})(?:@([\w-]+)|/(\d+))?")
_FOLDER = "model"
_PROVISIONAL, _PROMOTED = "provisional", "promoted"  # tags of a version


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    aliases: tuple[str, ...]
    created: datetime
    tags: dict[str, str]
    run_id: str

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def require_name(name: str, alias: str | None = None) -> None:
    if alias is not None and (not re.fullmatch(r"[\w-]+", alias) or re.fullmatch(r"(?i)latest|v\d+", alias)):
        raise Refusal(f"'{alias}' cannot be an alias; use a word such as {DEFAULT_ALIAS}.")
    if not re.fullmatch(_NAME, name):
        raise Refusal(f"'{name}' cannot name a model; give --name letters, digits, dots and dashes.")


def register(run: Run, folder: Path, name: str, tags: Mapping[str, str], provisional: bool = False) -> Version:
    """Store a model folder and then list it, so that every listed version loads.

    A name's first version becomes the champion. If that one is ``provisional``, the first that is not takes over.
    """
    run.log_folder(folder, f"{_FOLDER}/{flavour.DATA}")
    with tempfile.TemporaryDirectory() as scratch:
        flavour.write_description(Path(scratch))
        run.log_folder(Path(scratch), _FOLDER)
    with connected() as client:
        from mlflow.exceptions import MlflowException

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{client.get_run(run.id).info.artifact_uri}/{_FOLDER}"
        tags = {**tags, _PROVISIONAL: str(provisional)}
        version = int(client.create_model_version(name, source, run.id, tags).version)
        earlier = [found for found in versions(name) if found.version < version]
        vacant = DEFAULT_ALIAS not in client.get_registered_model(name).aliases
        if vacant or (not provisional and _champion_stands_in(earlier)):
            client.set_registered_model_alias(name, DEFAULT_ALIAS, str(version))
    return next(found for found in versions(name) if found.version == version)


def _champion_stands_in(earlier: list[Version]) -> bool:
    """Whether the first version holds the alias only for want of a better one.

    Once there has been a better one, the holder is the user's choice, even if that was made in MLflow's own pages.
    """
    by_default = bool(earlier) and DEFAULT_ALIAS in earlier[0].aliases and _PROMOTED not in earlier[0].tags
    return by_default and all(map(is_provisional, earlier))


def is_provisional(version: Version) -> bool:
    """Whether it is a quick model. For a version without the tag, its run says so."""
    if _PROVISIONAL in version.tags:
        return version.tags[_PROVISIONAL] == "True"
    with connected() as client:
        query = f"attributes.run_id = '{version.run_id}' and params.quick = 'True'"
        return bool(client.search_runs([experiment_id(client)], query))


def versions(name: str | None = None) -> list[Version]:
    """Oldest first."""
    if not may_hold_models() or (name and not re.fullmatch(_NAME, name)):
        return []
    with connected() as client:
        entries: list[Any] = []
        page = None
        while page is None or page.token:
            page = client.search_model_versions(f"name = '{name}'" if name else None, page_token=page and page.token)
            entries += page
        aliases = {model: client.get_registered_model(model).aliases for model in {entry.name for entry in entries}}
    found = [
        Version(
            entry.name,
            int(entry.version),
            tuple(
                sorted(alias for alias, version in aliases[entry.name].items() if int(version) == int(entry.version))
            ),
            datetime.fromtimestamp(entry.creation_timestamp / 1000, UTC),
            dict(entry.tags),
            entry.run_id,
        )
        for entry in entries
    ]
    return sorted(found, key=lambda version: (version.name, version.version))


def lookup(reference: str) -> Version | None:
    """``name`` is the newest version; ``name@alias`` and ``name/3`` pick one."""
    if not (parts := _REFERENCE.fullmatch(reference)):
        return None
    name, alias, number = parts.groups()
    chosen = [
        v for v in versions(name) if alias in (None, "latest", *v.aliases) and int(number or v.version) == v.version
    ]
    return chosen[-1] if chosen else None


def find(reference: str) -> Version:
    """As ``lookup``, but a model that is not there is refused."""
    if version := lookup(reference):
        return version
    if (parts := _REFERENCE.fullmatch(reference)) and (known := versions(parts[1])):
        choices = [f"{parts[1]}@{alias}" for version in known for alias in version.aliases] + [str(known[-1])]
        raise Refusal(f"There is no model {reference}; try {' or '.join(choices)}.")
    raise Refusal(f"There is no model or model folder {reference}; radiocnn models lists what --model can be.")


def download(version: Version, folder: Path) -> Path:
    with connected() as client:
        from mlflow.artifacts import download_artifacts

        # The client's own method remembers where a run's files were, even after the store has moved.
        source = f"{client.get_run(version.run_id).info.artifact_uri}/{_FOLDER}"
        found = Path(download_artifacts(source, dst_path=str(folder), tracking_uri=client.tracking_uri))
    return found / flavour.DATA if (found / flavour.DATA).is_dir() else found  # 0.1.0 stored the bare folder


def promote(reference: str, alias: str) -> Version:
    version = find(reference)
    require_name(version.name, alias)
    with connected() as client:
        if alias == DEFAULT_ALIAS:
            client.set_model_version_tag(version.name, str(version.version), _PROMOTED, "True")
        client.set_registered_model_alias(version.name, alias, version.version)
    return find(str(version))
