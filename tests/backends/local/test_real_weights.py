"""The real command on the published SmolVLM-256M."""

import json
import subprocess
import sys

import pytest
from PIL import Image

from specvlm_cli.data.images import ImageRef
from specvlm_cli.requests import Score, user
from tests.conftest import ROOT, parse
from tests.support.engines import Plain, answer_all

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CHART = ROOT / "examples" / "charts" / "fruit.png"

# Fails the run if it imports torch or opens a connection.
WATCHED = """
import os, runpy, sys
def refuse(event, arguments):
    if event == "socket.connect" or (event == "import" and arguments[0] == "torch"):
        print("a cached run did", event, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(refuse)
runpy.run_module("specvlm_cli", run_name="__main__")
"""


def test_it_reads_a_chart_and_a_rerun_needs_neither_torch_nor_the_network(work):
    source = work.file(
        [{"image": str(CHART), "question": "Which fruit sold the most crates?", "answer": "Cherries"}]
    )
    arguments = [
        "evaluate",
        source,
        "--preset=tiny",
        f"--pool={MODEL}",
        f"--verdict={MODEL}",
        "--max-pixels=262144",
    ]
    arguments += ["--max-new-tokens=24", "-o", "-", "--summary=summary.json"]

    first = subprocess.run([sys.executable, "-m", "specvlm_cli", *arguments], capture_output=True, text=True)
    assert first.returncode == 0, first.stderr
    assert parse(first.stdout)[0]["specvlm"]["score"] == 1
    summary = json.loads((work.folder / "summary.json").read_text())
    assert (summary["model_loads"], summary["vision_encodes"]) == (1, 1)

    again = subprocess.run([sys.executable, "-c", WATCHED, *arguments], capture_output=True, text=True)
    assert (again.returncode, again.stdout) == (0, first.stdout), again.stderr


def test_its_nlls_equal_plain_passes():
    question, answers = "How many crates of pears were sold?", ("27", "Twenty-seven crates")
    chat = (user(ImageRef.from_file(CHART), question),)

    results, _ = answer_all([Score(MODEL, chat, answer) for answer in answers], max_pixels=512**2)

    reference = Plain(MODEL, size={"longest_edge": 512})
    expected = [reference.nll([Image.open(CHART)], question, answer) for answer in answers]
    assert [result.nll for result in results] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("level", ["int8", "int4"])
def test_quantized_it_still_prefers_the_right_answer(level):
    chat = (user(ImageRef.from_file(CHART), "Which fruit sold the most crates?"),)
    requests = [Score(MODEL, chat, answer) for answer in ("Cherries", "Bicycles")]

    (right, wrong), _ = answer_all(requests, max_pixels=512**2, quantize=level)

    assert right.nll < wrong.nll / 2
