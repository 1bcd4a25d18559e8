"""`embed` on two workers."""

from tests.embedding.graphs import embed
from tests.typed.shop import save, shop
from wavescale.datasets import sharing
from wavescale.partitioning import plan


def test_two_workers_write_the_same_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "FEWEST_VALUES", 0)
    monkeypatch.setattr(plan, "VALUES_PER_PIECE", (512, 512))
    keys = save(tmp_path / "in", shop(), "csv") | {"dimensions": 16, "partition.parts": 2}
    assert embed(tmp_path, workers=2, **keys).equals(embed(tmp_path, **keys))
    assert not list((tmp_path / "scratch").iterdir())
