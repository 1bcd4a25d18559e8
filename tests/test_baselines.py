"""The baseline of benchmarks/whole_command.py, whose later stages a rehearsal may never reach."""

import json

import pytest
import torch

from benchmarks.datafiles import cached_files
from benchmarks.usual_pipeline import read_ogb
from benchmarks.usual_training import Job
from benchmarks.whole_command import Finish, Race, compare

RUN = {
    "model": {"dropout": 0.0, "heads": 2, "width": 16, "ensemble": True},
    "train": {"epochs": 2, "batch_size": 32, "lr": 0.01, "weight_decay": 0.1, "average": 0.5},
    "recipes": {"channels": {"hops": [1, 2], "folds": 4}},
}
SCALE = 0.001


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return cached_files("csv", "products", SCALE, tmp_path_factory.mktemp("files"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_stage_learns_and_no_node_hears_its_own_label(files, device):
    x, edges, tables = read_ogb(files)
    tables = {name: table.to(device) for name, table in tables.items()}

    def finished():
        torch.manual_seed(0)
        job, test = Job(x.to(device), edges.to(device), tables, RUN), tables["test"]
        right = {
            name: scores(test).argmax(1) == job.y[test] for name, _, scores in job.candidates()
        }
        return job.inputs[1], {name: hits.float().mean().item() for name, hits in right.items()}

    channels, accuracies = finished()
    assert sum("longer training" in name for name in accuracies) == 6 + 8
    assert min(score for name, score in accuracies.items() if "epoch 1" not in name) > 0.4
    node = int(tables["train"][0])
    tables["node-label"] = tables["node-label"].clone()
    tables["node-label"][node] = (tables["node-label"][node] + 1) % 47
    changed, _ = finished()
    torch.testing.assert_close(changed[node].cpu(), channels[node].cpu())
    assert not torch.allclose(changed.cpu(), channels.cpu())


def test_a_baseline_that_falls_short_gives_no_ratio(files, tmp_path, monkeypatch, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/metrics.json").write_text(json.dumps(RUN))
    perfect = Finish(1.0, {"valid": 1.0, "test": 1.0, "seconds": {"command": 1.0}})
    monkeypatch.setattr(Race, "wavescale", lambda *_: perfect)
    compare(Race(files, tmp_path, "cpu"), SCALE, [])
    printed = capsys.readouterr().out
    assert "never reached 100.00%" in printed and "target" not in printed
