"""The connection to MLflow: the server in ``MLFLOW_TRACKING_URI``, or an embedded SQLite store."""

import logging
import os
import sqlite3
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from radiocnn.registry.address import require_well_formed, store_name, tracking_uri
from radiocnn.registry.relocation import follow_artifacts
from radiocnn.runtime.output import whole
from radiocnn.runtime.refusal import Interrupted, Refusal
from radiocnn.runtime.work import home

EXPERIMENT = "radiocnn"
_LONGEST_CAUSE = 250
_SQLITE = "sqlite:///"


def _own_store() -> Path:
    return home() / "mlflow.db"


def _own_artifacts() -> Path:
    return home() / "artifacts"


def may_hold_models() -> bool:
    """False until there is a store, so that looking for a model does not create one."""
    return tracking_uri() is not None or _own_store().exists()


@contextmanager
def connected() -> Iterator[Any]:
    """An ``MlflowClient``. Runs that share the embedded store take turns inside this block."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    uri = tracking_uri() or f"{_SQLITE}{_own_store()}"
    require_well_formed(uri)
    import mlflow  # noqa: F401  (it sets its loggers' levels on import)

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with _embedded(uri) if uri.startswith(_SQLITE) else _remote(uri) as client:
        yield client


@contextmanager
def _embedded(uri: str) -> Iterator[Any]:
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    home().mkdir(parents=True, exist_ok=True)
    try:
        with _lock(home()):
            if not may_hold_models():
                with whole(_own_store()) as draft:  # MLflow cannot mend a store whose tables are half made
                    _client(f"{_SQLITE}{draft}")
            client = _client(uri)
            if experiment := client.get_experiment_by_name(EXPERIMENT):
                store = Path(uri.removeprefix(_SQLITE).partition("?")[0])
                follow_artifacts(store, experiment.artifact_location, _own_artifacts())
            yield client
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        raise Interrupted(
            f"The MLflow store at {uri} failed ({_first_cause(error)}); mend that and run the same command again."
        ) from error


@contextmanager
def _remote(uri: str) -> Iterator[Any]:
    """The libraries' own messages repeat the URI, so they are neither quoted nor chained."""
    try:
        yield _client(uri)
    except ImportError as error:
        raise Refusal(
            f"{store_name(uri)} needs the Python package {error.name or 'of its driver'}; install that, or change "
            "MLFLOW_TRACKING_URI."
        ) from None
    except Exception as error:
        if isinstance(error, Refusal) or (isinstance(error, OSError) and error.errno):  # such as a full disk here
            raise
        code = getattr(error, "error_code", type(error).__name__)
        raise Interrupted(f"{store_name(uri)} failed ({code}); check MLFLOW_TRACKING_URI.") from None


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
        remote = (tracking_uri() or "").startswith(("http", "databricks"))
        try:
            client.create_experiment(EXPERIMENT, None if remote else _own_artifacts().as_uri())
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was first
                raise
    return str(client.get_experiment_by_name(EXPERIMENT).experiment_id)
