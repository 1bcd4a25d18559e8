import json
import shlex
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from torch_geometric.data import Data

import wavescale
from wavescale.common.errors import UserError
from wavescale.jobs.config.compose import compose
from wavescale.jobs.config.schemas import LeaderboardConfig
from wavescale.jobs.config.words import as_words, changed_settings, command_line

QUICK = ("model=sign", "model.width=8", "model.hidden=8", "train.epochs=3", "device=cpu")
GRAPH = ("data=synthetic", "data.scale=0.005")


def read(file):
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaderboard") / "it's a, b"
    wavescale.leaderboard(*GRAPH, *QUICK, run=folder, seeds=3, contact="A | B")
    return folder


def test_the_summary_is_the_mean_and_unbiased_deviation_of_the_seeds(board):
    summary, form = read(board / "metrics.json"), read(board / "submission.json")
    runs = [read(board / f"seed-{seed}" / "metrics.json") for seed in range(3)]
    for part in ("valid", "test"):
        scores = [run[part] for run in runs]
        assert len(set(scores)) > 1
        assert summary[part] == pytest.approx(np.mean(scores))
        assert summary[f"{part}_std"] == pytest.approx(np.std(scores, ddof=1))
    assert form["test_performance"] == f"{summary['test']:.4f} ± {summary['test_std']:.4f}"
    assert form["parameters"] == runs[0]["parameters"]
    assert [key for key, value in form.items() if value is None] == ["code", "paper"]
    page = (board / "results.md").read_text()
    assert form["test_performance"] in page and "| Contact | A \\| B |" in page


def test_the_forms_command_gives_the_same_scores(board, tmp_path):
    program, name, *words = shlex.split(read(board / "submission.json")["command"])
    assert (program, name) == ("wavescale", "leaderboard")
    assert (
        wavescale.leaderboard(*words, run=tmp_path)["test"] == read(board / "metrics.json")["test"]
    )


def test_finished_seeds_are_kept_and_other_settings_refused(board, tmp_path):
    folder = shutil.copytree(board, tmp_path / "copy")
    shutil.rmtree(folder / "seed-1")
    kept = (folder / "seed-0" / "metrics.json").read_text()
    assert wavescale.leaderboard(*GRAPH, *QUICK, run=folder, seeds=4)["runs"] == 4
    assert (folder / "seed-0" / "metrics.json").read_text() == kept
    scores = [run["test"] for run in read(folder / "metrics.json")["runs"]]
    assert scores[:3] == [run["test"] for run in read(board / "metrics.json")["runs"]]

    with pytest.raises(UserError, match="overwrite=true"):
        wavescale.leaderboard(*GRAPH, *QUICK, "train.lr=0.5", run=folder, seeds=1)
    (folder / "notes.txt").write_text("mine")
    result = wavescale.leaderboard(
        *GRAPH, *QUICK, "train.lr=0.5", run=folder, seeds=1, overwrite=True
    )
    assert result["test_std"] is None
    assert (folder / "notes.txt").exists() and not (folder / "seed-1").exists()


@pytest.mark.parametrize("command", [wavescale.leaderboard, wavescale.tune])
def test_a_folder_of_other_files_is_left_alone(board, command):
    with pytest.raises(UserError, match="did not write"):
        command(*GRAPH, run=board / "seed-0", overwrite=True)


@pytest.mark.parametrize("command", [wavescale.leaderboard, wavescale.tune])
def test_a_folder_that_another_command_writes_is_refused(tmp_path, command):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another command is writing"):
        command(*GRAPH, run=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [0, 1, 2]), ({"seeds": 4}, [0, 1, 2, 0]), ({"seeds": 2, "all_splits": False}, [0, 0])],
)
def test_runs_go_through_the_datasets_splits(tmp_path, settings, expected):
    random = torch.Generator().manual_seed(0)
    part = (torch.arange(60)[:, None] + torch.arange(3)) % 3
    graph = Data(
        x=torch.rand(60, 4, generator=random),
        edge_index=torch.randint(60, (2, 200), generator=random),
        y=torch.arange(60) % 2,
        **{f"{name}_mask": part == code for code, name in enumerate(("train", "val", "test"))},
    )
    wavescale.leaderboard(*QUICK, data=graph, run=tmp_path, **settings)
    runs = read(tmp_path / "metrics.json")["runs"]
    assert [wavescale.open_run(run["run"]).config["data"]["split"] for run in runs] == expected


@pytest.mark.parametrize("text", ["null", "'a'", 'a "b", [c] = ${d} é', "007"])
def test_settings_survive_a_command_line(text):
    values = {"data": "tables", "data.edges": text, "data.feature_columns": [text, "x"], "run": "r"}
    values |= {"model": "scgcn", "model.paths": [[1], [2, 3]], "train.lr": 1e-5, "official": True}
    config = compose(LeaderboardConfig, values=values)
    settings = changed_settings(config, LeaderboardConfig)
    assert len(settings) == len(values)
    assert shlex.split(command_line("leaderboard", settings))[2:] == as_words(settings)
    assert compose(LeaderboardConfig, as_words(settings)) == config
