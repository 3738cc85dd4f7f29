"""Time and peak memory of `specvlm evaluate` on rows that are already predicted, with full records.

python -m benchmarks.grading [ROWS]
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from specvlm_cli.data.records import Candidate, Record, Response, Row, Usage, Verdict

POOL = [f"example/model-{letter}" for letter in "abcde"]
EXPERTS = 3
ROWS_PER_IMAGE = 20
REASONING = "I find the bar in the chart, read its value from the axis, and compare it with the others. " * 4


def predicted_row(number: int, image: Path, chance: random.Random) -> Row:
    truth = chance.randrange(10, 1000)

    def response(model: str, text: str = "") -> Response:
        answer = str(truth if chance.random() < 0.6 else chance.randrange(1000))
        usage = Usage(input=1200, output=len(text) // 4 + 3, cost=0.0)
        return Response(model=model, text=text + answer, answer=answer, rule="bare", usage=usage)

    candidates: list[Candidate] = [
        {
            **response(model),
            "nll": {scorer: chance.random() for scorer in POOL},
            "consensus": rank + chance.random(),
            "selected": rank < EXPERTS,
            "scoring_usage": Usage(input=3600, output=0, cost=0.0),
        }
        for model, rank in zip(POOL, chance.sample(range(len(POOL)), len(POOL)), strict=True)
    ]
    verdict = Verdict(**response("example/verdict"))
    agreement = sum(each["answer"] == verdict["answer"] for each in candidates) / len(POOL)
    record = Record(
        format=1,
        image=str(image),
        candidates=candidates,
        drafts=[response(each["model"], REASONING) for each in candidates if each["selected"]],
        verdict=verdict,
        agreement=agreement,
        needs_review=agreement < 0.6,
    )
    return {
        "id": number,
        "image": image.name,
        "question": f"What is the value of bar {number}?",
        "answers": [str(truth)],
        "benchmark": "chartqa",
        "type": chance.choice(["human", "augmented"]),
        "prediction": verdict["answer"],
        "specvlm": record,
    }


def write_rows(path: Path, rows: int) -> None:
    """The images exist, so that the cache is searched for baselines as it is in real use."""
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(rows):
            image = path.with_name(f"{number // ROWS_PER_IMAGE}.png")
            if number % ROWS_PER_IMAGE == 0:
                Image.frombytes("RGB", (8, 8), chance.randbytes(192)).save(image)
            print(json.dumps(predicted_row(number, image, chance)), file=file)


def main(rows: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        source, summary = Path(name, "rows.jsonl"), Path(name, "summary.json")
        write_rows(source, rows)
        command = [sys.executable, "-m", "specvlm_cli", "evaluate", str(source), "--summary", str(summary)]
        started = time.perf_counter()
        subprocess.run([*command, "--cache", f"{name}/cache", "-o", f"{name}/graded.jsonl"], check=True)
        seconds = time.perf_counter() - started
        graded, megabytes = json.loads(summary.read_text())["graded"], source.stat().st_size / 1e6
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"\n{graded:,} rows ({megabytes:.0f} MB) graded in {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), with a peak of {peak:.0f} MB"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
