import numpy as np

from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import race


def run(curves, controls):
    """Race objectives that are functions of the steps taken. Return the winner and the heats."""
    heats = []

    def advance(runners, heat):
        heats.append((len(runners), heat.max_iter))
        reached = [(name, steps + heat.max_iter) for name, steps in runners]
        return [Fit(each, np.array([curves[each[0]](each[1])]), False) for each in reached]

    return race([(name, 0) for name in range(len(curves))], advance, controls, 4), heats


def test_the_best_third_run_three_times_as_far_so_a_slow_starter_can_win():
    curves = [lambda steps, level=level: level for level in range(8)] + [lambda steps: 1.4 * steps]
    assert run(curves, Controls()) == ((8, 16), [(9, 4), (3, 12)])
    assert run(curves, Controls(max_iter=5))[1] == [(9, 4), (3, 5)]


def test_rounding_does_not_choose_between_starts():
    (winner, _), _ = run([lambda _: 0, lambda _: 1, lambda _: 1 + 1e-9], Controls())
    assert winner == 1
