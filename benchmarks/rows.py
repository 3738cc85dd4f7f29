"""Our own overhead: warm reruns of `verdict` on the tests' scripted backend, at two sizes."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from PIL import Image

from benchmarks.timing import run_command, write_rows
from tests.scripted import FLAGS

ROWS_PER_IMAGE = 10


def main(sizes: list[int] = [10_000, 100_000]) -> None:  # noqa: B006
    with TemporaryDirectory() as scratch:
        for number in range(max(sizes) // ROWS_PER_IMAGE + 1):
            Image.frombytes("RGB", (8, 8), random.Random(number).randbytes(192)).save(
                f"{scratch}/{number}.png"
            )
        for size in sizes:
            rows = (
                {"image": f"{n // ROWS_PER_IMAGE}.png", "question": f"What is bar {n}?"} for n in range(size)
            )
            source = write_rows(Path(scratch, "rows.jsonl"), rows)
            command = (
                "verdict",
                source,
                *FLAGS,
                "--batch-size=256",
                "--cache",
                Path(scratch, f"cache-{size}"),
            )
            cold, warm = (run_command(*command, module="tests.scripted") for _ in range(2))
            assert warm["calls_computed"] == 0
            print(
                f"{size:,} rows, {warm['calls_cached']:,} calls: "
                f"cold {cold['wall']:.1f} s and {cold['peak_mb']:.0f} MB; "
                f"warm {warm['wall']:.1f} s and {warm['peak_mb']:.0f} MB, {size / warm['wall']:,.0f} rows/s",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
