import math

import pytest

import wavescale
from tests.datasets.graphs import write_named
from wavescale.datasets.config import OGB_DATASETS
from wavescale.training import open_run


@pytest.mark.parametrize("name", OGB_DATASETS)
def test_the_preset_runs_from_ogbs_files_to_the_submission(tmp_path, name):
    write_named(name, tmp_path / "data")
    result = wavescale.leaderboard(
        f"data={name}",
        f"data.root={tmp_path / 'data'}",
        f"preset={name}",
        "train.epochs=2",
        "seeds=1",
        run=tmp_path / "run",
    )
    assert math.isfinite(result["test"]) and (tmp_path / "run" / "submission.json").exists()
    tried = open_run(tmp_path / "run" / "seed-0").report["tried"]
    assert "labels" in [recipe["name"] for recipe in tried]
