from itertools import combinations

import numpy as np
import pytest

from graven_graph.knapsack import Trade, best_within


@pytest.mark.parametrize("seed", range(8))
def test_no_other_choice_gains_more(seed):
    random = np.random.default_rng(seed)
    trades = {key: Trade(int(random.integers(1, 500)), random.lognormal(0, 3)) for key in range(9)}
    room = int(random.integers(0, 2500))

    def total(keys):
        return Trade(sum(trades[key].bytes for key in keys), sum(trades[key].gain for key in keys))

    every = (total(keys) for count in range(10) for keys in combinations(trades, count))
    chosen = total(best_within(trades, room))
    assert chosen.bytes <= room
    assert chosen.gain == pytest.approx(max(each.gain for each in every if each.bytes <= room))
