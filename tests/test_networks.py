import numpy as np
import pytest
from helpers import TINY, tiny
from radiocnn.network.backbone import Backbone, build_backbone
from radiocnn.network.diffuse import CLOUD_BEAMS, cloud_slopes
from radiocnn.network.emulator import fit_emulator
from radiocnn.network.features import Features
from radiocnn.network.filters import design_filters
from scipy import ndimage, signal, stats

import radiocnn
from radiocnn.network.paper import Stretch, build_paper, train_paper
from radiocnn.network.quiet import keras
from radiocnn.network.settings import PaperSettings, PooledSettings
from radiocnn.network.training import fit

features = Features()
SLOT_EDGES = features.lowest + features.slot_width * np.r_[-np.inf, 1 : features.n_slots, np.inf]


@pytest.fixture(scope="module")
def kernels():
    return design_filters(radiocnn.load_recipe(TINY).simulator.survey, 250)


def test_the_paper_network_is_as_published():
    model = build_paper((16, 32), 3, 0.25, 0.2)
    block = ["Conv2D", "MaxPooling2D", "LeakyReLU", "Dropout"]
    assert [type(layer).__name__ for layer in model.layers] == ["Stretch", *block, *block, "Flatten", "Dense"]
    stretch = Stretch()
    stretch.build((None, 2))
    stretch.maxima.assign([100, 10])
    np.testing.assert_allclose(stretch(np.array([[25.0, -5], [-4, 5]])), [[0.5, -0.5], [0, 0.5]])


def test_resumed_training_equals_unbroken_training(tmp_path):
    data = radiocnn.load_recipe(tiny(maps={"train": 6, "validation": 2}))

    def train(name, epochs):
        return train_paper(
            data, PaperSettings(filters_1=2, filters_2=2, batch_size=8, epochs=epochs), 0, tmp_path, tmp_path / name
        )

    train("broken.npz", 1)
    (resumed, history), (unbroken, expected) = train("broken.npz", 3), train("unbroken.npz", 3)
    np.testing.assert_allclose(history["val_loss"], expected["val_loss"], rtol=1e-5)
    assert history["loss"][-1] < history["loss"][0]
    for found, wanted in zip(resumed.weights, unbroken.weights, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_early_stopping_keeps_the_epoch_that_is_best_over_all_validation_batches(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse")
    ones = np.ones((4, 1), "f4")
    history = fit(
        model,
        lambda rng: [(ones, 10 * ones)],
        lambda: [(ones, 0 * ones), (ones, 7 * ones)],
        50,
        3,
        0,
        tmp_path / "a.npz",
        "",
    )
    assert len(history["val_loss"]) == 7
    assert model.get_weights()[0].item() == pytest.approx(10 * (1 - 0.9**4))  # the nearest to 3.5 on its way to 10


def test_the_backbone_equals_plain_convolution_and_counting(kernels):
    rng, half = np.random.default_rng(0), len(kernels) // 2
    tiles, valid = rng.normal(0, 60, (3, 128 + 2 * half, 128 + 2 * half)), rng.random((3, 128, 128)) < 0.7
    sums = Backbone(half, 2, (kernels, *build_backbone(*Backbone(half, 2).architecture).get_weights()[1:])).sums(
        tiles, valid
    )
    assert sums[2, 0] == valid[2].sum()
    for i in (0, 7):
        expected = np.histogram(signal.correlate(tiles[2], kernels[..., i], "valid")[valid[2]], SLOT_EDGES)[0]
        assert np.abs(sums[2, 1:-2].reshape(8, -1)[i] - expected).sum() <= 6


def test_filters_ignore_the_zero_level_and_have_unit_variance(kernels):
    np.testing.assert_allclose(kernels.sum(axis=(0, 1)), 0, atol=1e-7)
    image = radiocnn.mock_field(
        tiny(sky={"counts": "fixed", "limits_ujy": [1, 250]}, nuisances={"noise": 0})
    ).residual.read()
    np.testing.assert_allclose(
        [signal.correlate(image, kernels[..., i], "valid").std() for i in range(8)], 1, rtol=0.25
    )


def test_spacings_follow_the_scale_and_ignore_the_centre():
    def of(distribution):
        return features.spacings(np.tile(np.diff(distribution.cdf(SLOT_EDGES)), 8))

    np.testing.assert_allclose(of(stats.norm(0.4, 1.3)) - of(stats.norm()), np.log(1.3), atol=1e-3)
    assert np.ptp(of(stats.t(8)) - of(stats.norm())) > 0.2


def test_the_jackknife_gives_the_scatter_and_removes_the_bias():
    rng, p = np.random.default_rng(0), np.diff(stats.norm.cdf(SLOT_EDGES))

    def sums(counts):
        return np.concatenate([np.tile(counts, 8), np.ones((*counts.shape[:-1], features.n_large_scales))], axis=-1)

    maps = sums(rng.multinomial(20, p, (4000, 8)) / 20)
    corrected, pulls = map(np.array, zip(*(features.jackknife(np.ones(8), tiles) for tiles in maps), strict=True))
    truth = features.of(sums(p))
    assert (pulls[..., 3] ** 2).sum(axis=1).mean() / 7 / 8 == pytest.approx(corrected[:, 3].var(), rel=0.15)
    assert abs(corrected[:, 1].mean() - truth[1]) < 0.4 * abs(features.of(maps.mean(axis=1))[:, 1].mean() - truth[1])


def test_the_emulator_finds_a_known_function_and_invents_nothing():
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(3, 72)) * 0.05

    def function(x):
        return np.column_stack([x[:, 3], x[:, 4], x[:, 3] * x[:, 4]]) @ directions

    def draw(n):
        return np.column_stack([rng.uniform(1, 2, (n, 3)), rng.normal(size=(n, 4))])  # the last two do nothing

    inputs, tiles = draw(1500), rng.normal(0, 0.02, (1500, 8, 72))
    means = tiles.mean(axis=1)
    observed = function(inputs) + means
    emulator = fit_emulator(
        inputs, 2, np.ones((1500, 8)), observed, features.ln_powers(observed), tiles - means[:, None], PooledSettings()
    )
    assert len(emulator.modes) == 3
    fresh = draw(30)
    assert np.std([emulator.features(x) for x in fresh] - function(fresh)) < 0.1 * 0.02
    assert np.trace(emulator.covariance(fresh[0], 10)) / 72 == pytest.approx(0.1, rel=0.1)


def test_the_slopes_for_clouds_are_what_adding_clouds_does(tiny_model):
    mock, network = radiocnn.mock_field(tiny(maps={"test_pixels": 1024})), tiny_model.network
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1024, 1024)), CLOUD_BEAMS[1] * 3.75 / 2.355)
    clouds = (10 * clouds / clouds.std()).astype("f4")
    plain, *cloudy = (
        network.summarise(
            tiny_model.preparer.simulated(mock.restored.read() + sign * clouds, mock.residual.read(), 1)
        ).means
        for sign in (0, 1, -1)
    )
    moved = features.of(np.mean(cloudy, axis=0)) - features.of(plain)
    errors = np.linalg.norm(100 * cloud_slopes(features, plain, network.backbone.weights[0], 3.75, 100) - moved, axis=1)
    assert errors[1] < 0.3 * np.linalg.norm(moved) < min(errors[0], errors[2])  # one field of clouds scatters by 0.2


def test_the_paper_network_can_be_blind_to_the_residual(tmp_path):
    data = radiocnn.load_recipe(tiny(maps={"train": 2, "validation": 1}))
    tiles = np.random.default_rng(0).normal(0, 30, (1, 128, 128, 2)).astype("f4")
    for use_residual in (True, False):
        settings = PaperSettings(filters_1=2, filters_2=2, epochs=1, use_residual=use_residual)
        model = train_paper(data, settings, 0, tmp_path, tmp_path / f"{use_residual}.npz")[0].model
        assert (model.predict_on_batch(tiles) != model.predict_on_batch(tiles * [1, 2])).any() == use_residual
