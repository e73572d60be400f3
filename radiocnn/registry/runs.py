"""MLflow runs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from radiocnn.registry.connection import connected, experiment_id
from radiocnn.runtime.naming import without_paths

_LONGEST_VALUE = 5000


@dataclass(frozen=True)
class Run:
    id: str

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        with connected() as client:
            from mlflow.entities import Param

            # MLflow refuses to change a parameter, and a job may resume under another file name.
            new = parameters.keys() - client.get_run(self.id).data.params.keys()
            client.log_batch(
                self.id, params=[Param(key, without_paths(str(parameters[key]))[:_LONGEST_VALUE]) for key in new]
            )

    def log_curves(self, curves: Mapping[str, Sequence[float]]) -> None:
        with connected() as client:
            from mlflow.entities import Metric

            now = int(1000 * time.time())
            for name, values in curves.items():
                client.log_batch(
                    self.id, metrics=[Metric(name, float(value), now, step) for step, value in enumerate(values)]
                )

    def log_folder(self, folder: Path, name: str) -> None:
        with connected() as client:
            client.log_artifacts(self.id, str(folder), name)


@contextmanager
def recording(name: str, parent: Run | None = None, memo: Path | None = None) -> Iterator[Run]:
    """A run that ends with the block. Its id is kept in the file ``memo``, so that a resumed job goes on in it."""
    with connected() as client:
        experiment = experiment_id(client)
        earlier = memo.read_text() if memo and memo.exists() else ""
        if (
            earlier.isalnum()
            and client.search_runs([experiment], f"attributes.run_id = '{earlier}'")
            and not client.search_model_versions(f"run_id = '{earlier}'")  # a listed model's files are never rewritten
        ):
            run = Run(earlier)
            client.update_run(run.id, "RUNNING")
        else:
            tags = {"mlflow.parentRunId": parent.id} if parent else {}
            run = Run(client.create_run(experiment, tags=tags, run_name=name).info.run_id)
    if memo:
        memo.write_text(run.id)
    status = "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Exception as error:
        status = "FAILED"
        with connected() as client:
            client.set_tag(run.id, "error", str(error)[:_LONGEST_VALUE])
        raise
    finally:
        with connected() as client:
            client.set_terminated(run.id, status)
