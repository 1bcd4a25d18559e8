"""A run's final scores: its model's, smoothed and calibrated."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from wavescale.channels.labels import ALONG_A_PATH, label_channels
from wavescale.common.ascending import locate
from wavescale.executor import Executor, InProcess
from wavescale.inference.calibration import Calibration
from wavescale.inference.label_inputs import Inputs
from wavescale.inference.outputs import driver_budget, model_outputs, model_scores, nodes_a_slice
from wavescale.inference.scorers import in_slices
from wavescale.inference.smoothed_outputs import smoothed_scores
from wavescale.runs.model import TrainedModel
from wavescale.runs.run import Run


def run_outputs(
    run: Run,
    inputs: Inputs,
    nodes: np.ndarray,
    executor: Executor,
    memory: str | None,
    methods: tuple[str, ...] = (),
    scratch: str | None = None,
) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
    """Slices of `nodes` with their final scores, and then the results of the model's `methods`."""
    trained, store, train = inputs.trained, inputs.store, inputs.smoothing
    own = calibration_of(run, "model" if trained is run.model else "without_labels")
    room = driver_budget(executor, memory).free("cpu")
    with smoothed_scores(run, trained, store, train, executor, memory, scratch) as smoothed:
        wanted = methods if smoothed else ("forward", *methods)
        slices = in_slices(nodes, nodes_a_slice(trained.task.outputs, room))
        outputs = (
            model_outputs(trained, store, nodes, executor, memory, wanted)
            if wanted
            else ((part, []) for part in slices)
        )
        for part, results in outputs:
            if smoothed and train is not None:
                scores = smoothed(part)
                # Training nodes keep the model's own scores, which are on another scale.
                trains = torch.from_numpy(locate(part, train.nodes)[1])[:, None]
                scores = torch.where(trains, own(scores), calibration_of(run, "smoothed")(scores))
            else:
                scores = own(results.pop(0))
            scores = floored(trained, scores)
            yield part, [_where_labels_reach(run, inputs, part, scores, memory), *results]


def calibration_of(run: Run, name: str) -> Callable[[Tensor], Tensor]:
    saved = run.report.get("calibration", {}).get(name)
    return Calibration(**saved) if saved else lambda scores: scores


def floored(trained: TrainedModel, scores: Tensor) -> Tensor:
    floor = trained.units and trained.units.floor
    return scores.clamp(min=torch.tensor(floor)) if floor else scores


def mass_channels(run: Run, trained: TrainedModel) -> list[str]:
    """Those whose last column says whether any label reaches a node."""
    plan, read = run.report["channels"], trained.shape.widths
    channels = [name for name in read if name.startswith(ALONG_A_PATH)]
    return channels + [name for name in label_channels(plan["hops"], plan["tag"]) if name in read]


def _where_labels_reach(
    run: Run, inputs: Inputs, nodes: np.ndarray, scores: Tensor, memory: str | None
) -> Tensor:
    """On another graph, nodes that no label reaches get the scores of a graph without labels."""
    stand_in, store = run.model_without_labels, inputs.store
    if not stand_in or inputs.trained is stand_in or run.has_labels_of(store):
        return scores
    unreached = (store.read(mass_channels(run, inputs.trained), nodes)[:, :, -1] == 0).all(1)
    if unreached.any():
        plain = model_scores(stand_in, store, nodes[unreached.numpy()], InProcess(), memory)
        scores[unreached] = calibration_of(run, "without_labels")(plain)
    return scores
