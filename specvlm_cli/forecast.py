"""Says before any download what a run will fetch, whether its models fit, and about how long it will take."""

from collections.abc import Mapping

from specvlm_cli.backends.base import Outlook
from specvlm_cli.backends.local.checkpoint import require_disk_space
from specvlm_cli.units import about, gib


def model_line(model: str, outlook: Outlook) -> str:
    if outlook.download_bytes == 0:
        return f"{model} is on disk; {outlook.fit}"
    size = "size unknown" if outlook.download_bytes is None else gib(outlook.download_bytes)
    return f"{model} will be fetched ({size}); {outlook.fit}"


def time_line(rows: int, seconds: float, more_may_come: bool = False) -> str:
    which = f"{'the first ' * more_may_come}{rows:,} row{'s' * (rows != 1)}"
    return f"{which} will take {about(seconds)} after any download, by a rough estimate"


def require_space(outlooks: Mapping[str, Outlook]) -> None:
    if total := sum(outlook.download_bytes or 0 for outlook in outlooks.values()):
        require_disk_space(total)
