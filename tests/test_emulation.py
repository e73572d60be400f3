from dataclasses import replace

import numpy as np
import pytest
from helpers import tiny
from scipy import fft

import radiocnn
from radiocnn.emulation.fitting import fit_emulator
from radiocnn.emulation.inputs import Inputs
from radiocnn.network.settings import PooledSettings
from radiocnn.simulation.imaging import imager

DIRECTIONS = np.random.default_rng(0).normal(size=(3, 72)) * 0.05


def function(x):
    return np.column_stack([x[:, 3], x[:, 4], x[:, 3] * x[:, 4]]) @ DIRECTIONS


def draw(n, rng):
    return np.column_stack([rng.uniform(1, 2, (n, 3)), rng.normal(size=(n, 4))])  # the last two do nothing


@pytest.fixture(scope="module")
def emulator():
    """Two maps in three are explored, and have an offset of two tiles' scatter that no input explains."""
    rng = np.random.default_rng(1)
    inputs, tiles, explored = draw(1500, rng), rng.normal(0, 0.02, (1500, 8, 72)), np.arange(1500) % 3 > 0
    tiles[..., -1] += 0.5 * tiles[..., 0]  # the last feature follows the first
    means = tiles.mean(axis=1)
    observed = function(inputs) + means + 0.04 * np.outer(explored, np.arange(72) == 10)
    maps = {"inputs": inputs, "explored": explored, "n_valid": np.ones((1500, 8)), "features": observed}
    settings = PooledSettings(head_width=24)
    return fit_emulator(maps | {"pulls": tiles - means[:, None]}, 2, 0, observed.T[:3], settings, 0)


def errors_of(emulator, inputs):
    """The mean squared error of each row's whitened features: the real one, and the one that the emulator claims."""
    real = ((emulator.predict(inputs) - emulator.whitened(function(inputs))) ** 2).mean(axis=1)
    return real, np.array([emulator.covariance(one, np.inf).diagonal().mean() for one in inputs])


def test_the_emulator_finds_a_known_function_and_invents_little(emulator):
    assert 3 <= len(emulator.modes) < 24  # of 72
    fresh = draw(100, np.random.default_rng(2))
    errors = [emulator.features(x) for x in fresh] - function(fresh)
    assert np.std(errors) < 0.1 * 0.02 and abs(errors[:, 10].mean()) < 0.1 * 0.02
    assert np.trace(emulator.covariance(fresh[0], 10)) / 72 == pytest.approx(0.1, rel=0.2)


def test_the_committee_knows_how_wrong_it_is_and_where(emulator):
    fresh = draw(200, np.random.default_rng(3))
    real, claimed = errors_of(emulator, fresh)
    assert np.median(real) < np.median(claimed) < 0.2 / 8  # a map's own variance is 1 / 8
    far_real, far_claimed = errors_of(emulator, fresh + np.array([0, 0, 0, 4, 4, 0, 0]))
    assert np.median(far_real) > 10 * np.median(claimed) and np.median(far_claimed) > 10 * np.median(claimed)


def test_the_committees_changes_are_those_of_its_basis(emulator):
    head, rng = emulator.head, np.random.default_rng(4)
    groups = emulator.latent(draw(5, rng))[:, None] + 1e-5 * rng.normal(size=(5, 4, emulator.variables.shape[1]))
    values = np.array([head.basis(group) for group in groups]) @ emulator.amplitudes
    exact = values[:, :-1] - values[:, -1:]
    np.testing.assert_allclose(head.changes(groups, emulator.amplitudes), exact, atol=1e-3 * exact.std())
    assert np.abs(head.changes(groups + 1, emulator.amplitudes) - exact).max() > 0.1 * exact.std()


def test_learned_features_follow_a_fault_of_the_fixed_ones_as_they_do_by_chance(emulator):
    carrier = emulator.carrier(emulator.covariance(draw(1, np.random.default_rng(2))[0], 10), 70)
    moves = np.linalg.solve(emulator.whitening.T, carrier.T).T
    np.testing.assert_allclose(moves[:, :70], np.eye(70), atol=1e-4)
    np.testing.assert_allclose(moves[:2, 70:], [[0, 0.5], [0, 0]], atol=0.08)


def test_the_bands_are_the_power_of_simulated_maps():
    nuisances = {
        "preset": "real",
        "clustering": 0,
        "size_scale": 0,
        "psf_shape": 0,
        "beam_width": 0,
        "noise_shape": 0.4,
    }
    recipe = tiny(sky={"limits_ujy": [1, 100]}, nuisances=nuisances | {"sidelobe_shape": 0.3}, maps={"pixels": 512})
    simulator = radiocnn.load_recipe(recipe).simulator
    inputs, ours = Inputs.of(simulator, 255.0), imager(simulator.survey, (512, 512))
    rings = np.exp(-(((ours.q - inputs.bands.q[1:, None, None]) / 0.067) ** 2))
    found, wanted = [], []
    for made in (simulator.simulate("test", k) for k in range(6)):
        power = np.abs(fft.rfft2(made.images.restored)) ** 2 / 512**2
        found.append(np.tensordot(rings, power) / np.tensordot(rings, ours.noise_power * 23**2))
        wanted.append(inputs.of_map(made.truth.curve, made.truth.nuisance_z, 1.0)[-8:])
    assert np.log(np.divide(found, wanted)).std() < 0.05 < 0.3 < np.log(np.divide(found, wanted[::-1])).std()


def test_exploring_maps_keep_the_mean_counts_and_widen_only_what_is_linear():
    nuisances = {"preset": "none", "beam_width": 0.005, "clean_depth": 0.3}
    recipe = tiny(sky={"counts": "fixed"}, nuisances=nuisances | {"noise": 0}, maps={"pixels": 128})
    simulator = replace(radiocnn.load_recipe(recipe).simulator, exploring=True)
    truths = [simulator.simulate("train", k).truth for k in range(150)]
    edges = simulator.bins.edges_ujy
    ratios = np.array([truth.curve.integrate(edges) for truth in truths]) / simulator.sky.centre.integrate(edges)
    assert ratios.mean() == pytest.approx(1, abs=0.05) and ratios.std(axis=0).min() > 0.3
    np.testing.assert_allclose(np.std([truth.nuisance_z for truth in truths], axis=0), [3, 1], rtol=0.2)
