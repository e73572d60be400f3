from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, tiny
from scipy import ndimage, signal, stats

import radiocnn
from radiocnn.data.dense_labels import FLUX_NODES, NUISANCE_LABELS, cell_means, dense_labels
from radiocnn.data.tiles import TILE, TileSums
from radiocnn.emulation.clouds import CLOUD_BEAMS, cloud_slopes
from radiocnn.preparation.masks import Thresholds
from radiocnn.preparation.prepare import Preparer
from radiocnn.simulation.skies import Sources
from radiocnn.summaries.channels import Piece
from radiocnn.summaries.spacings import Spacings
from radiocnn.summaries.summaries import Summaries
from radiocnn.summaries.teaching import shipped_network, untaught_summaries

SPACINGS = Spacings()
SLOT_EDGES = SPACINGS.lowest + SPACINGS.slot_width * np.r_[-np.inf, 1 : SPACINGS.n_slots, np.inf]


@pytest.fixture(scope="module")
def simulator():
    return radiocnn.load_recipe(tiny(sky={"counts": "fixed"}, maps={"pixels": 640})).simulator


@pytest.fixture(scope="module")
def made(simulator):
    return simulator.simulate("test", 0)


@pytest.fixture(scope="module")
def summaries(simulator):
    return untaught_summaries(simulator, Thresholds.of(simulator.survey, simulator.bins), shipped_network())


@pytest.fixture(scope="module")
def prepared(simulator, made, summaries):
    preparer = Preparer(simulator.survey, Thresholds.of(simulator.survey, simulator.bins), summaries.margin)
    whole = preparer.simulated(made.images.restored, made.images.residual, 1.0)
    return replace(whole, valid=whole.valid & (np.random.default_rng(0).random(whole.valid.shape) < 0.7))


def test_the_histograms_equal_plain_convolution_and_counting(summaries, prepared):
    tiles, one, reach = summaries.of(prepared), prepared.tile(9, TILE), summaries.learned.reach  # in the second piece
    valid = one.inner(one.valid)
    assert tiles.n_valid[9] == valid.sum()
    for i in (0, 7):
        filtered = signal.correlate(one.peeled[reach:-reach, reach:-reach], summaries.bank.kernels[..., i], "valid")
        found = SPACINGS.histograms(tiles.sums[9, : SPACINGS.n_sums])[i]
        assert np.abs(found - np.histogram(filtered[valid], SLOT_EDGES)[0]).sum() <= 6


def test_the_learned_sums_equal_plain_pooling(summaries, prepared):
    learned, piece = summaries.learned, Piece(prepared.tile(3, TILE), summaries.bank)
    labels = learned.network.run(learned.inputs(piece)[0])
    steps = [(labels - cut) / (learned.cut_width + np.abs(labels - cut)) for cut in learned.cuts]
    wanted = np.tensordot(4 * cell_means(piece.valid * 1.0), np.dstack([*steps, labels**2]), 2)
    np.testing.assert_allclose(learned.sums(piece)[0], wanted, rtol=1e-3, atol=0.1)


def test_the_learned_features_ignore_the_maps_scale_but_not_its_sign(summaries, prepared):
    def features(factor):
        scaled = replace(prepared, peeled=prepared.peeled * np.float32(factor))
        return summaries.features(summaries.of(scaled).means)[summaries.n_fixed :]

    assert np.abs(features(1.5) - features(1)).max() < 1e-3 < 0.05 < np.abs(features(-1) - features(1)).max()


def test_filters_ignore_the_zero_level_and_have_unit_variance(summaries):
    np.testing.assert_allclose(summaries.bank.kernels.sum(axis=(0, 1)), 0, atol=1e-7)
    recipe = tiny(sky={"counts": "fixed", "limits_ujy": [1, 250]}, nuisances={"noise": 0})
    np.testing.assert_allclose(
        summaries.bank.apply(radiocnn.mock_field(recipe).residual.read()).std((1, 2)), 1, rtol=0.25
    )


def test_dense_labels_hold_each_sources_flux_at_its_place(made):
    sources = Sources(np.array([20.5, 101.5]), np.array([40.5, 6.5]), np.array([30.0, 900.0], "f4"))
    labels = dense_labels(replace(made, sources=sources), 30.0, 250.0)
    assert labels[20, 10, [0, 1 + FLUX_NODES.index(1.0)]] == pytest.approx(30)
    np.testing.assert_allclose(labels[3, 50:52, len(FLUX_NODES)], 125)  # between two cells, and counted to the limit
    assert labels[..., 0].sum() == pytest.approx(280)
    assert labels[..., 1 + len(FLUX_NODES) + NUISANCE_LABELS.index("noise")].std() == pytest.approx(21, rel=0.2)


def test_the_shipped_network_finds_sources_better_than_any_fixed_filter(summaries, prepared, made):
    learned, piece = summaries.learned, Piece(prepared, summaries.bank)
    truth = dense_labels(made, learned.rms_ujy, 255.0)[:256, :256, 0].ravel()
    linear = np.column_stack([np.ones(len(truth)), learned.inputs(piece)[0][4:-4, 4:-4].reshape(len(truth), -1)])
    best_linear = linear @ np.linalg.lstsq(linear, truth)[0]
    assert np.var(truth - learned.flux_per_cell(piece).ravel()) < 0.7 * np.var(truth - best_linear)


def test_spacings_follow_the_scale_and_ignore_the_centre():
    def of(distribution):
        return SPACINGS.features(np.tile(np.diff(distribution.cdf(SLOT_EDGES)), 8))

    np.testing.assert_allclose(of(stats.norm(0.4, 1.3)) - of(stats.norm()), np.log(1.3), atol=1e-3)
    assert np.ptp(of(stats.t(8)) - of(stats.norm())) > 0.2


def test_the_jackknife_gives_the_scatter_and_removes_the_bias(summaries):
    rng, p = np.random.default_rng(0), np.diff(stats.norm.cdf(SLOT_EDGES))
    one_filter = Summaries(summaries.bank, (Spacings(filters=("one",)),))
    maps, whole = rng.multinomial(20, p, (4000, 8)) / 20, np.full(8, TILE**2)
    found = (one_filter.jackknife(TileSums(whole, tiles * TILE**2, np.ones(8), np.empty(0))) for tiles in maps)
    corrected, pulls = map(np.array, zip(*found, strict=True))
    truth, plain = one_filter.features(p), one_filter.features(maps.mean(axis=1))
    assert (pulls[..., 3] ** 2).sum(axis=1).mean() / 7 / 8 == pytest.approx(corrected[:, 3].var(), rel=0.15)
    assert abs(corrected[:, 1].mean() - truth[1]) < 0.4 * abs(plain[:, 1].mean() - truth[1])


def test_the_slopes_for_clouds_are_what_adding_clouds_does(summaries, simulator):
    mock, fixed = radiocnn.mock_field(TINY | {"maps": {"pixels": 1024}}), summaries.with_learned(None)
    preparer = Preparer(simulator.survey, Thresholds.of(simulator.survey, simulator.bins), fixed.margin)
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1024, 1024)), CLOUD_BEAMS[1] * 3.75 / 2.355)
    clouds = (10 * clouds / clouds.std()).astype("f4")
    plain, *cloudy = (
        fixed.of(preparer.simulated(mock.restored.read() + sign * clouds, mock.residual.read(), 1)).means
        for sign in (0, 1, -1)
    )
    moved = fixed.features(np.mean(cloudy, axis=0)) - fixed.features(plain)
    errors = np.linalg.norm(100 * cloud_slopes(fixed, plain, 3.75, 100) - moved, axis=1)
    assert errors[1] < 0.3 * np.linalg.norm(moved) < min(errors[0], errors[2])  # one field of clouds scatters by 0.2
