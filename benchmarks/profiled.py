"""The `specvlm` command, whose summary also says where the time went. It suits a CPU, where calls block."""

import os

# As the command does before torch and transformers are imported.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import time
from collections import defaultdict
from typing import Any

from specvlm_cli.backends.local.backend import LocalBackend
from specvlm_cli.backends.local.engine.passes import Passes
from specvlm_cli.backends.local.engine.vision import Vision
from specvlm_cli.cli.app import main
from specvlm_cli.requests.resources import RunStats

PARTS = {
    "loading": (LocalBackend, "move_in"),
    "vision": (Vision, "features"),
    "prefills": (Passes, "prefill"),
    "decoding": (Passes, "decode"),
}

spent: dict[str, float] = defaultdict(float)


def clock(part: str, owner: type, name: str) -> None:
    method = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = method(*arguments)
        spent[part] += time.perf_counter() - started
        return result

    setattr(owner, name, timed)


if __name__ == "__main__":
    for part, (owner, name) in PARTS.items():
        clock(part, owner, name)
    summary = RunStats.summary
    RunStats.summary = lambda self: summary(self) | {"spent": spent}  # type: ignore[method-assign]
    main()
