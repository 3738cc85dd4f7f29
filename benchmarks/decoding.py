"""Sixteen drafts of uneven lengths on SmolVLM-500M, batched and one at a time."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.timing import seconds
from specvlm_cli.configuration import load_settings
from specvlm_cli.data.pictures import Picture
from specvlm_cli.pipeline import Pipeline
from specvlm_cli.runtime.requests import Generate, ask, user

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
CHART = Path(__file__).parent.parent / "examples" / "charts" / "fruit.png"
LENGTHS = range(128, 256, 8)


def tokens_per_second(lengths: range, batch_size: int, cache: str) -> float:
    picture = Picture.from_file(CHART)
    with Pipeline(load_settings(preset="tiny", batch_size=batch_size, cache=cache)) as pipeline:

        def write(question: str, length: int) -> Generate:
            return Generate(MODEL, (user(picture, f"{question} (batch size {batch_size})"),), length)

        pipeline.runner.complete("warm-up", [ask(write("Hello.", 1))])
        pipeline.runner.backend(MODEL)._engine.vocabulary.ends = set()  # so each draft runs to its length
        drafts = [ask(write(f"Describe this chart in {length} words.", length)) for length in lengths]
        taken = seconds(lambda: pipeline.runner.complete("draft", drafts))
        assert pipeline.tally.output_tokens == sum(lengths) + 1
    return sum(lengths) / taken


def main(every: Annotated[int, typer.Option(help="At batch 1, time only every N-th draft.")] = 1) -> None:
    with TemporaryDirectory() as cache:
        batched = tokens_per_second(LENGTHS, len(LENGTHS), cache)
        single = tokens_per_second(LENGTHS[every // 2 :: every], 1, cache)
    print(f"{batched:.1f} tokens/s batched, {single:.1f} at batch 1: {batched / single:.2f} times as fast")


if __name__ == "__main__":
    typer.run(main)
