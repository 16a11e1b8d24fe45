"""What it takes for outputs to agree with a reference's."""

import numpy as np


def assert_close(actual, expected, tolerance=1e-4, label=""):
    """Integers are equal, and floats within `tolerance` of the largest expected value."""
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        place = f"output {index} {label}"
        assert (got.shape, got.dtype) == (want.shape, want.dtype), place
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * float(largest), err_msg=place)
        else:
            np.testing.assert_array_equal(got, want, place)


def assert_agree(actual, expected, tolerance=1e-4):
    """As `assert_close`, for the outputs of each step."""
    for step, (outputs, references) in enumerate(zip(actual, expected, strict=True)):
        assert_close(outputs, references, tolerance, f"of step {step}")


def assert_within_steps(got, want, step, allowed=1, label=""):
    """Dequantised values are at most `allowed` quantisation steps apart."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    np.testing.assert_allclose(got / step, want / step, rtol=0, atol=allowed + 0.01, err_msg=label)
