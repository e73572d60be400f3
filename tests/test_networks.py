import numpy as np
import pytest
from helpers import tiny

import radiocnn
from radiocnn.network.dense import DenseNetwork, train_dense
from radiocnn.network.paper import Stretch, build_paper, train_paper
from radiocnn.network.quiet import keras
from radiocnn.network.settings import PaperSettings
from radiocnn.network.training import fit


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


def test_a_dense_network_of_another_size_starts_with_its_parents_answers():
    parent, image = DenseNetwork(3, 2, 4, 1, 5).started(0, None), np.random.default_rng(0).normal(size=(12, 14, 3))
    larger = DenseNetwork(3, 2, 6, 2, 7)
    wanted = parent.run(image)[1:-1, 1:-1]
    np.testing.assert_allclose(larger.started(1, parent).run(image), wanted, atol=1e-6)
    assert np.abs(larger.started(1, None).run(image) - wanted).max() > 0.01


def test_the_dense_network_learns_a_label_that_needs_the_neighbours(tmp_path):
    def batches(rng):
        for image in rng.normal(size=(150, 2, 18, 18, 1)).astype("f4"):
            yield image, image[:, 2:, 1:-1] - image[:, 1:-1, :-2]

    start = DenseNetwork(1, 1, 8, 1, 8).started(0, None)
    _, history = train_dense(start, batches, lambda: batches(np.random.default_rng(9)), 2, 150, 0.03, 0, tmp_path / "a")
    assert history["val_loss"][-1] < 0.2  # of a variance of two, none of which a cell's own value explains


def test_the_paper_network_can_be_blind_to_the_residual(tmp_path):
    data = radiocnn.load_recipe(tiny(maps={"train": 2, "validation": 1}))
    tiles = np.random.default_rng(0).normal(0, 30, (1, 128, 128, 2)).astype("f4")
    for use_residual in (True, False):
        settings = PaperSettings(filters_1=2, filters_2=2, epochs=1, use_residual=use_residual)
        model = train_paper(data, settings, 0, tmp_path, tmp_path / f"{use_residual}.npz")[0].model
        assert (model.predict_on_batch(tiles) != model.predict_on_batch(tiles * [1, 2])).any() == use_residual
