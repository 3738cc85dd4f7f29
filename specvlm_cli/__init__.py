"""specvlm runs Speculative Verdict and self-prophetic decoding. These names are its Python API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from specvlm_cli.api import Settings, draft, evaluate, load_settings, prophesy, score, verdict
    from specvlm_cli.errors import SpecvlmError

__all__ = ["Settings", "SpecvlmError", "draft", "evaluate", "load_settings", "prophesy", "score", "verdict"]


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command does not pay for the API."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from specvlm_cli import api

    return getattr(api, name)
