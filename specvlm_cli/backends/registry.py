"""Finds a model's backend from the scheme that starts its name."""

from specvlm_cli.backends.base import Backend, Resources
from specvlm_cli.backends.local.backend import LocalBackend

SCHEMES: dict[str, type[Backend]] = {}


def backend_type(model: str) -> type[Backend]:
    scheme, colon, _ = model.partition(":")
    return SCHEMES.get(scheme, LocalBackend) if colon else LocalBackend


def open_backend(model: str, resources: Resources) -> Backend:
    return backend_type(model)(model, resources)
