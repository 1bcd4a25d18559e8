"""The fast parsers give what Python gives, or decline."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavescale.datasets.number_kernels import PADDING, parse_floats, parse_integers


def parse(kernel, lines, width, dtype):
    content = "".join(f"{line}\n" for line in lines).encode()
    text = np.frombuffer(bytearray(content + b"7" * PADDING), np.uint8)[: len(content)]
    out = np.empty((len(lines), width), dtype)
    return out if kernel(text, out) else None


@pytest.mark.parametrize("form", ["{}", "{:.6f}", "{:.18e}", "{:.3E}", "{:.0f}", "{:g}"])
def test_usual_floats_take_the_fast_path(form):
    random = np.random.default_rng(0)
    values = random.standard_normal((500, 7)) * 10.0 ** random.integers(-9, 10, (500, 7))
    cells = [[form.format(value) for value in row] for row in values.astype(np.float32)]
    cells[0][:2] = "0", "-0.0"
    parsed = parse(parse_floats, [",".join(row) for row in cells], 7, np.float32)
    np.testing.assert_array_equal(parsed, np.array(cells, np.float64).astype(np.float32))


def test_integers_of_every_length():
    rows = [[10**length - 1, 10 ** (length - 1)] for length in range(1, 19)]
    assert parse(parse_integers, [f"{a},{b}" for a, b in rows], 2, np.int64).tolist() == rows


NUMBER_LIKE = st.from_regex(r"-?[0-9]{0,25}(\.[0-9]{0,25})?([eE][-+]?[0-9]{0,9})?", fullmatch=True)


@settings(max_examples=400)
@given(st.one_of(NUMBER_LIKE, st.text("0123456789.-+eE ,:/é\r", max_size=12)))
def test_any_cell_is_parsed_rightly_or_declined(cell):
    if (floats := parse(parse_floats, [f"{cell},1"], 2, np.float64)) is not None:
        assert floats[0].tolist() == pytest.approx([float(cell), 1], rel=1e-15, abs=0)
    if (integers := parse(parse_integers, [f"{cell},1"], 2, np.int64)) is not None:
        assert integers.tolist() == [[int(cell), 1]]
