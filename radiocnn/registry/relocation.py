"""Follows a ``$RADIOCNN_HOME`` that was moved or copied. MLflow stores absolute paths, and has no call to mend them."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

_PLACES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_artifacts(store: Path, recorded_uri: str, folder: Path) -> None:
    """Point the SQLite ``store`` at the artifacts in ``folder``, if that is where those at ``recorded_uri`` went.

    A store that lies apart from them may serve several homes, and so follows only when the old folder is gone.
    """
    if recorded_uri == folder.as_uri() or not recorded_uri.startswith("file:"):
        return
    signs = folder.exists(), not os.path.exists(url2pathname(urlsplit(recorded_uri).path))
    if not (any(signs) if store.resolve().parent == folder.parent else all(signs)):
        return
    with closing(sqlite3.connect(store)) as database, database:
        for table, column in _PLACES:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": recorded_uri, "new": folder.as_uri()},
            )
