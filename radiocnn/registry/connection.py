"""The connection to MLflow: the server in ``MLFLOW_TRACKING_URI``, or an embedded SQLite store."""

import logging
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from radiocnn.runtime.output import whole
from radiocnn.runtime.refusal import Interrupted
from radiocnn.runtime.work import home

EXPERIMENT = "radiocnn"
_LONGEST_CAUSE = 250


def _server() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def _own_store() -> Path:
    return home() / "mlflow.db"


def may_hold_models() -> bool:
    """False until there is a store, so that looking for a model does not create one."""
    return _server() is not None or _own_store().exists()


@contextmanager
def connected() -> Iterator[Any]:
    """An ``MlflowClient``. Runs that share the embedded store take turns inside this block."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    uri = _server() or f"sqlite:///{_own_store()}"
    embedded = uri.startswith("sqlite:")
    if embedded:
        home().mkdir(parents=True, exist_ok=True)
    try:
        with _lock(home()) if embedded else nullcontext():
            if not may_hold_models():
                with whole(_own_store()) as draft:  # MLflow cannot mend a store whose tables are half made
                    _client(f"sqlite:///{draft}")
            yield _client(uri)
    except (MlflowException, SQLAlchemyError) as error:
        if embedded:
            raise Interrupted(
                f"The MLflow store at {uri} failed ({_first_cause(error)}); mend that and run the same command again."
            ) from error
        parts = urlsplit(uri)  # named without its password, and MLflow's own message would repeat that
        place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        code = getattr(error, "error_code", type(error).__name__)
        raise Interrupted(f"The MLflow store at {place} failed ({code}); check MLFLOW_TRACKING_URI.") from error


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else textwrap.shorten(str(error), _LONGEST_CAUSE)


@cache
def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "mlflow.lock")


@cache
def _client(uri: str) -> Any:
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


def experiment_id(client: Any) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(EXPERIMENT) is None:
        remote = (_server() or "").startswith(("http", "databricks"))
        try:
            client.create_experiment(EXPERIMENT, None if remote else (home() / "artifacts").as_uri())
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was first
                raise
    return str(client.get_experiment_by_name(EXPERIMENT).experiment_id)
