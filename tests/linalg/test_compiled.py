from ppca_tfp.linalg.compiled import compiler


def test_a_loop_with_nowhere_to_be_cached_still_compiles():
    names = {}
    exec("def double(x): return 2 * x", names)  # No file, so Numba finds no cache folder.
    assert compiler()(names["double"])(4) == 8
