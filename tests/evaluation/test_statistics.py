import random

import pytest

from specvlm_cli.evaluation.statistics import mean_difference, mean_score, t_quantile

TRIALS = 600


def sample(chance, images, per_image, alike, outcomes, odds):
    """With probability `alike`, a row repeats its image's own outcome."""
    values, clusters = [], []
    for image in range(images):
        (shared,) = chance.choices(outcomes, odds)
        for _ in range(chance.randint(1, 2 * per_image - 1)):
            values.append(shared if chance.random() < alike else chance.choices(outcomes, odds)[0])
            clusters.append(image)
    return values, clusters


def coverage(estimate, design, outcomes, odds):
    chance, truth = random.Random(1), sum(value * share for value, share in zip(outcomes, odds, strict=True))
    found = [estimate(*sample(chance, *design, outcomes, odds)) for _ in range(TRIALS)]
    return sum(each.low <= truth <= each.high for each in found) / TRIALS


DESIGNS = [(4, 2, 0.7), (10, 1, 0), (20, 2, 0.7), (15, 6, 0.9), (100, 2, 0.7)]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("score", [0.1, 0.5, 0.95])
def test_score_intervals_cover_the_truth(design, score):
    assert coverage(mean_score, design, (0, 1), (1 - score, score)) >= 0.92


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("odds", [(0.2, 0.6, 0.2), (0.02, 0.88, 0.1), (0.1, 0.4, 0.5)])
def test_difference_intervals_cover_the_truth(design, odds):
    assert coverage(mean_difference, design, (-1, 0, 1), odds) >= 0.92


def test_intervals_are_no_wider_than_they_must_be_on_ample_data():
    assert coverage(mean_score, (100, 2, 0.7), (0, 1), (0.4, 0.6)) <= 0.975
    assert coverage(mean_difference, (100, 2, 0.7), (-1, 0, 1), (0.2, 0.6, 0.2)) <= 0.975


def test_ignoring_the_images_would_not_cover():
    def unclustered(values, _):
        return mean_score(values, range(len(values)))

    assert coverage(unclustered, (15, 6, 0.9), (0, 1), (0.5, 0.5)) < 0.8


@pytest.mark.parametrize("rows", [1, 2, 40])
@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_equal_values_still_give_an_interval(rows, value):
    for estimate in (mean_score, mean_difference):
        found = estimate([value] * rows, range(rows))
        assert found.low <= value <= found.high
        assert found.high - found.low > 0.05


def test_a_steeper_drop_on_a_few_images_is_significant_too():
    images = [row % 4 for row in range(60)]
    for broken in (32, 48, 60):
        assert mean_difference([-1] * broken + [0] * (60 - broken), images).high < 0


def test_independent_rows_give_wilsons_interval():
    found = mean_score([1] * 810 + [0] * 1820, range(2630))
    assert (found.low, found.high) == pytest.approx((0.2906, 0.3259), abs=1e-4)


def test_t_quantiles_match_the_tables():
    assert [t_quantile(freedom) for freedom in (1, 5, 10, 120)] == pytest.approx(
        [12.706, 2.571, 2.228, 1.980], abs=2e-3
    )
