"""Counts what a run did, for its summary."""

import time
from dataclasses import asdict, dataclass, field

from specvlm_cli.requests import Result


@dataclass
class RunStats:
    """Tokens and cost are those of the calls computed in this run."""

    rows: int = 0
    errors: int = 0
    truncated: int = 0
    model_loads: int = 0
    vision_encodes: int = 0
    image_tokens: int = 0  # that those encodes gave
    prefills: int = 0  # the local engine's passes over prompts
    decode_steps: int = 0  # and those that add one token to each reply in the batch
    evictions: int = 0  # rows that left a batch for lack of memory, and went on later
    calls_computed: int = 0
    calls_cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    started: float = field(default_factory=time.monotonic)

    def add_computed(self, result: Result) -> None:
        self.calls_computed += 1
        self.add_usage(result.input_tokens, result.output_tokens, result.cost)

    def add_usage(self, input_tokens: int, output_tokens: int, cost: float) -> None:
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        self.cost += cost

    def summary(self) -> dict[str, float]:
        counts = asdict(self)
        return {"seconds": round(time.monotonic() - counts.pop("started"), 3), **counts}

    def __str__(self) -> str:
        failed = f", {self.errors} failed" if self.errors else ""
        truncated = f"; {self.truncated} replies cut off at the token limit" if self.truncated else ""
        cost = f" for ${self.cost:.4f}" if self.cost else ""
        return (
            f"{self.rows} row{'s' * (self.rows != 1)}{failed} in {time.monotonic() - self.started:.1f} s; "
            f"{self.calls_cached} calls cached, {self.calls_computed} computed{cost}{truncated}"
        )
