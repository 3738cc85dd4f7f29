"""Reads small print on generated posters: with no zoom, with the search model alone, and with its prophet."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from transformers import AutoTokenizer

from benchmarks.timing import breakdown, run_command
from examples.make_posters import make_posters

WAYS = {
    "with the prophet": (),
    "search alone": ("--prophet=none",),
    "no zoom": ("--prophet=none", "--max-turns=1"),
}


def main(
    posters: int = 20,
    seed: int = 0,
    cache: Annotated[
        Path | None, typer.Option(help="Share this cache between the ways: for accuracy only.")
    ] = None,
) -> None:
    with TemporaryDirectory() as scratch:
        questions, output = make_posters(Path(scratch), posters, seed), Path(scratch, "rows.jsonl")
        for name, flags in WAYS.items():
            options = (
                "--preset=tiny",
                "--max-pixels=262144",
                "--cache",
                cache or Path(scratch, name),
                *flags,
            )
            command = "evaluate", questions, "--method=prophesy", "--metric=exact", "-o", output
            run = run_command(*command, *options, module="benchmarks.profiled")
            searches = [json.loads(line)["specvlm"]["search"] for line in output.read_text().splitlines()]
            turns = [turn for search in searches for turn in search["turns"]]
            drafted, accepted = (sum(turn[field] for turn in turns) for field in ("drafted", "accepted"))
            line = f"{name}: {round(run['methods']['prediction']['score'] * posters)} of {posters} right"
            if drafted:
                vetoes = sum(len(turn["vetoed"]) for turn in turns)
                line += f", {accepted} of {drafted} draft tokens accepted, {vetoes} vetoes"
            if cache is None:
                tokenizer = AutoTokenizer.from_pretrained(searches[0]["model"])
                kept = sum(len(tokenizer.tokenize(turn["text"])) for turn in turns)
                line += "; {wall:.1f} s, {vision_encodes} encodes".format(**run)
                line += f", {run['output_tokens']} tokens written, {kept} in the searches' text"
                line += f"\n  {breakdown(run)}"
            print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
