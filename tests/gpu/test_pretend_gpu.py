"""The pretend GPU must fail where a real one would: each test plants a fault in the product."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.gpu.commands import tables, train
from tests.pretend_gpu.timeline import PretendError
from wavescale.models import objectives
from wavescale.training.loading import feeds, prefetch

pytestmark = pytest.mark.pretend_gpu


def default_train(folder, *words):
    return train(
        folder, "auto", "train.epochs=4", "train.batch_size=16", *words, **tables("binary")
    )


def plant_in_loss(monkeypatch, fault):
    loss = objectives.cross_entropy
    monkeypatch.setattr(
        objectives, "cross_entropy", lambda scores, *rest: loss(fault(scores), *rest)
    )


def test_a_mix_of_devices(tmp_path, monkeypatch):
    plant_in_loss(monkeypatch, lambda scores: scores + torch.zeros(scores.shape[1]))
    with pytest.raises(RuntimeError, match="on the same device"):
        default_train(tmp_path)


@pytest.mark.parametrize(
    "fault",
    [
        lambda scores: scores / max(scores.abs().max().item(), 1),
        lambda scores: scores + scores[scores > 1e9].sum(),
        lambda scores: scores + torch.zeros(2).to(scores.device),
        lambda scores: scores + len(scores.nonzero()) * 0,
    ],
    ids=["item", "mask", "upload", "nonzero"],
)
def test_a_wait_inside_a_capture(tmp_path, monkeypatch, fault):
    plant_in_loss(monkeypatch, fault)
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"):
        default_train(tmp_path)


def test_a_step_that_does_not_wait_for_its_upload(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda.Event, "wait", lambda event: None)
    with pytest.raises(PretendError, match="races"):
        default_train(tmp_path, "train.feed=host")


def test_a_buffer_that_is_refilled_while_it_is_copied(tmp_path, monkeypatch):
    def hasty(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda.Event, "synchronize", lambda event: None)
            yield from prefetch.from_disk(*arguments)

    monkeypatch.setattr(feeds, "from_disk", hasty)
    with pytest.raises(PretendError, match="Pinned memory changed"):
        default_train(tmp_path, "train.feed=disk")


def test_a_capture_changes_nothing_and_a_replay_runs_no_python():
    total, calls, graph = torch.ones(3, device="cuda"), [], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls.append(1)
        doubled = total.add_(len(calls)) * 2
    assert total.tolist() == [1, 1, 1]
    graph.replay()
    graph.replay()
    assert (total.tolist(), doubled.tolist(), calls) == ([3, 3, 3], [6, 6, 6], [1])


def test_a_launch_that_only_the_interpreter_accepts(tmp_path):
    tensor = {"dtype": "float32", "offset": 0}
    named = dict.fromkeys(("table", "scales", "out"), tensor) | {"index": None, "n": 5}
    sizes = {"WIDTH": 8, "ROWS": 3, "COLUMNS": 8}  # A tile's sides must be powers of 2.
    launch = ["wavescale.models.kernels.layers_gpu", "_gather", named | sizes]
    (tmp_path / "launches").write_text(json.dumps(launch))
    command = [sys.executable, "-m", "tests.pretend_gpu.compilation", tmp_path / "launches"]
    real = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "TRITON_INTERPRET")}
    done = subprocess.run(command, env=real, capture_output=True, text=True)
    assert done.returncode and "power of 2" in done.stderr
