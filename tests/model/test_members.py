"""The trees, the kriging and the regressions, against plain references."""

import geolabel
import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from tighnari_model.members.forest import Forest
from tighnari_model.nn import kriging
from tighnari_model.nn.regression import regress


def community(sites, species, seed=0):
    """Two predictors that matter and three that do not, places, and presences drawn from known probabilities."""
    rng = np.random.default_rng(seed)
    x, place = rng.normal(size=(sites, 5)).astype(np.float32), rng.uniform(0, 4, (sites, 2)).astype(np.float32)
    gradients = np.column_stack([x[:, 0], np.abs(x[:, 1]), np.sin(2 * place[:, 0])])
    truth = 1 / (1 + np.exp(2 - 1.5 * gradients @ rng.normal(size=(3, species))))
    return x, place, (rng.random(truth.shape) < truth).astype(np.float32), truth


def surveyed(*arrays):
    return kriging.Surveyed(*map(torch.from_numpy, arrays))


def kriged(surveys, plots=None):
    return kriging.Kriging.fit(kriging.Ordination.fit(surveys), plots)


def leaves_of(forest, root, x):
    def descend(row):
        node = root
        while forest.splits[node, 0] >= 0:
            node = forest.splits[node, 1 + (row[forest.splits[node, 0]] > forest.thresholds[node])]
        return node

    return np.array([descend(row) for row in x])


@pytest.mark.parametrize(("surveys", "species"), [(150, 12), (150, 2000), (6, 12)], ids=["few", "many", "roots alone"])
def test_a_forest_averages_the_labels_in_leaves_of_five_or_more(surveys, species):
    x, _, y, _ = community(200, species)
    x[:, 2], x[:, 3] = 1, x[:, 3] > 0
    forest, expected = Forest.grow(x[:surveys], sparse.csr_array(y[:surveys]), 7, 3), []
    for root in forest.roots:
        leaves = leaves_of(forest, root, x)
        together = leaves[:, None] == leaves[:surveys]
        assert together.sum(axis=1).min() >= 5
        expected.append(together @ y[:surveys] / together.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(forest.scores(x, species), np.mean(expected, axis=0), atol=1e-5)


@pytest.mark.parametrize("species", [1, 30, 1500])
def test_a_forest_is_as_accurate_and_as_deep_as_scikit_learns(species):
    x, place, y, truth = community(700, species)
    x = np.hstack([x, place, x[:, 2:4] > 0])
    ours = Forest.grow(x[:400], sparse.csr_array(y[:400]), 100, 0)
    theirs = ExtraTreesRegressor(100, min_samples_leaf=5, max_features=1 / 3, random_state=0)
    predicted = theirs.fit(x[:400], y[:400].squeeze()).predict(x[400:]).reshape(-1, species)
    errors = [np.square(own - truth[400:]).mean() for own in (ours.scores(x[400:], species), predicted)]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)
    assert len(ours.splits) == pytest.approx(sum(tree.tree_.node_count for tree in theirs.estimators_), rel=0.1)


def test_regressions_equal_scikit_learns_and_leave_the_rarest_constant():
    x, _, y, _ = community(300, 4)
    y[:, 0] = np.arange(300) < 2
    weights, bias = regress(torch.from_numpy(x), torch.from_numpy(y), least_presences=3)
    assert not weights[:, 0].any() and bias[0].sigmoid() == pytest.approx(2 / 300)
    for species in range(1, 4):
        theirs = LogisticRegression(alpha=0.4, tol=1e-8).fit(x.astype(float), y[:, species])
        np.testing.assert_allclose(weights[:, species], theirs.coef_[0], atol=0.01)
        assert bias[species] == pytest.approx(theirs.intercept_[0], abs=0.01)


def test_kriging_learns_from_what_the_other_plots_say_of_each():
    x, place, y, _ = (torch.from_numpy(own) for own in community(40, 6))
    fitted = kriging.Ordination.fit(kriging.Surveyed(x, place, y))
    apart, far = (torch.cdist(own.double(), own.double()) for own in (fitted.field.environments, fitted.field.places))
    covariance, gradients, expected = (-apart).exp() * (1 + (-far).exp()) / 2, kriging._gradients(y).double(), []
    for others, own in zip(~torch.eye(40, dtype=torch.bool), covariance, strict=True):
        among = covariance[others][:, others] + 0.35 * torch.eye(39)
        expected.append(own[others] @ torch.linalg.solve(among, gradients[others]))
    expected = torch.stack(expected)
    torch.testing.assert_close(
        fitted.left_out.double(), expected / expected.var(dim=0, correction=0).sum().sqrt(), atol=2e-3, rtol=0
    )


def test_kriging_finds_a_pattern_in_space_and_beats_trees_on_a_smooth_truth():
    x, place, y, truth = community(900, 60)
    fitted = kriged(surveyed(x[:500], place[:500], y[:500]))
    values = fitted.logits(torch.from_numpy(x[500:]), torch.from_numpy(place[500:]), torch.arange(60)).sigmoid().numpy()
    both = np.hstack([x, place])
    grown = Forest.grow(both[:500], sparse.csr_array(y[:500]), 100, 0).scores(both[500:], 60)
    assert np.square(values - truth[500:]).mean() < 0.7 * np.square(grown - truth[500:]).mean()
    best, found = (geolabel.species_scores(own, y[500:] > 0)["auc"].mean() for own in (truth[500:], values))
    assert found > best - 0.04


def test_kriged_records_take_each_species_level_from_the_plots():
    x, place, y, truth = community(2000, 12)
    recorded = y * (np.random.default_rng(1).random(y.shape) < np.linspace(0.15, 0.9, 12))
    records, plots = surveyed(x[:1200], place[:1200], recorded[:1200]), surveyed(x[1700:], place[1700:], y[1700:])
    sites = torch.from_numpy(x[1200:1700]), torch.from_numpy(place[1200:1700]), torch.arange(12)
    alone, levelled = (kriged(records, own).logits(*sites).sigmoid().mean(dim=0) for own in (None, plots))
    np.testing.assert_allclose(levelled, truth[1200:1700].mean(axis=0), atol=0.07)
    assert alone[0] < 0.3 * levelled[0]


@pytest.mark.parametrize("records", [1, 2, 5])
def test_a_handful_of_kriged_records_leave_the_plots_frequencies(records):
    x, place, y, _ = community(200, 6)
    fitted = kriged(surveyed(x[:records], place[:records], y[:records]), surveyed(x, place, y))
    values = fitted.logits(torch.from_numpy(x), torch.from_numpy(place), torch.arange(6)).sigmoid()
    np.testing.assert_allclose(values.mean(dim=0), y.mean(axis=0), atol=0.05)


@pytest.mark.parametrize("constant", ["environment", "place", "species", "all"])
def test_kriging_survives_plots_that_are_all_alike(constant):
    x, place, y, _ = community(30, 3)
    inputs = {"environment": x, "place": place, "species": y}
    inputs = [torch.from_numpy(own * 0 + own[0] if constant in (name, "all") else own) for name, own in inputs.items()]
    values = kriged(kriging.Surveyed(*inputs)).logits(torch.from_numpy(x), torch.from_numpy(place), torch.arange(3))
    torch.testing.assert_close(values.sigmoid().mean(dim=0), inputs[2].mean(dim=0), atol=0.2, rtol=0)
