import subprocess
import sys

from ppca_tfp.linalg.compiled import compiler


def test_a_loop_with_nowhere_to_be_cached_still_compiles():
    names = {}
    exec("def double(x): return 2 * x", names)  # No file, so Numba finds no cache folder.
    assert compiler()(names["double"])(4) == 8


LOOPS = """
import sys
import numpy as np
from ppca_tfp.linalg.compiled import compiler

@compiler()
def square(matrix):
    return np.dot(matrix, matrix)

@compiler()
def corner(matrix):
    return np.exp(square(matrix)[0, 0])

print(round(np.log(corner(np.ones((3, 3))))), corner._for_python.stats.cache_hits.total())
print("numba.np.arraymath" in sys.modules)
"""


def test_a_second_process_loads_a_loop_without_the_compiler(tmp_path):
    (script := tmp_path / "loops.py").write_text(LOOPS)
    first, second = (subprocess.check_output([sys.executable, script], text=True) for _ in "12")
    assert first.split() == ["3", "0", "True"]
    assert second.split() == ["3", "1", "False"]
