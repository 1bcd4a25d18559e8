import csv

import pyarrow as pa
import pytest
from pyarrow import parquet

from wavescale import UserError
from wavescale.jobs.tablefile import TableFile

IDS = ["007", "=1+1", "-5", "@SUM(A1)", " +cmd", 'a,"b"', "\tx"]


def batches(ids=IDS):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(range(2 * len(ids)), pa.float32()), 2)
    batch = pa.record_batch({"id": ids, "embedding": vectors})
    return [batch.slice(0, 2), batch.slice(2)]


def test_parquet_keeps_every_value_as_it_is(tmp_path):
    assert TableFile(str(tmp_path / "p.parquet"), False).write(batches()) == len(IDS)
    written = parquet.read_table(tmp_path / "p.parquet")
    assert written.to_pylist() == pa.Table.from_batches(batches()).to_pylist()


@pytest.mark.parametrize(("name", "separator"), [("p.csv", ","), ("p.TSV", "\t")])
def test_text_files_spread_lists_and_disarm_formulas(tmp_path, name, separator):
    TableFile(str(tmp_path / name), False).write(batches())
    with (tmp_path / name).open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    expected = ["007", "'=1+1", "-5", "'@SUM(A1)", "' +cmd", 'a,"b"', "'\tx"]
    assert [row["id"] for row in rows] == expected
    assert [float(row["embedding_1"]) for row in rows] == list(range(1, 14, 2))


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
@pytest.mark.parametrize("other", [IDS[::-1], IDS[:-1], [*IDS, "more"]])
def test_a_file_is_replaced_only_on_request(tmp_path, name, other):
    path = tmp_path / name
    TableFile(str(path), False).write(batches())
    before = path.read_bytes()
    assert TableFile(str(path), False).write(batches()) == len(IDS)
    with pytest.raises(UserError, match="overwrite=true"):
        TableFile(str(path), False).write(batches(other))
    assert path.read_bytes() == before
    TableFile(str(path), True).write(batches(other))
    assert path.read_bytes() != before


def test_a_failure_midway_leaves_no_file(tmp_path):
    def failing():
        yield batches()[0]
        raise RuntimeError("lost")

    with pytest.raises(RuntimeError):
        TableFile(str(tmp_path / "p.csv"), False).write(failing())
    assert list(tmp_path.iterdir()) == []
