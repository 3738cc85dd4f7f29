"""The fitted vote, the confidence, the threshold's guarantee and the cascade."""

import json
import os
import random
from pathlib import Path
from statistics import fmean

import pytest

from benchmarks.advice import faults_of
from specvlm_cli import Settings
from specvlm_cli.errors import UsageError
from specvlm_cli.evaluation.calibration import threshold
from specvlm_cli.evaluation.calibration.advice import Advice
from specvlm_cli.evaluation.calibration.examples import Example
from specvlm_cli.evaluation.calibration.fitting import calibrate, outcome
from specvlm_cli.evaluation.calibration.threshold import Trial, trusted_level
from specvlm_cli.evaluation.statistics import calibration_error
from tests.conftest import parse
from tests.scripted import FLAGS, POOL

VOTING = {"pool": POOL, "verdict_mode": "vote"}


def answers(chance, accuracies):
    return ["1" if chance.random() < accuracy else str(chance.randint(2, 9)) for accuracy in accuracies]


def voted_rows(count, accuracies, seed=0):
    chance = random.Random(seed)
    pools = (zip(POOL, answers(chance, accuracies), strict=True) for _ in range(count))
    return [
        {"answer": 1, "specvlm": {"candidates": [{"model": m, "answer": a} for m, a in pool]}}
        for pool in pools
    ]


def examples(count, accuracies, seed):
    return [Example(row["specvlm"], {"1"}, n) for n, row in enumerate(voted_rows(count, accuracies, seed))]


def questions(work, count, accuracies, seed=0):
    chance = random.Random(seed)
    scripts = ("a={} b={} c={} judge={}".format(*answers(chance, accuracies)) for _ in range(count))
    return [
        {
            "image": str(work.image(f"{seed}-{n}.png", (8, 8), 1000 * seed + n)),
            "question": f"Bar? [{script}]",
            "answer": 1,
        }
        for n, script in enumerate(scripts)
    ]


def fitted(work, rows, *flags):
    run = work.cli("calibrate", work.file(rows, "labelled.jsonl"), "-o", "fit.json", *flags)
    assert run.returncode == 0, run.stderr
    return " ".join(run.stdout.split())


def broken_share(questions_per_image):
    """Here the surest rows are right 93% of the time and the least sure 63%, so a level over 0.2 is bad."""
    chance, broken = random.Random(0), 0
    for _ in range(300):
        trials = []
        for image in range(300 // questions_per_image):
            rank = chance.random()
            is_right = chance.random() < 0.93 - 0.3 * rank
            trials += [Trial(is_right, 0.99 - 0.2 * rank, rank, image)] * questions_per_image
        broken += (trusted_level(trials, 0.9) or 0) > 0.2
    return broken / 300


@pytest.mark.parametrize("questions_per_image", [1, 5])
def test_the_guarantee_holds(questions_per_image):
    assert broken_share(questions_per_image) <= threshold.RISK


def test_the_guarantee_fails_without_the_correction_for_testing(monkeypatch):
    monkeypatch.setattr(threshold, "p_value", lambda accuracy, _, target: float(accuracy < target))

    assert broken_share(1) > 3 * threshold.RISK


def test_the_guarantee_fails_if_questions_on_one_image_count_as_independent(monkeypatch):
    monkeypatch.setattr(threshold, "effective_rows", lambda right, _: len(right))

    assert broken_share(5) > 2 * threshold.RISK


def test_whole_fits_keep_the_guarantee_on_new_rows_and_are_calibrated():
    later, kept = examples(3000, (0.75, 0.7, 0.6), seed=99), []
    for seed in range(8):
        fit = calibrate(examples(250, (0.75, 0.7, 0.6), seed), target=0.9).calibration
        results = [outcome("vote", each, fit) for each in later]
        kept.append(
            [each.answer == "1" for each in results if each.confidence >= fit.methods["vote"].threshold]
        )
        assert (
            calibration_error(*zip(*((each.confidence, each.answer == "1") for each in results), strict=True))
            < 0.07
        )

    assert min(map(fmean, kept)) >= 0.9 and fmean(map(len, kept)) > 0.6 * len(later)


def test_the_vote_follows_its_best_member_where_the_others_only_err_together(work):
    rows = voted_rows(200, (0.9, 0.4, 0.4))
    for row in rows:
        row["specvlm"]["candidates"][2]["answer"] = row["specvlm"]["candidates"][1]["answer"]

    said = fitted(work, rows, "--target=0.8")

    voted = work.run("verdict", rows, calibration="fit.json", **VOTING)
    assert [row["prediction"] for row in voted] == [row["specvlm"]["candidates"][0]["answer"] for row in rows]
    assert "scripted:a alone is right on" in said and "resemble the labelled ones" in said
    assert work.events() == []


def test_applying_needs_no_fitting_library_and_without_it_there_is_no_confidence(work):
    rows = voted_rows(200, (0.8, 0.8, 0.8))
    fitted(work, rows, "--target=0.9")
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = ("verdict", work.file(rows), "--verdict-mode=vote")

    plain, run = work.cli(*command), work.cli(*command, "--calibration=fit.json", env=listing_imports)

    assert not any(library in run.stderr for library in ("sklearn", "scipy", "numpy", "torch"))
    assert "confidence" in run.stdout and "confidence" not in plain.stdout
    assert len(Path("fit.json").read_text()) < 3000
    least = json.loads(Path("fit.json").read_text())["methods"]["vote"]["threshold"]
    assert all(
        row["specvlm"]["needs_review"] == (row["specvlm"]["confidence"] < least) for row in parse(run.stdout)
    )


@pytest.mark.parametrize(("accuracy", "advice"), [(1, "more labels would do"), (0.2, "unlikely to help")])
def test_where_the_labels_cannot_support_the_target_every_row_is_flagged(work, accuracy, advice):
    rows = voted_rows(30, [accuracy] * 3)

    assert advice in fitted(work, rows)
    assert all(
        row["specvlm"]["needs_review"] for row in work.run("verdict", rows, calibration="fit.json", **VOTING)
    )


def test_a_fit_that_would_only_flag_every_row_is_advised_against(work):
    source = work.file(work.rows(*(f"Bar {n}? [a={n % 2}]" for n in range(12)), answer="1"))

    done = work.cli("calibrate", source, "--model=scripted:a", "-o", "fit.json")

    assert "do without it for now" in " ".join(done.stdout.split()) and "--calibration" not in done.stdout
    assert "wrote fit.json" in done.stderr


def test_the_cascade_runs_model_by_model_and_sends_only_unsure_rows_to_the_verdict(work, monkeypatch):
    said = fitted(work, questions(work, 150, (0.8, 0.8, 0.7, 1)), *FLAGS, "--no-alone", "--report=r.html")
    later = questions(work, 60, (0.8, 0.8, 0.7, 1), seed=1)
    monkeypatch.setenv("SCRIPTED_ROOM", "1")
    work.events()

    rows = work.run("verdict", later, calibration="fit.json", cascade=True)

    decided = [row for row in rows if "drafts" in row["specvlm"]]
    assert "Use the cascade" in said and "Accuracy against cost" in Path("r.html").read_text()
    assert 0 < len(decided) < 30 and fmean(row["prediction"] == "1" for row in rows) >= 0.95
    assert fmean(len(row["specvlm"]["candidates"]) for row in rows) < 2.5
    assert len(work.events("load")) <= 9 and all("confidence" in row["specvlm"] for row in rows)
    graded = work.cli("evaluate", work.file(rows), *FLAGS, "--calibration=fit.json", "--cascade")
    assert "No gain" not in graded.stdout
    assert "The calibration trusts" in graded.stdout and "other settings" not in graded.stdout
    assert (
        "other settings"
        in work.cli("evaluate", work.file(rows), *FLAGS, "--max-pixels=4096", "--no-redo").stdout
    )


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"pool": POOL[:2]}, r"pool scripted:a \+ scripted:b \+ scripted:c, not scripted:a \+ scripted:b"),
        ({"metric": "anls"}, "the metric match, not anls"),
        ({"prompts": "own.toml"}, "other prompts"),
        ({"max_pixels": 4096}, "max_pixels unset, not 4096"),
        ({"verdict_mode": "synthesis", "verdict": "scripted:judge"}, "not `verdict`"),
    ],
)
def test_a_calibration_for_something_else_is_refused_before_any_call(work, change, told):
    rows = questions(work, 12, (0.8, 0.8, 0.7, 1))
    fitted(work, rows, *FLAGS[:3])
    Path("own.toml").write_text('answer = "{question} Be brief."')
    work.run("verdict", rows, calibration="fit.json", **VOTING | {"pool": POOL[::-1]})
    work.events()

    with pytest.raises(UsageError, match=told):
        work.run("verdict", rows, calibration="fit.json", cache="empty", **VOTING | change)
    assert work.events() == []


def test_corrections_help_the_fit_but_not_the_guarantee(work):
    rows = voted_rows(220, (1, 1, 1))
    for row in rows[20:]:
        del row["answer"]
    for row in rows[20:200]:
        row["correction"] = "1"

    said = fitted(work, rows)

    assert "180 labels came from corrections" in said and "biased sample" in said and "flag every row" in said
    assert "With 95% confidence" in fitted(work, rows[:200])  # where every row was reviewed


def test_a_search_gets_its_confidence_from_its_margins(work):
    chance, rows = random.Random(0), []
    for _ in range(200):
        margin = chance.uniform(-4, 4)
        search = {"model": "s", "turns": [{"text": "", "box": None, "margin": margin}], "answer": "1"}
        rows.append({"answer": 1 if margin > -1 else 2, "prediction": "1", "specvlm": {"search": search}})
    fitted(work, rows, "--target=0.9")

    graded = parse(work.cli("evaluate", "labelled.jsonl", "--calibration=fit.json", "-o-").stdout)

    trusted = [row["specvlm"]["score"] for row in graded if not row["specvlm"]["needs_review"]]
    assert len(trusted) > 100 and fmean(trusted) >= 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_advice_on_a_simulated_pool_is_true_and_useful(seed):
    assert list(faults_of(seed)) == []


def test_a_cheaper_method_that_would_flag_every_row_is_not_advised():
    fit = calibrate(examples(250, (0.8, 0.8, 0.8), seed=0), target=0.9)
    assert Advice(fit, "fit.json", {}, Settings()).recommended.method == "cascade"
    fit.calibration.methods["cascade"].threshold, fit.calibration.methods["cascade"].trusted_share = None, 0.0

    said = " ".join(map(str, Advice(fit, "fit.json", {}, Settings()).sentences()))

    assert "Use the weighted vote" in said and "any share" not in said
