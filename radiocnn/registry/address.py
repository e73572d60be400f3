"""``MLFLOW_TRACKING_URI``, which may hold a password."""

import os
import re

from radiocnn.runtime.refusal import Refusal

_SCHEME = re.compile(r"[A-Za-z][\w+.-]*://|databricks$|databricks-uc$|file:/|\.{0,2}/")
_PARTS = re.compile(r"([\w+.-]+://)(?:[^?;]*@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?)(?:[/?;#][^@]*)?")
_AT_AFTER_HOST = re.compile(r"https?://[^/?#]*[/?#].*@", re.DOTALL)


def tracking_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def require_well_formed(uri: str) -> None:
    """Refuse a URI in which MLflow would take a password for a folder, or for part of another machine's address."""
    if not _SCHEME.match(uri):
        raise Refusal("MLFLOW_TRACKING_URI names no scheme; start it with one such as https:// or postgresql://.")
    if _AT_AFTER_HOST.match(uri):
        raise Refusal(
            "The password in MLFLOW_TRACKING_URI holds /, # or ?; percent-encode it, or give it in "
            "MLFLOW_TRACKING_PASSWORD."
        )


def store_name(uri: str) -> str:
    """For messages: only the scheme, host and port, and only where they cannot be part of a password."""
    parts = _PARTS.fullmatch(uri)
    return f"The MLflow store at {parts[1]}{parts[2]}" if parts else "The MLflow store"
