import json
import re
import sys

import numpy as np
import pytest

from specvlm_cli.cli.ask import _transcript
from specvlm_cli.data.sources.reading import tasks_of
from specvlm_cli.evaluation import sentences, tables
from specvlm_cli.evaluation.comparison import Comparison
from specvlm_cli.evaluation.sweep import parse_sweep
from specvlm_cli.jobs.inputs import Input
from specvlm_cli.requests import Reply
from specvlm_cli.settings.loading import load_settings
from tests import scripted
from tests.conftest import parse
from tests.scripted import FLAGS, ScriptedBackend, text_of
from tests.support.searching import Script

SCRIPTS = (
    "a=1 b=1 c=1 judge=1",
    "a=1 b=1 c=2 judge=1",
    "a=2 b=1 c=3 judge=1",
    "a=2 b=2 c=1 judge=2",
    "a=2 b=2 c=2 judge=1",
)


@pytest.fixture
def questions(work):
    return [
        {"id": n, "image": str(work.image(f"{n}.png", seed=n)), "question": f"Total? [{script}]", "answer": 1}
        for n, script in enumerate(SCRIPTS)
    ]


def evaluate(rows, flags=None, **options):
    settings = load_settings(**scripted.MODELS | (flags or {}))
    comparison = Comparison([Input(tasks_of(rows, settings))], settings, **options)
    graded = [task.row for task in comparison.rows()]
    return comparison.results, graded


def scores(method_results):
    return {name: (round(each.score.value, 3), each.score.n) for name, each in method_results.items()}


def predicted(right, wrong, **fields):
    return [
        {"id": n, "answers": ["cat"], "prediction": "cat" if n < right else "dog", **fields}
        for n in range(right + wrong)
    ]


def test_every_method_is_scored_on_the_rows_it_covers(questions):
    results, rows = evaluate(questions)
    assert scores(results.methods) == {
        "prediction": (0.8, 5),
        "scripted:a": (0.4, 5),
        "scripted:b": (0.6, 5),
        "scripted:c": (0.4, 5),
        "reasoning:scripted:a": (0.4, 5),
        "reasoning:scripted:b": (0.6, 5),
        "verdict-alone": (0.8, 5),
        "majority": (0.4, 5),
        "expert-majority": (0.4, 5),
        "consensus": (0.4, 5),
        "any-correct": (0.8, 5),
        "early-exit": (0.6, 5),
    }
    assert [row["specvlm"]["score"] for row in rows] == [1, 1, 1, 0, 1]
    assert results.best == "verdict-alone"
    assert results.methods["prediction"].lead.value == pytest.approx(0)
    assert results.methods["majority"].tokens == 315
    assert sentences.headline(results) == (
        "The prediction ties with the best single model that costs no more, "
        "scripted:judge alone: 80.0% against 80.0%, "
        "and any difference is within noise."
    )
    assert {level: each.n for level, each in results.coverage.items()} == {1: 1, 0.67: 3, 0.33: 4, 0: 5}


@pytest.mark.parametrize(
    ("right", "claim"), [(20, "beats"), (0, "loses to"), (11, "is ahead of"), (9, "is behind")]
)
def test_a_difference_is_said_plainly(right, claim):
    rows = predicted(right, 20 - right)
    for n, row in enumerate(rows):
        row["specvlm"] = {"candidates": [{"model": "a", "answer": "cat" if n < 10 else "dog"}]}
    assert sentences.headline(evaluate(rows)[0]).startswith(
        f"The prediction {claim} the best single model, a:"
    )


def test_a_model_that_ran_only_on_some_rows_is_not_the_best_single(work):
    rows = predicted(2, 2)
    for row in rows:
        row["specvlm"] = {"candidates": [{"model": "steady", "answer": row["prediction"]}]}
    rows[0]["specvlm"]["drafts"] = [{"model": "lucky", "answer": "cat"}]
    results, _ = evaluate(rows)
    assert results.best == "steady"
    assert results.methods["reasoning:lucky"].lead.n == 1


def test_the_command_prints_a_table_and_a_rerun_gives_the_same_bytes(work, questions):
    command = ("evaluate", work.file(questions), *FLAGS, "--sweep", "experts=1,3", "--summary", "s.json")
    first, again = (work.cli(*command, "-o", name) for name in ("first.jsonl", "again.jsonl"))
    assert (first.returncode, first.stdout) == (0, again.stdout)
    assert (work.folder / "first.jsonl").read_bytes() == (work.folder / "again.jsonl").read_bytes()
    assert re.search(r"^prediction +80\.0 ", first.stdout, re.MULTILINE)
    assert max(map(len, first.stdout.splitlines())) <= 100
    summary = json.loads((work.folder / "s.json").read_text())
    assert (summary["rows"], summary["calls_computed"]) == (5, 0)
    for name, score in (("prediction", 0.8), ("scripted:c", 0.4)):
        method = summary["methods"][name]
        assert method["ci95"][0] < method["score"] == score < method["ci95"][1]
        assert method["n"] == 5


def test_a_pipe_of_stages_is_graded_without_naming_its_models(work, questions):
    staged = work.cli("verdict", work.file(questions), *FLAGS).stdout
    work.events()
    piped = work.cli("evaluate", "-o", "-", input=staged)
    assert (piped.returncode, work.events()) == (0, [])
    assert parse(piped.stdout) == evaluate(questions, {"alone": False, "cache": "other"})[1]
    assert "scripted:judge, was not asked alone" in piped.stderr


def test_predicted_rows_need_no_image_question_model_or_heavy_library(work):
    rows = [
        *predicted(1, 1),
        {"answer": 3, "prediction": 3.0, "image": "gone.png"},
        {"answer": "", "prediction": ""},
    ]
    command = (sys.executable, "-X", "importtime", "-m", "specvlm_cli")
    done = work.cli("evaluate", work.file(rows), "-o", "-", command=command)
    assert done.returncode == 0 and "import time" in done.stderr
    assert [row["specvlm"].get("score") for row in parse(done.stdout)] == [1, 0, 1, None]
    assert not re.search(r"\| +(torch|numpy|PIL|jinja2|openai)$", done.stderr, re.MULTILINE)


def test_rows_without_answers_are_predicted_and_not_graded(work):
    results, (row,) = evaluate(work.rows("Total? [judge=7]"))
    assert (row["prediction"], "score" in row["specvlm"], results.methods) == ("7", False, {})


def test_an_empty_prediction_is_wrong_even_where_the_scorer_would_guess():
    row = {"benchmark": "mathvista", "options": ["1", "22"], "answers": ["1"], "prediction": ""}
    assert scores(evaluate([row])[0].methods) == {"prediction": (0, 1)}


def test_failed_rows_are_wrong_for_every_method_and_counted(questions):
    broken = [questions[0] | {"image": "gone.png"}, questions[0] | {"options": "not a list"}]
    results, rows = evaluate([*broken, questions[0]])
    assert set(scores(results.methods).values()) == {(0.333, 3)}
    assert [row["specvlm"]["score"] for row in rows] == [0, 0, 1]
    assert "2 of them failed" in sentences.scope(results)


def test_a_choice_that_names_no_option_fails_before_any_model_runs(work):
    _, (row,) = evaluate(work.rows("Which?", options=["red", "blue"], answer="green"))
    assert "neither an option nor" in row["specvlm"]["error"]["message"]
    assert work.events() == []


def test_a_malformed_benchmark_field_costs_one_row():
    _, rows = evaluate(
        [predicted(1, 0, benchmark="chartqapro", year_flags=flags)[0] for flags in ([1], ["NO"])]
    )
    assert ["error" in row["specvlm"] for row in rows] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--metric", "bleu"), 2, "unknown metric bleu"),
        (("--by", "questoin"), 2, "did you mean question?"),
        (("--sweep", "experts"), 2, "two or more values"),
        (("--sweep", "expert=1,2"), 2, "did you mean experts?"),
        (("--sweep", "experts=1,0"), 2, "experts"),
        (("--sweep", "limit=1,2"), 2, "cannot be swept"),
        (("--baseline", "gone.jsonl"), 2, "cannot read gone.jsonl"),
        (("--baseline", "questions.jsonl"), 2, "holds no predictions"),
        (("--fail-under", "80"), 2, "from 0 to 1"),
        (("--report", "questions.jsonl"), 2, "would write over"),
        (("--report", "nowhere/r.html"), 1, "cannot write"),
        (("--submission", "s.json"), 2, "infographicvqa or mathvista"),
    ],
)
def test_bad_options_fail_before_any_model_runs(work, questions, arguments, status, message):
    done = work.cli("evaluate", work.file(questions), *FLAGS, *arguments)
    assert (done.returncode, done.stdout, work.events()) == (status, "", [])
    assert message in done.stderr


@pytest.mark.parametrize(
    ("rows", "arguments", "status"),
    [
        ([], (), 0),
        ([], ("--fail-under", 0), 3),
        (predicted(4, 1), ("--fail-under", 0.8), 0),
        (predicted(4, 1), ("--fail-under", 0.81), 3),
        ([*predicted(4, 0), {"answer": "cat"}], ("--fail-under", 0.8), 1),
        ([*predicted(4, 0), {"answer": "cat"}], ("--fail-under", 0.9), 3),
    ],
)
def test_exit_status(work, rows, arguments, status):
    assert work.cli("evaluate", work.file(rows), *FLAGS, *arguments).returncode == status


def test_a_dry_run_counts_the_extra_calls_and_makes_none(work, questions):
    done = work.cli("evaluate", work.file(questions), *FLAGS, "--also", "verdict-alone", "--dry-run")
    assert re.search(r"baselines +scripted:judge +0 +5", done.stdout)
    assert work.events() == []


def test_baselines_are_computed_on_request_and_then_found_in_the_cache(work, questions):
    assert "verdict-alone" not in evaluate(questions, {"alone": False})[0].methods
    work.events()
    asked, rows = evaluate(questions, {"also": ["verdict-alone", "reasoning"]})
    assert (
        sorted(call["model"] for call in work.events("call")) == ["scripted:c"] * 5 + ["scripted:judge"] * 5
    )
    assert scores(asked.methods)["reasoning:scripted:c"] == (0.4, 5)
    assert asked.best == "verdict-alone"
    assert asked.counts.recovered["none", True] == asked.counts.situations["none", True] == 1
    assert asked.counts.situations == {
        ("majority", True): 2,
        ("minority", True): 1,
        ("none", True): 1,
        ("none", False): 1,
    }
    assert evaluate(questions)[1] == rows
    assert work.events() == []


def test_a_sweep_predicts_anew_and_computes_only_the_new_calls(work, questions):
    _, rows = evaluate(questions)
    work.events()
    results, again = evaluate(rows, sweep="verdict=scripted:judge,scripted:c")
    assert {call["model"] for call in work.events("call")} == {"scripted:c"}
    assert scores(results.sweep) == {"verdict=scripted:judge": (0.8, 5), "verdict=scripted:c": (0.4, 5)}
    assert results.sweep["verdict=scripted:c"].lead.value == pytest.approx(-0.4)
    assert again == rows


def test_a_row_that_fails_under_one_value_says_which(work):
    _, (row,) = evaluate(work.rows("Total? [bad=!]", answer=1), sweep="verdict=scripted:judge,scripted:bad")
    assert row["specvlm"]["error"]["message"] == "row 1: with verdict=scripted:bad, scripted:bad failed"


def test_early_exit_is_simulated_from_full_rows_and_measured_by_a_sweep(questions):
    full, _ = evaluate(questions)
    early, _ = evaluate(questions, {"early_exit": True}, sweep="early-exit=false,true")
    assert full.early_exit == early.sweep["early_exit=true"].lead
    assert full.methods["early-exit"].tokens == early.methods["prediction"].tokens
    saving = re.search(
        r"stop on 2 rows, save (\d+%) of the tokens .* -20\.0", list(sentences.remarks(full))[-1]
    )
    assert f"2 rows exited early, saving about {saving[1]}" in list(sentences.remarks(early))[-1]


def test_searches_report_their_average_and_acceptance():
    turn = {"text": "", "box": None, "drafted": 4, "accepted": 1}
    samples = [{"turns": [turn], "answer": answer, "stop": "turns"} for answer in ("cat", "cat", None)]
    search = {"turns": [turn] * 3, "answer": "dog", "stop": "answer", "samples": samples}
    results, _ = evaluate(predicted(0, 1, specvlm={"search": search}))
    assert [row[:2] for row in tables.comparison(results).rows] == [
        ("prediction", "0.0"),
        ("search, avg@4", "50.0"),
        ("majority vote of 4 searches", "100.0"),
    ]
    assert list(sentences.remarks(results)) == [
        "A search took 1.5 turns on average. Of the prophet's 24 tokens, 25% were accepted. "
        "Stop reasons: turns 3, answer 1."
    ]


def test_long_names_are_shortened_only_while_they_differ():
    served = "vllm:org/big@http://localhost:8000/some/long/route/v1"
    assert list(tables.short_names([served, "org/small"]).values()) == ["big", "small"]
    assert list(tables.short_names([served, "org/big"]).values()) == [served, "org/big"]


def test_costs_follow_the_models_prices(questions):
    results, _ = evaluate(questions, {"models": {"scripted:judge": {"input_price": 20}}})
    table = tables.comparison(results)
    assert (table.titles[-1], table.rows[0][-1], table.rows[1][-1]) == ("$/1000", "2.00", "")


def test_subscores_count_a_list_under_each_item():
    rows = predicted(1, 1, benchmark="infographicvqa", team="x")
    rows[0]["operation"], rows[1]["operation"] = ["counting", "sorting"], ["counting"]
    results, _ = evaluate(rows, by=["team"])
    assert {name: scores(groups) for name, groups in results.groups.items()} == {
        "team": {"x": (0.5, 2)},
        "operation": {"counting": (0.5, 2), "sorting": (1, 1)},
    }


def test_cv_bench_has_its_official_overall_once_every_source_is_there():
    outcomes = [("ADE20K", "A"), ("ADE20K", "B"), ("COCO", "B"), ("COCO", "B"), ("Omni3D", "A")]
    rows = [
        {"benchmark": "cvbench", "source": source, "answer": "A", "prediction": said}
        for source, said in outcomes
    ]
    assert scores(evaluate(rows)[0].methods) == {"prediction": (0.625, 5)}
    assert scores(evaluate(rows[:4])[0].methods) == {"prediction": (0.25, 4)}


def test_a_judge_grades_free_text_through_the_cache(work, monkeypatch):
    rulings = {"a feline": "**Yes**, no doubt.", "a dog": "<think>yes?</think>No", "a lion": "Hard to say."}
    monkeypatch.setattr(
        ScriptedBackend,
        "respond",
        lambda _, request: Reply(rulings[re.search("Response: (.*)", text_of(request))[1]]),
    )
    rows = [{"benchmark": "chartmuseum", "answer": "cat", "prediction": said} for said in ("Cat", *rulings)]
    rows.append({"benchmark": "chartqa", "answer": "cat", "prediction": "a feline"})
    assert "equivalent (approximate)" in sentences.scope(evaluate(rows)[0])
    for calls in (3, 0):
        results, graded = evaluate(rows, {"judge": "scripted:marker"})
        assert [row["specvlm"]["score"] for row in graded] == [1, 1, 0, 0, 0]
        assert len(work.events("call")) == calls
    assert "approximate" not in sentences.scope(results)
    assert "no ruling on 1 answer" in sentences.scope(results)


def test_a_submission_holds_every_prediction(work):
    rows = work.rows("Total? [judge=7]", benchmark="infographicvqa", id=31)
    assert work.cli("evaluate", work.file(rows), *FLAGS, "--submission", "s.json").returncode == 0
    assert json.loads((work.folder / "s.json").read_text()) == [{"questionId": 31, "answer": "7"}]


def test_a_significant_drop_exits_3_even_when_the_output_replaces_the_baseline(work):
    last = work.file(predicted(40, 0), "last.jsonl")
    slight = work.cli("evaluate", work.file(predicted(38, 2)), "--baseline", last, "-o", last)
    assert slight.returncode == 0
    assert re.findall(r"^broke +(\d+)", slight.stdout, re.MULTILINE) == ["38", "39"]
    steep = work.cli("evaluate", work.file(predicted(20, 20)[::-1]), "--baseline", last, "-o", last)
    assert steep.returncode == 3
    assert "18 broke, 0 fixed" in " ".join(steep.stdout.split())
    assert len(parse(last.read_text())) == 40


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ([{"id": 1}, {"id": 2}], [{"id": "2"}, {"id": "1"}]),
        ([{"id": 1, "question": q} for q in "pq"], [{"id": 1, "question": q} for q in "qp"]),
        (
            [{"question": "q", "image": i} for i in "xy"],
            [{"id": i, "question": "q", "image": i} for i in "yx"],
        ),
        ([{"id": n, "image": f"old/{n}"} for n in (1, 2)], [{"id": n, "image": f"new/{n}"} for n in (2, 1)]),
    ],
)
def test_rows_pair_with_their_earlier_selves(work, before, now):
    said = ("cat", "dog")
    last = work.file([row | {"prediction": answer} for row, answer in zip(before, said, strict=True)])
    rows = [
        row | {"prediction": answer, "answer": "cat"} for row, answer in zip(now, said[::-1], strict=True)
    ]
    change = evaluate(rows, baseline=last)[0].change
    assert (change.difference.n, change.flips) == (2, [])


def test_rows_that_fail_today_are_part_of_the_drop(work, questions):
    last = work.file(evaluate(questions)[1])
    (work.folder / "0.png").unlink()
    change = evaluate(questions, baseline=last)[0].change
    assert change.difference.value == pytest.approx(-0.2)
    assert [(flip.row, flip.now) for flip in change.flips] == [("0", None)]


def test_a_baseline_of_other_rows_fails_the_gate(work):
    results, _ = evaluate(
        predicted(3, 0, question="new"), baseline=work.file(predicted(3, 0, question="old"))
    )
    assert "nothing to check" in results.failed_gates[0]


def script_searches(monkeypatch, script):
    monkeypatch.setattr(ScriptedBackend, "respond", lambda _, request: script(request))


def test_a_search_model_without_a_pool_searches(work, monkeypatch):
    script_searches(monkeypatch, Script(["7", "8"]))
    flags = {"pool": (), "search": "scripted:a", "prophet": "none", "also": "search-alone"}
    results, _ = evaluate(work.rows("What?", answer=7), flags)
    assert scores(results.methods) == {"prediction": (1, 1), "search-alone": (0, 1)}
    assert "best single model that costs no more, scripted:a without zooming" in sentences.headline(results)


def test_sweeping_the_prophet_searches_although_there_is_a_pool(work, monkeypatch):
    script_searches(monkeypatch, Script(["8", ""], answer="7"))
    flags = {"search": "scripted:a", "alone": False}
    results, _ = evaluate(work.rows("What?", answer=7), flags, sweep="prophet=none,scripted:prophet")
    assert scores(results.sweep) == {"prophet=none": (0, 1), "prophet=scripted:prophet": (1, 1)}


def test_ask_shows_who_said_what_and_obeys_no_escape_code(work):
    done = work.cli("ask", work.image(), "Total? [a=4 b=\x1bc c=... judge=4]", *FLAGS)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Answer: 4  (needs review)")
    for said in (
        r"scripted:b +\\x1bc",
        r"scripted:c +\(cut off\)",
        "Expert scripted:a: 4",
        "Verdict scripted:judge: 4",
    ):
        assert re.search(said, done.stdout)
    assert "\x1b" not in done.stdout


def test_ask_names_a_missing_image(work):
    done = work.cli("ask", "gone.png", "Total?", *FLAGS)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot read image" in done.stderr


def test_reasoning_that_repeats_the_short_answers_gets_no_line(work):
    (work.folder / "same.toml").write_text('answer = "{question}"\ndraft = "{question}"')
    source = work.file(work.rows("Total? [a=1 b=2 c=2 judge=2]", answer=2))

    done = work.cli("evaluate", source, *FLAGS, "--prompts=same.toml", "--max-new-tokens=9")

    assert "scripted:b" in done.stdout
    assert "with reasoning" not in done.stdout
    assert "with reasoning" in work.cli("evaluate", source, *FLAGS).stdout


def test_a_prediction_that_a_failed_stage_was_to_replace_is_not_graded(work):
    rows = work.rows("Total? [a=!]", answer=1, prediction="1")
    failed = work.run("verdict", rows)

    results, (row,) = evaluate(failed)

    assert scores(results.methods)["prediction"] == (0, 1)
    assert row["specvlm"]["error"]["stage"] == "score"


def test_scoring_again_drops_the_baselines_of_the_earlier_settings(work, questions):
    _, graded = evaluate(questions, {"also": ["verdict-alone"]})

    _, again = evaluate(
        work.run("score", graded, max_pixels=4096), {"also": ["verdict-alone"], "max_pixels": 4096}
    )

    assert {row["specvlm"]["baselines"]["verdict-alone"]["max_pixels"] for row in again} == {4096}


def test_none_is_swept_as_a_word_where_it_is_one():
    sweep = parse_sweep(["answer-cue=plain,none"], load_settings(preset="tiny"))

    assert [each.answer_cue for each in sweep.variants.values()] == ["plain", "none"]


def test_numpy_values_are_graded_as_the_lists_and_numbers_they_hold():
    rows = [
        {"prediction": np.float32(3), "answers": answers} for answers in (np.array(["3", "x"]), {"3", "x"})
    ]

    assert scores(evaluate(rows)[0].methods)["prediction"] == (1, 2)


def test_ask_tells_each_turn_of_a_search_in_words():
    tokens = [{"text": " A red", "accepted": True}, {"text": " kite", "accepted": False}]
    turn = {"text": "A red box", "box": [0, 1, 2, 3], "tokens": tokens, "drafted": 2, "accepted": 1}

    ((title, said),) = _transcript({"search": {"turns": [turn]}})

    assert [title, *said.splitlines()] == [
        "Turn 1",
        'The prophet suggests "A red kite", and the search model keeps 1 of those 2 tokens.',
        "The search model writes: A red box",
        "The search model zooms to the pixels from (0, 1) to (2, 3).",
    ]
