"""Run folders: continuing, extending, refusing and replacing them."""

import os
import signal
from dataclasses import replace
from functools import partial
from uuid import uuid4

import numpy as np
import pytest
import torch
from filelock import FileLock
from tensorboardX.proto.event_pb2 import Event

import wavescale
from tests.training.problems import (
    Processes,
    assert_same_training,
    gsan,
    problem,
    spec_of,
    store_of,
    trained,
)
from wavescale.common import claims
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.executor import InProcess
from wavescale.runs import tensorfiles
from wavescale.training import open_run, train_run
from wavescale.training.replica import Replica

NOISY = {"epochs": 8, "checkpoint_seconds": 0, "schedule": "cosine", "warmup": 2, "average": 0.8}


def signal_at(number, last, record):
    if record["epoch"] == last:
        os.kill(os.getpid(), number)


def interrupted(store, folder, model=None, last=3, **keys):
    with pytest.raises(KeyboardInterrupt):
        trained(store, folder, model, on_epoch=partial(signal_at, signal.SIGINT, last), **keys)


def epochs_trained(store, folder, model=None, **keys):
    epochs = []
    trained(store, folder, model, on_epoch=lambda record: epochs.append(record["epoch"]), **keys)
    return epochs


@pytest.mark.parametrize("model", [gsan(0, 0.3), gsan(0.5, 0.3), gsan(0.5, 0.3, layers=2)])
def test_after_ctrl_c_a_run_continues_to_the_same_bits(store, tmp_path, model):
    interrupted(store, tmp_path / "run", model, **NOISY)
    with pytest.raises(UserError, match="unfinished"):
        open_run(tmp_path / "run")
    assert epochs_trained(store, tmp_path / "run", model, **NOISY) == [4, 5, 6, 7, 8]
    whole = trained(store, tmp_path / "whole", model, **NOISY)
    assert_same_training(open_run(tmp_path / "run"), whole)


def test_after_kill_9_a_run_continues_to_the_same_bits(store, pool, tmp_path):
    spec = spec_of(store, tmp_path / "run", gsan(0, 0.3), **NOISY)
    arguments = spec, InProcess(), partial(signal_at, signal.SIGKILL, 5)
    process = pool._mp_context.Process(target=train_run, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert epochs_trained(store, spec.run, spec.model, **NOISY) == [6, 7, 8]
    assert_same_training(
        open_run(spec.run), trained(store, tmp_path / "whole", spec.model, **NOISY)
    )


def test_a_run_continues_on_another_number_of_workers(store, pool, tmp_path):
    interrupted(store, tmp_path / "run", **NOISY)
    run = trained(store, tmp_path / "run", executor=Processes(pool, 3), **NOISY)
    assert_same_training(run, trained(store, tmp_path / "whole", **NOISY), 1e-4)


def test_a_finished_run_is_reused_and_more_epochs_extend_it(store, tmp_path):
    model, folder = gsan(0, 0.3), tmp_path / "run"
    first = trained(store, folder, model).metrics
    assert epochs_trained(store, folder, model, feed="disk") == []
    assert open_run(folder).metrics == first
    assert epochs_trained(store, folder, model, epochs=6) == [5, 6]
    assert_same_training(open_run(folder), trained(store, tmp_path / "whole", model, epochs=6))


def test_a_changed_config_or_store_is_refused(source, store, tmp_path):
    folder = tmp_path / "run"
    before = trained(store, folder).metrics
    relabelled = store_of(source.but(classes=source.classes[::-1].copy()), tmp_path / "labels")
    for other, keys, message in [
        (store, {"lr": 0.5}, "train.lr=0.02, not 0.5"),
        (store, {"seed": 1}, "seed=0, not 1"),
        (store, {"model": gsan(0.5)}, "model.alpha"),
        (store, {"epochs": 2}, "can only grow"),
        (relabelled, {}, "store.labels"),
        (store_of(problem(seed=1), tmp_path / "other"), {}, "store.fingerprint"),
    ]:
        with pytest.raises(UserError, match=f"{message}.*overwrite=true"):
            trained(other, folder, **keys)
    assert open_run(folder).metrics == before


def test_overwriting_deletes_only_the_runs_own_files(store, tmp_path):
    trained(store, tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert epochs_trained(store, tmp_path / "run", lr=0.1, overwrite=True) == [1, 2, 3, 4]
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"
    for name in ("config.json", "run.json"):
        foreign = tmp_path / name / name
        foreign.parent.mkdir()
        foreign.write_text("{}")
        with pytest.raises(UserError, match="another run="):
            trained(store, foreign.parent, overwrite=True)
        assert foreign.read_text() == "{}"


def test_a_second_command_on_a_local_run_is_refused(store, tmp_path):
    def intrude(record):
        with pytest.raises(UserError, match="Another command is writing"):
            trained(store, tmp_path, overwrite=True)

    assert len(trained(store, tmp_path, on_epoch=intrude).history) == 4


def test_without_locks_the_later_command_takes_the_run_over(store, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "FileLock", lambda path: FileLock(f"{path}-{uuid4()}"))
    run = partial(trained, store, tmp_path / "run", checkpoint_seconds=0)
    with pytest.raises(UserError, match="taken over"):
        run(on_epoch=lambda *_: run())
    assert_same_training(open_run(tmp_path / "run"), trained(store, tmp_path / "whole"))


def test_a_run_on_an_object_store_continues_and_is_replaced(store, object_store, tmp_path):
    location, model = object_store.format("run"), gsan(0.5, 0.3)
    interrupted(store, location, model, **NOISY)
    assert epochs_trained(store, location, model, **NOISY) == [4, 5, 6, 7, 8]
    assert_same_training(open_run(location), trained(store, tmp_path, model, **NOISY))
    assert len(trained(store, location, overwrite=True).history) == 4


def test_tensorboard_events_match_the_history_after_an_interruption(store, tmp_path):
    interrupted(store, tmp_path, **NOISY)
    history = trained(store, tmp_path, **NOISY).history
    content, losses = next(tmp_path.glob("tensorboard/base/*tfevents*")).read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        losses += [(event.step, v.simple_value) for v in event.summary.value if "loss" in v.tag]
    np.testing.assert_allclose(losses, [(r["epoch"], r["loss"]) for r in history], rtol=1e-6)
    rates = [record["lr"] for record in history]
    assert rates[:3] == pytest.approx([0.02 / 3, 0.04 / 3, 0.02])
    assert rates[5] == pytest.approx(0.01)


def test_patience_counts_from_the_best_validation(store, tmp_path):
    run = trained(store, tmp_path, epochs=200, patience=4, eval_every=2)
    scores = [record["valid"] or 0 for record in run.history]
    assert run.metrics["epochs"] == 1 + scores.index(max(scores)) + 4 < 200
    assert [record["valid"] is None for record in run.history[:4]] == [True, False] * 2


def test_the_validation_loss_decides_between_epochs_of_the_same_score(tmp_path):
    store = store_of(problem(signal=10, shares=(0, 0.6, 0.02, 0.38)), tmp_path / "store")
    run = trained(store, tmp_path / "run", epochs=15)
    scores = [record["valid"] for record in run.history]
    assert run.metrics["valid"] == max(scores)
    assert run.metrics["best_epoch"] > 1 + scores.index(max(scores))


def test_damaged_and_newer_files_are_refused(store, tmp_path, monkeypatch):
    trained(store, tmp_path)
    file = tmp_path / "model.safetensors"
    content = file.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1]), b""):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            _ = open_run(tmp_path).model
    with monkeypatch.context() as patch:
        patch.setattr(tensorfiles, "FORMAT", 99)
        tensorfiles.write_tensors(Folder(tmp_path), file.name, {}, {})
    with pytest.raises(UserError, match="upgrade"):
        _ = open_run(tmp_path).model


def test_format_2_keeps_its_names(store, tmp_path):
    """Runs must open in every later release: names may join these, but none may change or go."""
    run = trained(store, tmp_path, gsan(0.5), average=0.5)
    layers = {
        "head.theta",
        "head.a",
        "hidden.weight",
        "hidden.bias",
        "output.weight",
        "output.bias",
    }
    weights, model = tensorfiles.read_tensors(run.folder, "model.safetensors")
    tensors, header = tensorfiles.read_tensors(run.folder / "stages/base", "checkpoint.safetensors")
    kinds = "model/", "best/", "optimiser/mean.", "optimiser/square.", "optimiser/average."
    assert set(weights) == layers
    assert set(tensors) == {"optimiser/steps", *(kind + name for kind in kinds for name in layers)}
    assert run.record["format"] == 2
    for found, names in [
        (model, "model shape task units"),
        (model["model"], "name dropout heads width hidden input_dropout alpha low paths layers"),
        (model["shape"], "widths outputs train_rows num_nodes halo task extra walk kinds"),
        (model["task"], "kind outputs metric names evaluator"),
        (header, "config epoch best_epoch best_score best_loss gain_epoch history"),
        (header["config"], "model shape task units train seed examples"),
        (run.record, "kind format store encoding bank epochs settings"),
        (run.record["settings"], "store data seed test model train recipe"),
        (run.history[0], "epoch loss valid lr rows train_seconds eval_seconds load_seconds time"),
        (run.metrics, "metric valid test best_epoch epochs parameters stage recipes seconds"),
    ]:
        assert set(found) >= set(names.split())


def test_a_key_that_only_a_later_release_has_does_not_stop_a_run(store, tmp_path):
    record = trained(store, tmp_path).record
    del record["settings"]["train"]["fanout"]
    Folder(tmp_path).write_json("run.json", record)
    assert epochs_trained(store, tmp_path, epochs=5) == [5]


def test_a_diverging_loss_names_the_learning_rate(store, tmp_path):
    with pytest.raises(UserError, match=r"diverged.*Lower train.lr from 1e\+06"):
        trained(store, tmp_path, lr=1e6)
    # Nothing was saved, so there is nothing to protect.
    assert trained(store, tmp_path).finished


def test_running_out_of_memory_says_what_to_change(store, tmp_path, monkeypatch):
    monkeypatch.setattr(Replica, "train_epoch", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"Out of memory.*train.batch_size"):
        wavescale.train("model=gsan", "device=cpu", store=store.location, run=tmp_path)


def test_training_leaves_the_callers_random_numbers_alone(store, tmp_path):
    state = torch.get_rng_state()
    trained(store, tmp_path, gsan(0.5, 0.5))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_search_does_not_score_the_test_nodes(store, tmp_path):
    assert train_run(replace(spec_of(store, tmp_path), test=False), InProcess())["test"] is None
