"""The examples and the manual stay true."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

import specvlm_cli as specvlm
from examples.make_posters import make_posters
from tests.conftest import ROOT
from tests.scripted import FLAGS, MODELS

EXAMPLES = ROOT / "examples"
WARNING = " warning: "  # how the log labels one


@pytest.fixture
def script(work, monkeypatch):
    """Runs an example script, with the scripted backend behind `specvlm`."""
    shim = work.folder / "specvlm"
    shim.write_text(f'#!/bin/sh\nexec {shlex.join(next(work.forks))} "$@"\n')
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{work.folder}{os.pathsep}{os.environ['PATH']}")
    return lambda name, *arguments: subprocess.run(
        [EXAMPLES / name, *arguments, *FLAGS], capture_output=True, text=True
    )


def test_the_settings_file_drives_the_example_questions(work):
    done = work.cli(
        "evaluate",
        EXAMPLES / "questions.jsonl",
        "--config",
        EXAMPLES / "specvlm.toml",
        *FLAGS,
        "--summary=s.json",
    )

    assert done.returncode == 0, done.stderr
    assert "relaxed_accuracy" in done.stdout
    assert json.loads((work.folder / "s.json").read_text())["methods"]["prediction"]["n"] == 8


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_review_pipeline_lists_the_disputed_rows(work, script):
    disputed = "Two? [a=1 b=2 c=3 judge=2]"

    done = script("review.sh", work.file(work.rows("One? [a=1 b=1 c=1 judge=1]", disputed, id="q")))

    assert (done.returncode, done.stdout) == (0, f"q\t{disputed}\t2\n")


def test_the_nightly_script_gates_and_keeps_the_last_good_run(work, script):
    source = work.file(work.rows(*(f"Bar {n}? [judge=1]" for n in range(4)), answer="1"))
    last_good = work.folder / "nights" / "last-good.jsonl"
    assert [script("nightly.sh", source, "nights").returncode for _ in range(2)] == [0, 0]
    kept = last_good.read_bytes()

    work.file(work.rows(*(f"Bar {n}? [judge=2]" for n in range(4)), answer="1"))

    assert script("nightly.sh", source, "nights").returncode == 3
    assert last_good.read_bytes() == kept


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/guides/*.md")) if page.stem != "python")],
    ids=lambda page: page.name,
)
def test_a_guides_commands_run_as_pasted(work, script, monkeypatch, page):
    shutil.copytree(EXAMPLES, "examples")
    models = {
        "POOL": ",".join(MODELS["pool"]),
        "VERDICT": "scripted:judge",
        "SEARCH": "scripted:a",
        "PROPHET": "none",
    }
    for name, value in models.items():
        monkeypatch.setenv(f"SPECVLM_{name}", value)
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    # Scripted models get no example right.
    commands = re.sub("(FLOOR=|--fail-under )0.4", r"\g<1>0", commands)

    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", commands], input="", capture_output=True, text=True
    )

    assert commands.count("specvlm ") >= 2 and done.returncode == 0, done.stderr
    assert WARNING not in done.stderr


def test_a_command_with_a_needless_flag_would_be_caught_by_its_warning(work):
    assert WARNING in work.cli("score", work.file(work.rows("What?")), *FLAGS, "--seed=1").stderr


def test_the_experiment_in_the_manual_runs(work):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/reproducing.md").read_text(), re.DOTALL)
    (work.folder / "mine.toml").write_text(text)

    done = work.cli("reproduce", "mine.toml", f"--data=charts={EXAMPLES / 'questions.jsonl'}", *FLAGS)

    scored = re.findall(r"^(\S.*?) +ours +\d+\.\d$", done.stdout, re.MULTILINE)
    assert (done.returncode, scored) == (0, ["One", "Three, and judge"])


def test_the_sample_posters_are_the_generators_first_two(tmp_path):
    assert make_posters(tmp_path, 2).read_text() == (EXAMPLES / "posters" / "questions.jsonl").read_text()


def test_the_python_api_chains_stages_and_grades(work):
    settings = specvlm.load_settings(**MODELS, metric="exact", window=1)
    rows = work.rows("One? [a=1 b=2 c=2 judge=2]", "Two? [a=2 b=1 c=1 judge=1]", answer=2)

    decided = list(specvlm.verdict(specvlm.draft(specvlm.score(rows, settings), settings), settings))

    assert [row["prediction"] for row in decided] == ["2", "1"]
    assert "specvlm" in decided[0] and "specvlm" not in rows[0]
    assert specvlm.evaluate(decided, settings).summary()["methods"]["prediction"]["score"] == 0.5
    with pytest.raises(specvlm.SpecvlmError, match="--search"):
        list(specvlm.prophesy(rows, settings))


@pytest.mark.parametrize(
    "page",
    [ROOT / "README.md", ROOT / "specvlm_cli/README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")],
    ids=lambda page: page.name,
)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        return anchor in anchors if anchor else target.exists()

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())

    assert [link for link in links if not leads_somewhere(*link)] == []
