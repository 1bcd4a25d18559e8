"""A large text file, entered midway, gives what one stream gives."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavescale.common.errors import UserError
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.fingerprints import File
from wavescale.datasets.tables import text_ranges
from wavescale.datasets.tables.parsed_copy import ParsedCopy
from wavescale.datasets.tables.text import Header, TextPart

PLAIN = ["1,2", "n7,n8", '"a,b","c"', '"say ""no""",d', "é,ü", "e,"]
ODD = [
    "",
    " ",
    ",",
    '"",""',
    "# note",
    "% a,b",
    "#1,2",
    '"# x",',
    'a"b,"c',
    'd",e"f',
    '"two\nlines",g',
]
WRONG = ["1,2,3", "alone", "h\ri,j"]


def opened(path):
    header = Header(lambda keys: "src" in keys)
    return TextPart(File.local(path), ColumnsConfig("tables"), header, ParsedCopy(None))


def rows_or_error(path, range_bytes):
    """Each row with its number, read from the parts that the file is cut into."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_ranges, "RANGE_BYTES", range_bytes)
        try:
            found = []
            for part in opened(path).cut(3):
                count, batches = part.count_rows(), part.batches([0, 1], 100)
                rows = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
                assert len(rows) == count
                found += rows
        except UserError as error:
            return str(error)
    return found


@settings(max_examples=300)
@given(
    lines=st.lists(st.sampled_from(PLAIN), min_size=25, max_size=40),
    others=st.lists(st.tuples(st.integers(3, 25), st.sampled_from(ODD * 3 + WRONG)), max_size=3),
    title=st.sampled_from(["", "\ufeff", "Edges\n\n"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    ended=st.booleans(),
    range_bytes=st.integers(20, 32),
)
def test_ranges_give_the_same_rows_numbers_and_errors(
    lines, others, title, newline, ended, range_bytes
):
    for place, line in others:
        lines.insert(place, line)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        path.write_bytes((title + newline.join(["src,dst", *lines, *[""] * ended])).encode())
        cut, whole = rows_or_error(path, range_bytes), rows_or_error(path, 1 << 20)
    if isinstance(whole, str) and sum(line in WRONG for _, line in others) > 1:
        assert isinstance(cut, str)  # Either of the wrong rows may be named.
    else:
        assert cut == whole


@pytest.mark.parametrize(("line", "parts"), [("1,2", 20), ('"1","2"', 40), ('"1\n",2', 1)])
def test_a_file_is_cut_unless_a_cell_spans_lines(line, parts, tmp_path, monkeypatch):
    monkeypatch.setattr(text_ranges, "RANGE_BYTES", 40)
    (path := tmp_path / "edges.csv").write_text("src,dst\n" + f"{line}\n" * 198)
    assert len(opened(path).cut(1)) == parts
