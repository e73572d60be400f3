"""Registered models: versions and aliases. A model is a plain folder among its run's artifacts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from radiocnn.registry.connection import connected, may_hold_models
from radiocnn.registry.runs import Run
from radiocnn.runtime.refusal import Refusal

DEFAULT_ALIAS = "champion"
_NAME = r"[A-Za-z0-9][\w.+-]{0,99}"
_REFERENCE = re.compile(rf"(?:models:/)?({_NAME})(?:@([\w-]+)|/(\d+))?")
_FOLDER = "model"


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


def register(run: Run, folder: Path, name: str, tags: Mapping[str, str]) -> Version:
    """Store a model folder and then list it, so that every listed version loads. The first becomes the champion."""
    run.log_folder(folder, _FOLDER)
    with connected() as client:
        from mlflow.exceptions import MlflowException

        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"{client.get_run(run.id).info.artifact_uri}/{_FOLDER}"
        version = client.create_model_version(name, source, run.id, dict(tags)).version
        if DEFAULT_ALIAS not in client.get_registered_model(name).aliases:
            client.set_registered_model_alias(name, DEFAULT_ALIAS, version)
    return next(found for found in versions(name) if found.version == int(version))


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


def find(reference: str) -> Version:
    """``name`` is the newest version; ``name@alias`` and ``name/3`` pick one."""
    if parts := _REFERENCE.fullmatch(reference):
        name, alias, number = parts.groups()
        known = versions(name)
        chosen = [v for v in known if alias in (None, "latest", *v.aliases) and int(number or v.version) == v.version]
        if chosen:
            return chosen[-1]
        if known:
            choices = [f"{name}@{alias}" for version in known for alias in version.aliases] + [str(known[-1])]
            raise Refusal(f"There is no model {reference}; try {' or '.join(choices)}.")
    raise Refusal(f"There is no model or model folder {reference}; radiocnn models lists what --model can be.")


def download(version: Version, folder: Path) -> Path:
    with connected() as client:
        return Path(client.download_artifacts(version.run_id, _FOLDER, str(folder)))


def promote(reference: str, alias: str) -> Version:
    version = find(reference)
    require_name(version.name, alias)
    with connected() as client:
        client.set_registered_model_alias(version.name, alias, version.version)
    return find(str(version))
