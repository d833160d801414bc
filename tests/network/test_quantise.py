import numpy as np
import pytest

from snnkit.errors import NetworkError
from snnkit.network import Dense
from snnkit.network.quantise import best_step, quantise


@pytest.mark.parametrize("size", [1e-9, 1e-2, 1, 300, 1e9])
@pytest.mark.parametrize("signs", [np.positive, np.abs, lambda w: -np.abs(w)])
def test_any_weights_become_a_legal_connection(size, signs):
    weights, exp = quantise(signs(np.random.default_rng(0).normal(0, size, (8, 9))))
    assert Dense("a", "b", weights, weight_exp=exp).weights.shape == (8, 9)


@pytest.mark.parametrize("weights", [[-256, 254, 2], [255, 1, 0], [-255, -3], [1, -1], [0, 0]])
@pytest.mark.parametrize("exp", [-5, 0, 3])
def test_weights_that_the_chip_can_hold_are_kept(weights, exp):
    real = np.ldexp(weights, exp)
    assert quantise(real).values.tolist() == real.tolist()


def test_a_sign_that_rounds_away_leaves_legal_weights():
    weights, exp = quantise([[-256, -2, -6, 0.01]])
    assert Dense("a", "b", weights, weight_exp=exp).weights.tolist() == [[-255, -2, -6, 0]]


def test_an_outlier_is_clipped_if_that_loses_less():
    weights = np.append(np.random.default_rng(0).normal(0, 1, 200_000), 40)

    def error(step):
        return np.square(np.clip(np.rint(weights / step / 2) * 2, -256, 254) * step - weights).sum()

    step = best_step(weights)
    assert error(step) < 0.6 * error(40 / 254)
    assert error(step) < 1.02 * min(map(error, np.geomspace(0.01, 0.2, 60)))
    assert quantise(weights).values.max() < 40


def test_each_row_gets_its_own_step():
    rows = np.array([[1.0, -0.5], [100, -50], [0, 0]])
    assert best_step(rows, per_row=True) == pytest.approx([1 / 254, 100 / 254, 0])


def test_nan_is_refused():
    with pytest.raises(NetworkError, match="finite"):
        quantise([1, np.nan])
