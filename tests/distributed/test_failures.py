"""The real command, with real kills."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch

from tests.distributed.processes import (
    WAVESCALE,
    Child,
    alive,
    at_work,
    epochs_saved,
    finish,
    losses,
    probabilities,
    succeed,
    wait_until,
    weights,
)

EPOCHS = 100
SETTINGS = (
    "data=synthetic",
    "data.scale=0.01",
    "model=gsan",
    "model.heads=2",
    "device=cpu",
    "cpus_per_worker=1",
    "train.batch_size=256",
    "train.checkpoint_seconds=0",
)


def train(folder, *words):
    outputs = f"store={folder / 'store'}", f"run={folder / 'run'}"
    return [*WAVESCALE, "train", *SETTINGS, f"train.epochs={EPOCHS}", *outputs, *words]


def after_more_epochs(command, run):
    """The command's ranks, once they have saved epochs of their own."""
    before = epochs_saved(run)
    command.until(lambda: epochs_saved(run) >= before + 5, "more epochs were saved")
    return command.until(lambda: at_work(command.family()), "a rank was seen")


def temporary_folder(family):
    (raylet,) = (process for process in family if process.name() == "raylet")
    (option,) = (word for word in raylet.cmdline() if word.startswith("--temp_dir="))
    return Path(option.partition("=")[2])


def test_killed_workers_a_killed_driver_and_ctrl_c_leave_the_model_unchanged(tmp_path):
    calm, rough = tmp_path / "calm", tmp_path / "rough"
    run = rough / "run"
    with Child(train(rough, "workers=2")) as command:
        command.until(lambda: at_work(command.family()), "precomputing began")[0].kill()
        after_more_epochs(command, run)[-1].kill()
        command.until(lambda: "from the last checkpoint" in command.err, "the loss was noticed")
        after_more_epochs(command, run)
        family = command.family()
        temporary = temporary_folder(family)
        os.killpg(command.process.pid, signal.SIGKILL)
        wait_until(lambda: not alive(family), "Ray's processes had ended")
        assert not temporary.exists()

    with Child(train(rough, "workers=2")) as command:
        after_more_epochs(command, run)
        family = command.family()
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.wait() == 130
        assert not alive(family)
        assert "Traceback" not in command.err

    assert epochs_saved(run) < EPOCHS
    continued = finish(train(rough, "workers=2", "--json"))
    uninterrupted = finish(train(calm, "workers=2", "--json"))
    assert json.loads(continued.stdout)["test"] == json.loads(uninterrupted.stdout)["test"]
    torch.testing.assert_close(weights(run), weights(calm / "run"), rtol=0, atol=0)
    assert losses(run) == losses(calm / "run")
    assert "ray" not in uninterrupted.stderr.lower().replace(str(tmp_path).lower(), "")


@pytest.mark.large
def test_one_two_and_three_workers_agree_and_may_take_over_from_each_other(tmp_path):
    exact = ("model.dropout=0", "model.input_dropout=0")
    plans = {"one": [(1, 8)], "two": [(2, 8)], "three, then one": [(3, 4), (1, 8)]}
    for name, steps in plans.items():
        for workers, epochs in steps:
            succeed(train(tmp_path / name, *exact, f"workers={workers}", f"train.epochs={epochs}"))
        runs = tmp_path / name / "run", tmp_path / "one" / "run"
        assert losses(runs[0]) == pytest.approx(losses(runs[1]), rel=1e-4)
        torch.testing.assert_close(*map(probabilities, runs), rtol=0, atol=0.01)


@pytest.mark.large
def test_a_worker_that_ray_kills_for_memory_ends_the_command_with_advice(tmp_path):
    always_full = os.environ | {"RAY_memory_usage_threshold": "0.001"}
    precomputing = finish(train(tmp_path, "workers=2"), always_full)
    succeed([*WAVESCALE, "precompute", *SETTINGS[:2], f"store={tmp_path / 'store'}"])
    training = finish(train(tmp_path, "workers=2"), always_full)
    for done in (precomputing, training):
        assert done.returncode == 2 and "Lower memory=" in done.stderr, done.stderr
        assert "Traceback" not in done.stderr


@pytest.mark.large
def test_a_bad_interface_ends_the_command_at_once_with_its_cause(tmp_path):
    done = finish(train(tmp_path, "workers=2"), os.environ | {"GLOO_SOCKET_IFNAME": "absent0"})
    assert done.returncode == 2 and "absent0. Unset GLOO_SOCKET_IFNAME" in done.stderr, done.stderr
    assert not any(word in done.stderr for word in ("Traceback", "Starting again", "Lower memory"))
