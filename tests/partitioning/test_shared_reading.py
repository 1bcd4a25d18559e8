"""Workers read a table's parts, and the store is what one process writes."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.graphs import MEMORY
from tests.datasets.test_fragments import EDGES, write_tables
from tests.partitioning.graphs import OtherHosts, contents, in_pieces
from wavescale.common.errors import UserError
from wavescale.datasets import open_source, sharing
from wavescale.datasets.config import TablesConfig
from wavescale.datasets.tables import reading, text_ranges
from wavescale.datasets.tables.parquet import ParquetPart
from wavescale.datasets.tables.text import TextPart
from wavescale.executor import InProcess


class Watched(OtherHosts):
    """Knows whether the code that runs is a worker's."""

    working = False

    def map(self, task, items):
        self.working = True
        try:
            return super().map(task, items)
        finally:
            self.working = False


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BATCH_ROWS", 4)
    monkeypatch.setattr(reading, "FRAGMENT_BATCHES", 2)
    monkeypatch.setattr(text_ranges, "RANGE_BYTES", 100)
    monkeypatch.setattr(sharing, "FEWEST_VALUES", 0)
    with in_pieces(edges=7):
        yield


def opened(tables, executor, **keys):
    config = TablesConfig("tables", edges=str(tables[0]), nodes=str(tables[1]), **keys)
    return open_source(config, tables[0].parent / "scratch", MEMORY, executor=executor)


def on_reading(monkeypatch, hook):
    for kind in (ParquetPart, TextPart):

        def batches(part, columns, rows, batches=kind.batches):
            hook(part, [part.columns[at] for at in columns])
            return batches(part, columns, rows)

        monkeypatch.setattr(kind, "batches", batches)


@pytest.mark.parametrize("normalize", [None, "standard"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_workers_read_the_parts_into_the_same_store(
    build, suffix, normalize, tmp_path, monkeypatch
):
    tables, hosts, reads = write_tables(tmp_path, suffix), Watched(), []
    alone = build(opened(tables, InProcess(), normalize=normalize), "alone")
    on_reading(monkeypatch, lambda _, columns: reads.append((hosts.working, *columns)))
    shared = build(opened(tables, hosts, normalize=normalize), "shared", hosts)
    assert contents(shared) == contents(alone)
    assert (shared.fingerprint, shared.encoding) == (alone.fingerprint, alone.encoding)
    assert {(True, "src", "dst", "weight"), (True, "x", "y", "colour")} <= set(reads)
    assert (False, "src", "dst", "weight") not in reads
    by_column = {(True, "x", "y"), (True, "id")}
    assert by_column & set(reads) == (by_column if suffix == "parquet" else set())


def test_files_that_only_the_driver_has_are_read_there(build, tmp_path, monkeypatch):
    tables, hosts = write_tables(tmp_path, "parquet"), Watched()
    alone = build(opened(tables, InProcess()), "alone")

    def absent_elsewhere(part, _):
        if hosts.working:
            raise FileNotFoundError(part.name)

    on_reading(monkeypatch, absent_elsewhere)
    assert contents(build(opened(tables, hosts), "shared", hosts)) == contents(alone)


def test_another_hosts_file_of_the_same_name_is_not_read(build, tmp_path):
    tables, own, other = write_tables(tmp_path, "parquet"), tmp_path / "own", tmp_path / "other"
    pq.write_table(EDGES[:23].take([*range(1, 23), 1]), other, row_group_size=5)
    os.utime(other, (0, 0))

    class OlderCopy(Watched):
        def map(self, task, items):
            (tables[0] / "0.parquet").rename(own)
            other.rename(tables[0] / "0.parquet")
            results = super().map(task, items)
            (tables[0] / "0.parquet").rename(other)
            own.rename(tables[0] / "0.parquet")
            return results

    alone, hosts = build(opened(tables, InProcess()), "alone"), OlderCopy()
    assert contents(build(opened(tables, hosts), "shared", hosts)) == contents(alone)


@pytest.mark.parametrize(("suffix", "row"), [("parquet", 18), ("csv", 19)])
def test_the_first_wrong_row_is_named_whichever_worker_meets_one(build, suffix, row, tmp_path):
    wrong = EDGES.set_column(2, "weight", pa.array([1] * 40 + [-1] * 50))
    tables, hosts = write_tables(tmp_path, suffix, wrong), Watched()
    with pytest.raises(UserError, match=rf"Row {row} of .*1\.{suffix} has the weight -1"):
        build(opened(tables, hosts), executor=hosts)
