import numpy as np
import pandas as pd

from ppca_tfp.data.codes import at_codes, find_codes


def test_only_a_few_recurring_whole_numbers_are_codes():
    rows = np.arange(300.0)
    table = pd.DataFrame({"race": 2 ** (rows % 3), "age": rows % 40, "late": (rows > 250) / 2})
    table["short"] = table.age.where(rows < 5)
    found = find_codes(table.to_numpy(), table.columns)
    assert {name: codes.tolist() for name, codes in found.items()} == {"race": [1, 2, 4]}


def test_new_cells_go_to_the_nearest_code():
    filled = pd.DataFrame({"race": [-3, 2.9, 3.1, 9, 1.5], "x": 0.3})
    moved = at_codes(filled, filled != 1.5, {"race": np.array([1.0, 2, 4])})
    pd.testing.assert_frame_equal(moved, filled.assign(race=[1, 2, 4, 4, 1.5]))
