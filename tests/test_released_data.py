"""What users stored with version 0.2 opens whole. On a failure, mend the code, not the files."""

import csv
import json
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from playwright.sync_api import expect

import specvlm_cli as specvlm
from specvlm_cli.backends.ocr.reader import Reader
from tests.conftest import parse
from tests.scripted import FLAGS
from tests.support.sheets import column, kept_copies, type_into
from tests.test_compatibility import holds

RELEASE = Path(__file__).parent / "fixtures/release-0.2"
RUNS = json.loads((RELEASE / "runs.json").read_text())
SCORES = json.loads((RELEASE / "scores.json").read_text())
EVALUATIONS = [name for name, run in RUNS.items() if run["command"] == "evaluate"]
SEARCHES = [name for name, run in RUNS.items() if "search" in run["settings"]]
ANSWERING = [name for name in RUNS if name not in (*EVALUATIONS, *SEARCHES, "sampled", "failed")]

SAVED_BY_THE_PAGE = {
    "split": "2020",
    "overridden": "9",
    "options": "C",
    "page": "40 ships",
    "found-by-text": "75",
    "two-pictures": "right",
    "data-url": "a dozen",
}
TYPED_IN_A_TABLE = {"outvoted": "three", "options": "C", "page": "forty"}
TYPED_IN_THE_OUTPUT = {"outvoted": "007", "overridden": "9", "options": "C", "found-by-text": "75"}


@pytest.fixture(autouse=True, scope="module")
def each_page_read_once():
    """Every test starts from the release's cache, which lacks today's OCR."""
    transcribe, known = Reader.transcribe, {}

    def remembering(reader, image):
        key = image.size, hash(image.tobytes())
        if key not in known:
            known[key] = transcribe(reader, image)
        return known[key]

    with mock.patch.object(Reader, "transcribe", remembering):
        yield


@pytest.fixture(autouse=True)
def released(work, monkeypatch):
    """The release's folder, with its cache, is now the working folder. It had no page judge."""
    monkeypatch.setenv("SPECVLM_PAGE_JUDGE", "none")
    shutil.copytree(RELEASE, work.folder, dirs_exist_ok=True)


def rows_in(path):
    return parse(Path(path).read_text(encoding="utf-8"))


def stored_rows(name):
    """A run's rows, without their absolute paths, their version and a calibration's wording."""
    rows = rows_in(f"rows/{name}.jsonl")
    for row in rows:
        record = row["specvlm"]
        record.pop("image", None)
        record.pop("images", None)
        record.get("made", {}).pop("version", None)
        if "confidence" in record:
            record.pop("review_reason", None)
    return rows


def rows_made_anew(name):
    """They are the stored ones, but that a page which no word of its question is on is now flagged."""
    rows = stored_rows(name)
    for row in rows:
        record = row["specvlm"]
        if row.get("id") == "found-by-model" and "needs_review" in record and "correction" not in record:
            record["needs_review"] = True
    return rows


def decisions(rows):
    return [
        {name: row.get(name) for name in ("id", "prediction", "final_answer")}
        | {name: row["specvlm"].get(name) for name in ("agreement", "confidence", "needs_review", "score")}
        for row in rows
    ]


def settings_of(name, **changes):
    return specvlm.load_settings(**RUNS[name]["settings"] | changes)


def flags_of(name):
    flags = []
    for setting, value in RUNS[name]["settings"].items():
        values = value if isinstance(value, list) else [value]
        flags += [f"--{setting.replace('_', '-')}={item}" for item in values]
    return flags


def run_again(name, **changes):
    command = getattr(specvlm, RUNS[name]["command"])
    return list(command(rows_in(RUNS[name]["source"]), settings_of(name, **changes)))


def scores_in(summary):
    return {name: {"score": line["score"], "n": line["n"]} for name, line in summary["methods"].items()}


def assert_corrected(rows, corrections):
    assert {row["id"]: row["specvlm"].get("correction") for row in rows} == {
        row["id"]: corrections.get(row["id"]) for row in rows
    }
    assert [row["final_answer"] for row in rows] == [
        corrections.get(row["id"], row["prediction"]) for row in rows
    ]
    assert {row["id"] for row in rows if not row["specvlm"]["needs_review"]} >= corrections.keys()


@pytest.mark.parametrize("name", ANSWERING)
def test_the_cache_gives_the_same_rows_with_no_new_call(work, name):
    rows = run_again(name)

    assert work.events() == []
    assert decisions(rows) == decisions(rows_made_anew(name))
    assert holds(rows, rows_made_anew(name))


def test_the_page_judge_makes_the_only_new_calls(work):
    run_again("verdict", page_judge="scripted:a")

    assert {"Reply Yes or No" in call["text"] for call in work.events("call")} == {True}


@pytest.mark.parametrize("name", ["prophesy", "two-searches"])
def test_grid_searches_are_made_anew_and_only_once(work, name):
    rows = run_again(name)

    assert work.events("call")
    assert run_again(name) == rows
    assert work.events() == []


def test_the_old_grid_searchs_calibration_vouches_for_no_new_search():
    with pytest.raises(specvlm.SpecvlmError, match="calibrate` again"):
        run_again("calibrated-search", rank_scale="vocabulary")


def test_another_protocols_calibration_still_holds_under_its_own_scale(work):
    fit = Path("search-fit.json")
    fit.write_text(fit.read_text().replace('"grid"', '"deepeyes"'))

    rows = run_again("calibrated-search", protocol="deepeyes", rank_scale="vocabulary")

    assert all("confidence" in row["specvlm"] for row in rows)


@pytest.mark.parametrize("name", [name for name in EVALUATIONS if name not in SEARCHES])
def test_the_cache_gives_the_same_evaluation_with_no_new_call(work, name):
    run = work.cli("evaluate", RUNS[name]["source"], *flags_of(name), "-o", "-", "--summary=summary.json")

    assert (run.returncode, work.events()) == (0, []), run.stderr
    assert decisions(parse(run.stdout)) == decisions(rows_made_anew(name))
    assert holds(parse(run.stdout), rows_made_anew(name))
    assert holds(scores_in(json.loads(Path("summary.json").read_text())), SCORES[name])


def test_sampled_replies_are_asked_again_and_only_once(work):
    """The release gave every question and model one seed, so these replies were biased."""
    rows = run_again("sampled")

    replies_asked = [call for call in work.events("call") if call["kind"] == "Generate"]
    assert len(replies_asked) == len(rows) * (3 + 2 + 1)  # the pool, the experts and the verdict model
    assert {row["prediction"] for row in stored_rows("sampled")} == {"rare"}
    assert {row["prediction"] for row in rows} <= {"0", "1", "2"}
    assert run_again("sampled") == rows
    assert work.events() == []


@pytest.mark.parametrize("name", SCORES)
def test_stored_rows_are_graded_as_they_stand(work, name, caplog):
    # A judge's rulings are in the cache and not in the rows. All other rows must need no cache.
    cache = "cache" if name == "judged" else "empty"
    settings = settings_of(name, alone=False, cache=cache)

    summary = specvlm.evaluate(rows_in(f"rows/{name}.jsonl"), settings).summary()

    assert work.events() == []
    assert holds(scores_in(summary), SCORES[name])
    assert summary["stale"] == {}
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_stored_rows_of_other_settings_are_named(work, caplog):
    settings = settings_of("verdict", experts=1, alone=False, cache="empty", redo=False)

    summary = specvlm.evaluate(rows_in("rows/verdict.jsonl"), settings).summary()

    assert list(summary["stale"].values()) == [12]
    assert "other settings" in caplog.text
    assert holds(scores_in(summary), SCORES["verdict"])


def test_rows_of_every_method_pass_whole_through_evaluate_and_into_a_report(work):
    names = [name for name in SCORES if name not in EVALUATIONS]
    source = work.file([row for name in names for row in rows_in(f"rows/{name}.jsonl")], "all.jsonl")

    run = work.cli("evaluate", source, "--no-alone", "--cache=empty", "-o", "-", "--report=report.html")

    assert (run.returncode, work.events()) == (0, []), run.stderr
    assert holds(parse(run.stdout), [row for name in names for row in stored_rows(name)])
    assert "Peak year?" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["score", "draft"])
def test_rows_of_an_earlier_stage_go_on_from_there(work, name):
    rows = list(specvlm.verdict(rows_in(f"rows/{name}.jsonl"), settings_of("verdict", cache="empty")))

    assert decisions(rows) == decisions(stored_rows("verdict"))
    assert {call["kind"] for call in work.events("call")} == {"Generate"}


@pytest.mark.parametrize(
    ("plain", "calibrated"), [("verdict", "calibrated"), ("prophesy", "calibrated-search")]
)
def test_a_calibration_applies_to_stored_rows(work, plain, calibrated):
    run = work.cli(
        "evaluate", f"rows/{plain}.jsonl", *flags_of(calibrated), "--no-alone", "--cache=empty", "-o", "-"
    )

    assert (run.returncode, work.events()) == (0, []), run.stderr
    for row, stored in zip(parse(run.stdout), stored_rows(calibrated), strict=True):
        assert row["specvlm"]["confidence"] == stored["specvlm"]["confidence"]
        assert row["specvlm"]["needs_review"] == stored["specvlm"]["needs_review"]


def test_a_calibrated_flag_says_why_in_plain_words():
    flagged = [row["specvlm"] for row in run_again("calibrated") if row["specvlm"]["needs_review"]]

    assert flagged[0]["review_reason"].startswith(
        f"The chance that this answer is right is about {flagged[0]['confidence']:.0%}. It is among the least"
    )


def test_a_calibration_still_refuses_another_pool():
    with pytest.raises(specvlm.SpecvlmError, match="was fitted for pool"):
        run_again("calibrated", pool=["scripted:a", "scripted:b"])


def test_failed_rows_are_tried_again_and_only_the_failed_call_is_made(work):
    shutil.copy("pictures/bars.png", "pictures/gone.png")
    stages = [row["specvlm"].get("error", {}).get("stage") for row in stored_rows("failed")]
    assert stages == [None, "score", "verdict", "input"]

    run = work.cli("verdict", "rows/failed.jsonl", *FLAGS, "--image-root=.")

    answered, found, refused, unread = parse(run.stdout)
    assert run.returncode == 1
    assert (answered["prediction"], found["prediction"]) == ("12", "1")
    assert refused["specvlm"]["error"]["stage"] == "verdict"
    assert holds(unread, stored_rows("failed")[3])
    old_calls = [call["model"] for call in work.events("call") if "Lost?" not in call["text"]]
    assert old_calls == ["scripted:judge"]


def test_stored_rows_serve_as_a_baseline():
    results = specvlm.evaluate(
        rows_in("questions.jsonl")[::-1], settings_of("verdict"), baseline=Path("rows/vote.jsonl")
    )

    change = results.summary()["baseline"]
    assert change["n"] == SCORES["vote"]["prediction"]["n"]
    assert sorted(change["fixed"]) == ["outvoted", "split"]
    assert change["broken"] == ["found-by-text"]


def test_an_experiment_gives_the_same_cells(work):
    """Its searches are left out. A line of one model now has that model find the page, too."""
    flags = ("--data=charts=questions.jsonl", "--only=main", "--summary=summary.json")

    run = work.cli("reproduce", "experiment.toml", ".", *flags)

    assert run.returncode == 0, run.stderr
    assert {(call["model"], call["kind"]) for call in work.events("call")} == {("scripted:b", "Score")}
    stored = {"main": json.loads(Path("experiment-summary.json").read_text())["tables"]["main"]}
    for cells in stored.values():
        for cell in cells:
            cell.pop("ci95", None)  # The release clustered by file, and not by page.
    assert holds(json.loads(Path("summary.json").read_text())["tables"], stored)


@pytest.mark.parametrize(
    ("file", "corrections"),
    [
        ("corrections.jsonl", SAVED_BY_THE_PAGE),
        ("typed.csv", TYPED_IN_A_TABLE),
        ("answers.xlsx", TYPED_IN_THE_OUTPUT),
        ("answers.csv", TYPED_IN_THE_OUTPUT),
        ("shortened-unmatched.jsonl", {"options": "C", "found-by-text": "75"}),
        ("../rows/corrected.jsonl", SAVED_BY_THE_PAGE),
    ],
)
def test_corrections_find_their_rows(work, file, corrections):
    """Only the sheets and the rows state the options, and one typed question differs in case and spacing."""
    settings = settings_of("verdict", corrections=[f"review/{file}"])

    rows = list(specvlm.verdict(rows_in("questions.jsonl")[::-1], settings))

    assert_corrected(rows, corrections)
    assert work.events() == []


@pytest.mark.parametrize("sheet", ["answers.xlsx", "answers.csv"])
def test_a_corrected_sheet_that_is_replaced_keeps_its_corrections(work, sheet):
    run = work.cli("verdict", "sheet.csv", *FLAGS, "-o", f"review/{sheet}")

    assert (run.returncode, work.events()) == (0, []), run.stderr
    assert_corrected(run_again("verdict", corrections=[f"review/{sheet}"]), TYPED_IN_THE_OUTPUT)


def test_unmatched_corrections_move_back_when_their_rows_return(work):
    run = work.cli("verdict", "sheet.csv", *FLAGS, "-o", "review/shortened.csv")

    assert run.returncode == 0, run.stderr
    with Path("review/shortened.csv").open(encoding="utf-8-sig", newline="") as file:
        corrections = {line["id"]: line["correction"] for line in csv.DictReader(file) if line["correction"]}
    assert corrections == {"overridden": "9", "options": "C", "found-by-text": "75"}
    type_into("review/shortened.csv", column("review/shortened.csv", "id").index("options"), "correction", "")
    work.cli("verdict", "sheet.csv", *FLAGS, "-o", "review/shortened.csv")
    assert "C" not in column("review/shortened.csv", "correction")


def test_progress_in_the_browser_appears_in_a_new_report(work, browser):
    work.cli("verdict", "questions.jsonl", *FLAGS, "--report=report.html")
    progress = json.loads(Path("review/progress.json").read_text())

    with browser.new_page(offline=True) as page:
        page.goto((work.folder / "report.html").as_uri())
        page.evaluate("progress => Object.assign(localStorage, progress)", progress)
        page.reload()
        expect(page.locator("#progress")).to_have_text("6 of 9 reviewed")  # The seventh was not flagged.
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as("saved.jsonl")

    assert holds(rows_in("saved.jsonl"), rows_in("review/corrections.jsonl"))


def test_an_unchanged_output_is_replaced_without_a_copy(work):
    work.cli("verdict", "sheet.csv", *FLAGS, "-o", "review/answers.csv")
    work.cli(
        "verdict", "questions.jsonl", *FLAGS, "-o", "rows/verdict.jsonl", "--summary=experiment-summary.json"
    )

    assert "method" in rows_in("rows/verdict.jsonl")[0]["specvlm"]
    outputs = ("review/answers.csv", "rows/verdict.jsonl", "experiment-summary.json")
    assert list(map(kept_copies, outputs)) == [[], [], []]


@pytest.mark.parametrize("sheet", ["review/answers.xlsx", "review/answers.csv"])
def test_a_column_and_a_final_answer_that_were_typed_into_a_sheet_stay(work, sheet):
    lines = zip(column(sheet, "correction"), column(sheet, "needs_review"), strict=True)
    row = [(text, flag.upper()) for text, flag in lines].index(("", "TRUE"))
    type_into(sheet, row, "final_answer", "mine")
    type_into(sheet, row, "notes", "see the footnote")

    work.cli("verdict", "sheet.csv", *FLAGS, "-o", sheet)

    assert (column(sheet, "correction")[row], column(sheet, "notes")[row]) == ("mine", "see the footnote")


def test_what_may_be_left_of_a_cleared_correction_is_flagged_and_not_applied(work):
    sheet = "review/answers.csv"
    row = column(sheet, "needs_review").index("FALSE")
    type_into(sheet, row, "final_answer", "oops")
    type_into(sheet, row, "correction", "")

    work.cli("verdict", "sheet.csv", *FLAGS, "-o", sheet)

    assert column(sheet, "final_answer")[row] == column(sheet, "prediction")[row]
    assert (column(sheet, "correction (unread)")[row], column(sheet, "needs_review")[row]) == ("oops", "TRUE")


def test_an_input_that_is_older_than_the_sheet_does_not_undo_its_corrections(work):
    sheet = "review/answers.csv"
    source = work.file([row | {"correction": "old"} for row in rows_in("questions.jsonl")], "old.jsonl")
    os.utime(source, (10**9, 10**9))
    row = column(sheet, "id").index("overridden")
    type_into(sheet, row, "final_answer", "9")  # as a rerun of the release would have left it
    type_into(sheet, row, "needs_review", "FALSE")

    work.cli("verdict", source, *FLAGS, "-o", sheet)

    assert column(sheet, "final_answer")[row] == "9"
