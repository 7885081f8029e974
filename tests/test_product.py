"""Every path of the product gives the bits of plain integer arithmetic."""

import os
import platform
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from emulator.core.threads import Pool
from emulator.kernels import product
from emulator.kernels.product import IntegerPath, Loadings, compact

HERE = {path.instructions.name: path for path in product.paths_of_this_processor()}
NAMES = [instructions.name for instructions in product.QUICKEST_FIRST]
needs_a_path = pytest.mark.skipif(not HERE, reason="this processor has no integer path")


@pytest.fixture(params=["BLAS", *NAMES])
def path(request, monkeypatch):
    """Make each path in turn the only one."""
    if request.param != "BLAS" and request.param not in HERE:
        pytest.skip(f"this processor lacks {request.param}")
    chosen = HERE.get(request.param)
    monkeypatch.setattr(product, "quickest_path", lambda: chosen)
    return chosen


def times(weights, loadings):
    with Pool(1) as pool:
        return Loadings(loadings, pool).times(compact(weights))[:, : len(loadings)].copy()


def plainly(weights, loadings):
    return weights.astype("i8") @ loadings.astype("i8").T


def test_any_shape_is_exact(path):
    random = np.random.default_rng(1)
    for rows in (1, 5, 6, 13):
        for columns in (1, 15, 16, 17, 63, 64, 65, 200):
            for modes in (1, 15, 16, 17, 31, 32, 33, 34, 64, 101):
                weights = random.integers(-8000, 8000, (rows, modes)).astype("f4")
                loadings = random.integers(-20, 21, (columns, modes), "i2")
                found = times(weights, loadings)
                assert found.tobytes() == plainly(weights, loadings).astype("f4").tobytes()


@pytest.mark.parametrize("weight", [32767, -32767, 32768, -32768, 100_000])
def test_weights_at_and_past_the_end_of_int16_are_exact(path, weight):
    weights = np.full((7, 40), 3, "f4")
    weights[:, 38:] = weight
    loadings = np.random.default_rng(2).integers(-80, 81, (70, 40), "i2")
    assert (compact(weights).dtype == "i2") == (path is not None and abs(weight) <= 32767)
    assert np.array_equal(times(weights, loadings), plainly(weights, loadings))


def test_the_largest_loadings_are_exact_in_an_odd_last_mode_too(path):
    random = np.random.default_rng(3)
    loadings = random.choice(np.array([-32767, 32767], "i2"), (70, 41))
    weights = random.integers(-12, 13, (7, 41)).astype("f4")
    assert np.array_equal(times(weights, loadings), plainly(weights, loadings))


def test_one_tile_serves_slices_of_weights_of_either_form(path):
    random = np.random.default_rng(4)
    loadings = random.integers(-3, 4, (200, 45), "i2")[::2]
    with Pool(1) as pool:
        tile = Loadings(loadings, pool)
        for largest in (100, 100_000, 200, 300, 100_000, 400):
            weights = random.integers(-largest, largest, (20, 45)).astype("f8")
            found = tile.times(compact(weights)[3:11])[:, :100]
            assert np.array_equal(found, plainly(weights[3:11], loadings))


@pytest.mark.parametrize("name", HERE)
def test_members_have_the_same_bits_as_with_blas(annual, name, monkeypatch):
    def members(path):
        monkeypatch.setattr(product, "quickest_path", lambda: path)
        return annual.generate(annual.runs["high"], 3, seed=1, threads=1)

    path = IntegerPath(HERE[name].instructions)
    path.kernel = Mock(wraps=path.kernel)
    assert members(path).equals(members(None))
    assert path.kernel.called


@needs_a_path
def test_shapes_that_would_run_past_an_array_are_refused():
    path = product.quickest_path()
    faults = [  # the shapes of weights, loadings and their product
        [(3, 38), (128, 40), (3, 128)],
        [(3, 40), (128, 40), (4, 128)],
        [(3, 40), (128, 40), (3, 127)],
        [(3, 40), (8, 40), (3, 8)],
        [(3, 8), (128, 8), (3, 128)],
    ]
    for weights, loadings, out in faults:
        arrays = (np.ones(weights, "i2"), np.ones(loadings, "i2"), np.empty(out, "f4"))
        with Pool(1) as pool, pytest.raises(ValueError, match="Cannot multiply"):
            path.multiply(*arrays, pool)


@needs_a_path
def test_a_path_that_is_wrong_once_in_its_check_is_passed_over(monkeypatch, caplog):
    sound = next(iter(HERE.values()))

    class Faulty(IntegerPath):
        def multiply(self, weights, loadings, out, pool):
            super().multiply(weights, loadings, out, pool)
            out[-1, -1] += 1

    faulty = Faulty(sound.instructions)
    choose = product.quickest_path.__wrapped__
    monkeypatch.setattr(product, "paths_of_this_processor", lambda: [faulty, sound])
    assert choose() is sound
    assert "failed its check" in caplog.text
    monkeypatch.setattr(product, "paths_of_this_processor", lambda: [faulty])
    assert choose() is None


@pytest.mark.parametrize(
    ("features", "names"),
    [
        ({"neon"}, []),
        ({"avx", "avx2"}, ["AVX2"]),
        ({"avx2", "avx512f"}, ["AVX2"]),
        ({"avx2", "avx512bw"}, ["AVX-512", "AVX2"]),
        ({"avx2", "avx512bw", "avx512vnni"}, NAMES),
    ],
)
def test_only_instructions_that_the_processor_has_are_tried(monkeypatch, features, names):
    monkeypatch.setattr(product, "processor_features", lambda: features)
    assert [path.instructions.name for path in product.paths_of_this_processor()] == names


COMPILE_VNNI = """
from emulator.kernels.compiling import uncached_kernel
from emulator.kernels.product import AVX512_VNNI, IntegerPath

multiply = uncached_kernel(IntegerPath(AVX512_VNNI).kernel.py_func, lean=True)
multiply.compile("(int32[:, ::1], int16[:, ::1], int32[:, :, ::1], boolean, float32[:, ::1])")
print(multiply.inspect_asm(multiply.signatures[0]))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM for x86")
@pytest.mark.skipif("AVX-512 VNNI" in HERE, reason="the other tests run this path")
def test_the_vnni_path_compiles_to_its_instruction_where_it_cannot_run():
    processor = {"NUMBA_CPU_NAME": "cascadelake", "NUMBA_CPU_FEATURES": "+avx512bw,+avx512vnni"}
    command = [sys.executable, "-c", COMPILE_VNNI]
    assembly = subprocess.check_output(command, env=os.environ | processor, text=True)
    products = [line for line in assembly.splitlines() if "vpdpwssd" in line]
    assert len(products) >= product.AVX512_VNNI.rows * product.AVX512_VNNI.vectors
    assert all("zmm" in line for line in products)
