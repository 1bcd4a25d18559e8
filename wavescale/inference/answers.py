"""A run's final scores: its model's, smoothed and calibrated."""

from collections.abc import Callable, Collection, Iterator, Sequence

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
    own = own_calibration(run, trained)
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


def own_calibration(run: Run, trained: TrainedModel) -> Callable[[Tensor], Tensor]:
    """Of a model's scores where they are not smoothed."""
    return calibration_of(run, "model" if trained is run.model else "without_labels")


def floored(trained: TrainedModel, scores: Tensor) -> Tensor:
    floor = trained.units and trained.units.floor
    return scores.clamp(min=torch.tensor(floor)) if floor else scores


def stand_in_for(run: Run, trained: TrainedModel) -> TrainedModel | None:
    """The model that answers in place of `trained` where no label reaches."""
    return None if trained is run.model_without_labels else run.model_without_labels


def mass_channels(run: Run, trained: TrainedModel) -> list[str]:
    """Those whose last column says whether any label reaches a node."""
    plan, read = run.report["channels"], trained.shape.widths
    channels = [name for name in read if name.startswith(ALONG_A_PATH)]
    return channels + [name for name in label_channels(plan["hops"], plan["tag"]) if name in read]


def unreached(
    masses: Collection[str], inputs: Sequence[Sequence[str]], groups: Sequence[Tensor]
) -> np.ndarray:
    """The rows that no label reaches. `inputs` names each group's channels, `masses` among them."""
    columns = [
        group.numpy()[:, at, -1]
        for names, group in zip(inputs, groups, strict=True)
        for at, name in enumerate(names)
        if name in masses
    ]
    return np.flatnonzero(~np.any(columns, 0))


def _where_labels_reach(
    run: Run, inputs: Inputs, nodes: np.ndarray, scores: Tensor, memory: str | None
) -> Tensor:
    """On another graph, nodes that no label reaches get the scores of a graph without labels."""
    stand_in, store = stand_in_for(run, inputs.trained), inputs.store
    if not stand_in or run.has_labels_of(store):
        return scores
    masses = mass_channels(run, inputs.trained)
    if len(rows := unreached(masses, [masses], [store.read(masses, nodes)])):
        plain = model_scores(stand_in, store, nodes[rows], InProcess(), memory)
        scores[rows] = own_calibration(run, stand_in)(plain)
    return scores
