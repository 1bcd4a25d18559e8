"""The optimiser step against a plain loop with `torch.optim`."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector

from wavescale.common.cuda_graphs import Captured
from wavescale.executor import in_gang
from wavescale.models import MODELS, DataShape, build_model, gather_rows
from wavescale.models.dense import cross_entropy
from wavescale.models.fusion import fusion
from wavescale.training.step import ADAM_CHUNKS, Step

CHANNELS = ["x", "low1", "low2", "low3", "psi1", "psi2", "psi3"]
ROWS = 1500


class Job:
    """A small model with its data, and batches of two sizes."""

    def __init__(self, device="cpu", dropout=0.0):
        torch.manual_seed(0)
        config = replace(MODELS["benchmark"], heads=3, width=37, hidden=21, dropout=dropout)
        shape = DataShape(dict.fromkeys(CHANNELS, 10), 5, ROWS, ROWS)
        self.model = build_model(config, shape).to(device)
        self.table = torch.randn(ROWS, 7, 10, device=device).half()
        self.scales = torch.rand(7, 10, device=device) + 0.5
        self.labels = self.table[:, 1, :5].argmax(1)
        self.labels[::7] = -1
        self.batches = [
            torch.randperm(ROWS, device=device)[: 1301 - i % 2 * 1200] for i in range(10)
        ]

    def objective(self, index):
        rows = gather_rows(self.table, index, self.scales, rounded=True)
        return cross_entropy(self.model(rows), self.labels[index])

    def train(self, step, batches):
        for index in batches:
            step(index, count=len(index), lr=0.01 if len(index) > 500 else 0.003)

    def weights(self):
        return parameters_to_vector(self.model.parameters()).detach()


@pytest.mark.parametrize(("decoupled", "chunks"), [(False, 1), (True, ADAM_CHUNKS["cuda"])])
def test_tiled_step_equals_torch_optim(decoupled, chunks, monkeypatch):
    monkeypatch.setitem(ADAM_CHUNKS, "cpu", chunks)
    monkeypatch.setattr("wavescale.training.step.TILE_ACTIVATIONS", 1)
    job = Job()
    plain, total = copy.deepcopy(job.model), 0.0
    optimiser = torch.optim.Adam(
        plain.parameters(), weight_decay=0.1, decoupled_weight_decay=decoupled
    )
    for index in job.batches:
        optimiser.param_groups[0]["lr"] = 0.01 if len(index) > 500 else 0.003
        optimiser.zero_grad()
        scores = plain(job.table[index] * job.scales)
        loss = F.cross_entropy(scores, job.labels[index], ignore_index=-1, reduction="sum")
        (loss / len(index)).backward()
        optimiser.step()
        total += loss.item()

    step = Step(job.model, job.objective, 0.1, decoupled, rowwise=True)
    job.train(step, job.batches)
    expected = parameters_to_vector(plain.parameters())
    assert (job.weights() - expected).norm() < 1e-4 * expected.norm()
    assert step.take_loss() == pytest.approx(total, rel=1e-5)
    assert step.take_loss() == 0


def test_pieces_add_up_to_the_batch():
    whole, pieces = Job(), Job()
    index = whole.batches[1]
    Step(whole.model, whole.objective)(index, count=len(index), lr=0.01)
    step = Step(pieces.model, pieces.objective)
    for piece in index.split(40):
        step.accumulate(piece)
    step(count=len(index), lr=0.01)
    torch.testing.assert_close(pieces.weights(), whole.weights(), atol=1e-4, rtol=0)


def test_a_restored_step_continues_exactly():
    first, second = Job(), Job()
    step = Step(first.model, first.objective, average=0.5)
    first.train(step, first.batches[:3])
    restored = Step(second.model, second.objective, average=0.5)
    second.model.load_state_dict(first.model.state_dict())
    restored.load_state_dict(step.state_dict())
    first.train(step, first.batches[3:5])
    second.train(restored, second.batches[3:5])
    assert torch.equal(first.weights(), second.weights())
    with step.averaged(), restored.averaged():
        assert torch.equal(first.weights(), second.weights())


def test_average_follows_the_weights_and_is_swapped_back():
    job = Job()
    step, expected = Step(job.model, job.objective, average=0.2), job.weights()
    for done, index in enumerate(job.batches[:4], 1):
        job.train(step, [index])
        expected = expected.lerp(job.weights(), max(0.8, 9 / (9 + done)))
    current = job.weights()
    with step.averaged():
        torch.testing.assert_close(job.weights(), expected)
    assert torch.equal(job.weights(), current)


@pytest.fixture
def group(request, tmp_path, monkeypatch):
    if request.param:
        for variable in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"):
            monkeypatch.setenv(variable, "lo")
        dist.init_process_group(request.param, f"file://{tmp_path}/group", rank=0, world_size=1)
    token = in_gang.set(bool(request.param))
    yield request.param
    in_gang.reset(token)
    if request.param:
        dist.destroy_process_group()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("group", "fused"), [(None, False), ("nccl", True), ("gloo", False)], indirect=["group"]
)
def test_captured_step_equals_eager_and_follows_float32(group, fused):
    captured, eager = Job("cuda"), Job("cuda")
    step, reference = (Step(j.model, j.objective, dtype=torch.bfloat16) for j in (captured, eager))
    reference.close()
    with fusion(fused):
        captured.train(step, captured.batches)
        eager.train(reference, eager.batches)
    graphs = len(step._add.graphs), isinstance(step._update, Captured)
    step.close()
    assert graphs == (2, group != "gloo")
    torch.testing.assert_close(captured.weights(), eager.weights())

    plain, every_row = Job("cuda"), torch.arange(ROWS, device="cuda")
    start = plain.objective(every_row).item()
    optimiser = torch.optim.Adam(plain.model.parameters())
    for index in plain.batches:
        optimiser.param_groups[0]["lr"] = 0.01 if len(index) > 500 else 0.003
        optimiser.zero_grad()
        with fusion(False):
            (plain.objective(index) / len(index)).backward()
        optimiser.step()
    # Not by the weights: Adam moves those that hardly matter by rounding alone.
    with fusion(False):
        gains = [start - job.objective(every_row).item() for job in (captured, plain)]
    assert gains[0] == pytest.approx(gains[1], rel=0.05) and gains[1] > 0.03 * start


@pytest.mark.gpu
def test_each_replay_draws_new_dropout():
    job = Job("cuda", dropout=0.5)
    step, losses = Step(job.model, job.objective, dtype=torch.bfloat16), set()
    with fusion(True):
        for _ in range(6):
            step(job.batches[1], count=1, lr=0.0)
            losses.add(step.take_loss())
    assert len(losses) == 6
