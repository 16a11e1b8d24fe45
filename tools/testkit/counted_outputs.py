"""Outputs whose length depends on the data, as a reference runtime gives them."""

import numpy as np


def cut_to_counts(ports, outputs):
    """From a graph's or a library's outputs, with its ports. It also checks that the padding is zeros."""
    own = len(ports) - sum(port.counted_axis is not None for port in ports)
    counts, cut = iter(outputs[own:]), []
    for port, array in zip(ports[:own], outputs, strict=False):
        if port.counted_axis is not None:
            count = next(counts)
            assert (count.dtype, count.shape) == (np.int32, ())
            assert 0 <= count <= array.shape[port.counted_axis], port.name
            array, padding = np.split(array, [count], port.counted_axis)
            assert not padding.any(), port.name
        cut.append(array)
    return cut
