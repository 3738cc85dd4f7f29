import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specvlm_cli.data.benchmarks import BENCHMARKS, LETTER_REQUEST, benchmark_of, pose
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.evaluation.metrics import METRICS, grade, metric_of

# Each expected score came from the official scorer that the vector names.
VECTORS = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "fixtures/metric-vectors.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["metric"])
def test_scores_equal_the_official_scorers(vector):
    assert grade(vector["metric"], vector["prediction"], vector) == pytest.approx(
        vector["expected"], abs=1e-9
    )


@pytest.mark.parametrize(
    ("metric", "prediction", "answer", "score"),
    [
        ("exact", " New  York", "new york", 1),
        ("exact", "New Yorks", "new york", 0),
        ("count", "There are three dogs and 2 cats.", "3", 1),
        ("count", "13", "3", 0),
        ("count", "someone", "1", 0),
        ("choice", "(b)", "B", 1),
        ("choice", "C", "B", 0),
        ("equivalent", "The Netherlands.", "netherlands", 1),
        ("equivalent", "Chad and Mali", "Chad, Mali", 1),
        ("equivalent", "Chad", "Chad, Mali", 0),
        ("equivalent", "$1,200", "1200 dollars", 1),
        ("equivalent", "1/4", "25%", 1),
        ("equivalent", "2.5 million", "2,500,000", 1),
        ("equivalent", "2.5 million", "2.5 billion", 0),
        ("equivalent", "5 kg", "5 km", 0),
        ("equivalent", "three", "3", 1),
        ("equivalent", "100.1", "100", 1),
        ("equivalent", "101", "100", 0),
        ("equivalent", "-5", "5", 0),
        ("equivalent", "2019", "2020", 0),
        ("equivalent", "", "A", 0),
    ],
)
def test_scores_against_one_answer(metric, prediction, answer, score):
    assert grade(metric, prediction, {"answers": [answer]}) == score


@pytest.mark.parametrize("answer", ["B", "b", "(B)", "blue"])
def test_a_choice_is_answered_by_letter_or_by_text(answer):
    row = {"answers": [answer], "options": ["red", "blue"]}
    assert [grade("choice", reply, row) for reply in ("B", "Blue.", "A", "green", "")] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("prediction", "row", "score"),
    [
        ("B", {"options": ["30°", "45°"], "answers": ["45°"]}, 1),
        ("so it is (b)", {"options": ["30°", "45°"], "answers": ["45°"]}, 1),
        ("44°", {"options": ["30°", "45°"], "answers": ["45°"]}, 1),
        ("A", {"options": ["B", "A"], "answers": ["A"]}, 0),
        ("C", {"options": ["1", "2", "1"], "answers": ["1"]}, 1),
        ("3.9", {"answer_type": "integer", "answers": ["3"]}, 1),
        ("2 rows of 600 make 1,200.", {"answer_type": "integer", "answers": ["1200"]}, 1),
        ("inf", {"answer_type": "integer", "answers": ["3"]}, 0),
        ("1.24", {"answer_type": "float", "precision": 1, "answers": ["1.2"]}, 1),
        ("1.24", {"answer_type": "float", "precision": 2, "answers": ["1.2"]}, 0),
        ("[1, 2]", {"answer_type": "list", "answers": ["[1, 2]"]}, 1),
    ],
)
def test_mathvista_normalises_before_it_compares(prediction, row, score):
    assert grade("mathvista", prediction, row) == score


@settings(deadline=None)
@given(*[st.text() | st.text("[]{}()'\",.%-/\\ 019eAB")] * 2)
def test_any_text_gets_a_score(prediction, answer):
    for extra in ({"options": [answer, "other"]}, {"answer_type": "integer"}):
        for metric in METRICS:
            assert 0 <= grade(metric, prediction, {"answers": [answer], **extra}) <= 1


def test_an_unknown_metric_is_refused():
    with pytest.raises(UsageError, match="relaxed_accuracy"):
        grade("bleu", "x", {"answers": ["x"]})


def test_the_row_sets_the_metric():
    assert metric_of({"benchmark": "mathvista", "options": ["a"]}) == "mathvista"
    assert metric_of({"benchmark": "ours", "options": ["a"]}) == "choice"
    assert metric_of({}) == "match"
    assert {benchmark.metric for benchmark in BENCHMARKS.values()} <= METRICS.keys()


def test_a_users_own_fields_do_not_reach_the_prompt():
    row = {"question": "Which {colour}?", "benchmark": ["ours"], "context": "private", "query": "private"}
    assert benchmark_of(row) is None
    assert pose(row) == "Which {colour}?"
    assert (
        pose({**row, "options": ["{red}", "blue"]})
        == f"Which {{colour}}?\nA. {{red}}\nB. blue\n{LETTER_REQUEST}"
    )


def test_options_beyond_z_are_refused():
    with pytest.raises(RowError, match="27 options"):
        pose({"question": "Which?", "options": list(map(str, range(27)))})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("1200", form) for form in ("1,200", "$1200", "1200.0", "1 200", "1.2k", "1200 kg", "1.2e3")),
        ("1200", "one thousand two hundred"),
        ("\u221212.5", "-12.5"),
        ("-$5", "$-5"),
        ("24%", "24"),
        ("24 percent", "0.24"),
        ("$1,200", "1200 dollars"),
        ("$2.5m", "2,500,000"),
        ("5kg", "5 kilograms"),
        ("20 °C", "20 degrees Celsius"),
        ("1/2", "0.5"),
        ("The Netherlands.", ' "netherlands"'),
        ("Cafe\u0301", "café"),
        ("Chad,Mali", "Chad, Mali"),
    ],
)
def test_match_is_blind_to_form(first, second):
    assert grade("match", first, {"answers": [second]}) == grade("match", second, {"answers": [first]}) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2018", "2019"),
        ("950000", "150000"),
        ("12.5", "-12.5"),
        ("100.01", "100"),
        ("decreasing", "increasing"),
        ("5 kg", "5 km"),
        ("5 mW", "5 MW"),
        ("$5", "€5"),
        ("$5", "5%"),
        ("2.5 million", "2.5 billion"),
        ("2.5 million", "2.5"),
        ("0.24%", "24"),
        ("12 or 13", "12"),
        ("12 or more", "12"),
        ("12+", "12"),
        ("007", "7"),
        ("12A", "12"),
        ("1990s", "1990"),
        ("10²", "102"),
        ("Vitamin A", "Vitamin"),
        ("C++", "C"),
        ("<5", ">5"),
        ("<5", "5"),
        ("A+", "A-"),
        ("not able", "notable"),
        ("", "0"),
    ],
)
def test_match_gives_nothing_to_another_value(first, second):
    assert grade("match", first, {"answers": [second]}) == grade("match", second, {"answers": [first]}) == 0


@pytest.mark.parametrize(
    ("prediction", "answer", "row", "score"),
    [
        ("2.5 million", "2.5", {"question": "How many, in millions?"}, 1),
        ("2.5 billion", "2.5", {"question": "How many, in millions?"}, 0),
        ("Mali and Chad", "Chad, Mali", {}, 0),
        ("Mali and Chad", "Chad, Mali", {"expect": "list"}, 1),
        ("3, 1,200", "[1200, 3]", {"expect": "list"}, 1),
        ("Mali, Mali", "Chad, Mali", {"expect": "list"}, 0),
        ("Mali", "Chad, Mali", {"expect": "list"}, 0),
        ("True.", "yes", {"expect": "yes-no"}, 1),
        ("false", "yes", {"expect": "yes-no"}, 0),
        ("It peaked in 2019.", "2019", {"expect": "year"}, 1),
        ("before 2019", "2019", {"expect": "year"}, 0),
        ("2018 or 2019", "2019", {"expect": "year"}, 0),
        ("not 3", "3", {"expect": "integer"}, 0),
        ("about 5 km", "5 kg", {"expect": "number"}, 0),
        ("about 5 kg", "5", {"expect": "number"}, 1),
        (" EXIT. ", "EXIT.", {"expect": "literal"}, 1),
        ("Exit.", "EXIT.", {"expect": "literal"}, 0),
    ],
)
def test_the_row_steers_match(prediction, answer, row, score):
    assert grade("match", prediction, {"answers": [answer], **row}) == score


@pytest.mark.parametrize("run", ["1", " ", "1,", "one ", "a "])
def test_match_takes_a_huge_prediction(run):
    for expect in ("", "number", "list"):
        assert grade("match", f"x{run * 100_000}x", {"answers": ["7"], "expect": expect}) == 0


@pytest.mark.parametrize(
    ("prediction", "answer", "score"),
    [("10⁻⁸", "10^-8", 1), ("10²", "102", 0), ("Increasing", "increases", 1), ("increasing", "decreases", 0)],
)
def test_equivalent_sees_through_notation(prediction, answer, score):
    assert grade("equivalent", prediction, {"answers": [answer]}) == score
