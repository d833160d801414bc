import numpy as np
import pytest
import torch

from snnkit.conversion.dnn import read_dnn
from snnkit.errors import ConversionError


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def assert_gives():
    """Check a graph's output, with its head put back, against a framework's."""

    def check(dnn, batch, expected):
        for name, activation in dnn.activations(batch):
            assert activation.shape[1:] == dnn.shapes[name]
        ours = dnn(batch)
        if dnn.head:
            ours = ours.sigmoid() if dnn.head == "sigmoid" else getattr(torch, dnn.head)(ours, 1)
        expected = torch.as_tensor(expected).detach().numpy()
        assert ours.squeeze().shape == expected.squeeze().shape
        bound = 2e-5 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(ours.numpy().ravel(), expected.ravel(), rtol=0, atol=bound)

    return check


@pytest.fixture
def assert_refused():
    """Check that reading fails with one line that matches `pattern`."""

    def check(pattern, *arguments):
        with pytest.raises(ConversionError, match=pattern) as caught:
            read_dnn(*arguments)
        assert "\n" not in str(caught.value)

    return check
