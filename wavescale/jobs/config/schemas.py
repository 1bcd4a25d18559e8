"""The keys of each command."""

from dataclasses import dataclass, field
from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.options import option, parse_size, require, require_choice
from wavescale.datasets.config import LINK, DataConfig, TablesConfig
from wavescale.distributed.config import ClusterConfig, require_lasting
from wavescale.models.config import MODELS, ModelConfig
from wavescale.partitioning.config import PartitionConfig, StoreConfig
from wavescale.training.config import TrainConfig
from wavescale.training.recipes.config import RecipeConfig

DEFAULT_MODEL, LINK_MODEL = "gsan_plus", "ranker"
MOST_DIMENSIONS = 4096
FROM_STORE = "store"
"""The name of `data` where `store=` stands in for a source, and only `data.split` applies."""
_NOT_FOR_LINKS = ("bank", "partition", "keep", "halo", "unlabelled")
_OWN_MODEL_HELP = "For a run of your own model: its package.module:Class, which is then imported."


def require_given(config: object, key: str, example: str) -> None:
    if not getattr(config, key):
        raise UserError(f"{key} is missing: add {key}={example}.")


@dataclass
class GraphConfig(ClusterConfig, StoreConfig):
    """The keys of every command that may precompute."""

    data: DataConfig | None = option(None, "The graph.")
    store: str | None = option(None, "The store: a folder, or an s3:// or gs:// URI.")
    overwrite: bool = option(False, "Replace an output that other settings or data made.")
    graph: Any = field(default=None, init=False, repr=False, metadata={"omegaconf_ignore": True})
    """From Python: the PyG `Data` or the Arrow tables that `data=` was."""

    def __post_init__(self) -> None:
        ClusterConfig.__post_init__(self)
        StoreConfig.__post_init__(self)
        for key in _NOT_FOR_LINKS if self.predicts_links else ():
            if getattr(self, key) != getattr(StoreConfig(), key):
                raise UserError(f"{key} has no effect with data.task=link: leave it out.")

    @property
    def predicts_links(self) -> bool:
        return self.data is not None and self.data.task == LINK

    @property
    def has_source(self) -> bool:
        return self.data is not None and self.data.name != FROM_STORE

    @property
    def components(self) -> int | None:
        return self.data.components if self.data else None

    def require_source(self, remedy: str) -> None:
        if not self.has_source:
            raise UserError(f"data is missing: add data=cora or another source{remedy}.")


@dataclass
class PrecomputeConfig(GraphConfig):
    dry_run: bool = option(False, "Print the plan, with its memory and disk needs, and stop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_source("")
        if not self.dry_run:
            require_given(self, "store", "DIR")
            require_lasting("store", self.store)


@dataclass
class RunConfig(GraphConfig):
    """The keys of every command that has a run folder."""

    run: str | None = option(None, "The run: a folder, or an s3:// or gs:// URI.")
    cache: str | None = option(
        None, "Where data= is precomputed when there is no store=; by default ~/.cache/wavescale."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_given(self, "run", "DIR")


@dataclass
class TrainCommandConfig(RunConfig):
    model: ModelConfig = option(MODELS[DEFAULT_MODEL], "The model.")
    preset: str | None = option(None, "Shipped settings for this model, such as cora.")
    train: TrainConfig = option(TrainConfig(), "The optimisation.")
    recipe: RecipeConfig = option(RecipeConfig(), "Label inputs, self-training and smoothing.")
    seed: int = option(0, "Seeds the weights, the order of rows and dropout.")
    names_bank: bool = field(
        default=False, kw_only=True, compare=False, metadata={"omegaconf_ignore": True}
    )
    """Whether the command itself sets a `bank.*` key, if only to its default."""
    on_epoch: Any = field(default=None, init=False, repr=False, metadata={"omegaconf_ignore": True})
    """From Python: the function that `train` calls with each epoch's record."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_lasting("run", self.run)
        require("seed", self.seed, 0 <= self.seed < 2**31, "from 0 to 2,147,483,647")
        if not self.store:
            self.require_source(", or store=DIR")
        if self.predicts_links != (self.model.name == LINK_MODEL):
            raise UserError(
                f"model={LINK_MODEL} is the one model of data.task=link. Give both or neither, or "
                "leave model= out."
            )
        if self.predicts_links and self.recipe != RecipeConfig():
            raise UserError("recipe.* is for the labels of nodes: leave it out for links.")

    @property
    def split(self) -> int:
        return self.data.split if self.data else 0


@dataclass
class PredictConfig(RunConfig):
    model: str | None = option(None, _OWN_MODEL_HELP)
    out: str | None = option(None, "The file to write: .parquet, .csv or .tsv.")
    ids: list[str] | None = option(None, "The nodes to predict, as [a,b]; by default all.")
    ids_file: str | None = option(None, "A text file of the nodes to predict, one id a line.")
    split: str | None = option(None, "The nodes to predict: those of train, valid or test.")
    labels: bool = option(False, "Add each node's split and true label.")
    top_k: int | None = option(
        None, "Write only this many likeliest classes of each node, or new links (by default 20)."
    )
    pairs: str | None = option(None, "For a link run: score the pairs in this table of edges.")
    embeddings: bool = option(False, "Add each node's last hidden layer.")
    attention: bool = option(False, "Add each node's attention over the channels.")
    explain: int | None = option(None, "Add this many reasons and neighbours for each prediction.")
    outcome: str | None = option(
        None, "The class or target to explain; by default the positive or the likeliest one."
    )
    add_nodes: str | None = option(
        None, "Predict the new nodes in this table, or in this folder of TYPE.* tables."
    )
    add_edges: str | None = option(
        None, "Their edges: a table, or a folder of SRC__RELATION__DST.* tables."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_given(self, "out", "predictions.parquet")
        require_lasting("out", self.out)
        require("top_k", self.top_k, self.top_k is None or self.top_k >= 1, "at least 1")
        if self.ids is not None and self.ids_file:
            raise UserError("Give ids or ids_file, not both.")
        if self.split is not None:
            require_choice("split", self.split, ("train", "valid", "test"))
            if self.ids is not None or self.ids_file:
                raise UserError("Give split or the nodes' ids, not both.")
        require("explain", self.explain, self.explain is None or self.explain >= 1, "at least 1")
        if self.outcome is not None:
            require_given(self, "explain", "5")
        if self.pairs and (self.top_k or self.ids is not None or self.ids_file):
            raise UserError("pairs= scores just those pairs: leave out top_k=, ids= and ids_file=.")
        picks = self.ids is not None or self.ids_file or self.split or self.labels
        if (self.add_nodes or self.add_edges) and (picks or not self.has_only_columns):
            raise UserError(
                "add_nodes= predicts the new nodes beside a store: leave out data=, ids=, "
                "ids_file=, split= and labels=."
            )

    @property
    def has_only_columns(self) -> bool:
        data = self.data
        return isinstance(data, TablesConfig) and not (data.path or data.edges or data.nodes)


@dataclass
class EmbedConfig(ClusterConfig):
    data: DataConfig | None = option(None, "The graph. Its labels and splits are not read.")
    out: str | None = option(None, "The file to write: .parquet, .csv or .tsv.")
    dimensions: int = option(128, "The length of each node's vector.")
    detail: float = option(
        0.4, "How much a node's near neighbours count: 0 suits classifying, and 1 ranking links."
    )
    seed: int = option(0, "Seeds the random columns that the vectors start from.")
    partition: PartitionConfig = option(PartitionConfig(), "How nodes are ordered for the hops.")
    memory: str | None = option(
        None, "Resident memory on each host, such as 4GB; by default most of what is free."
    )
    scratch: str | None = option(None, "Folder for temporary files; by default in the cache.")
    overwrite: bool = option(False, "Replace a file at out= that has other contents.")
    graph: Any = field(default=None, init=False, repr=False, metadata={"omegaconf_ignore": True})
    """From Python: the PyG object or the Arrow tables that `data=` was."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data is None or self.data.name == FROM_STORE:
            raise UserError("data is missing: add data=cora or another source.")
        if self.data.task == LINK:
            raise UserError(
                "embed holds no edges out: leave out data.task=link, and remove the edges that "
                "you will test on from its input."
            )
        require_given(self, "out", "embeddings.parquet")
        require_lasting("out", self.out)
        within = 2 <= self.dimensions <= MOST_DIMENSIONS
        require("dimensions", self.dimensions, within, f"from 2 to {MOST_DIMENSIONS:,}")
        require("detail", self.detail, 0 <= self.detail <= 10, "from 0 to 10")
        require("seed", self.seed, 0 <= self.seed < 2**31, "from 0 to 2,147,483,647")
        if self.memory is not None:
            parse_size("memory", self.memory)


@dataclass
class LoadConfig:
    run: str | None = option(None, "The run.")
    model: str | None = option(None, _OWN_MODEL_HELP)
    store: str | None = option(None, "The run's own store after a move, or a later snapshot's.")
    cache: str | None = option(None, "Where a lost cached store is rebuilt.")
    memory: str | None = option(None, "Resident memory, such as 4GB.")
    data: DataConfig | None = option(None, "How the tables of requests are read.")


@dataclass
class LeaderboardConfig(TrainCommandConfig):
    seeds: int | None = option(
        None, "Runs to average; by default the dataset's splits, or 10 (3 for papers100M)."
    )
    all_splits: bool = option(True, "Give each run the dataset's next split, if it has several.")
    tuning: str | None = option(None, "The folder of the `tune` run that chose the settings.")
    method: str | None = option(None, "For the form: the method's name; by default the model's.")
    contact: str | None = option(None, "For the form: your name and e-mail address.")
    code: str | None = option(None, "For the form: the address of the code.")
    paper: str | None = option(None, "For the form: the address of the paper or report.")
    official: bool = option(False, "For the form: whether the method's authors submit it.")
    external_data: bool = option(False, "For the form: whether outside data went into the graph.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require("seeds", self.seeds, self.seeds is None or self.seeds >= 1, "at least 1")


@dataclass
class TuneConfig(TrainCommandConfig):
    trials: int = option(30, "Settings to try; more extends a search.")
    search: dict[str, str] = option(
        {},
        "Ranges that replace or add to the model's own, as search.train.lr='log(1e-3,0.1)', "
        "'interval(0,0.7)', 'range(1,5)' or 'choice(64,128)'.",
    )
    default_search: bool = option(True, "Search the model's own ranges too, not only search.*.")
    seeds: int = option(1, "Runs that a trial's score averages, on successive seeds and splits.")
    prune_after: float = option(0.25, "Share of its epochs that every trial gets; 1 stops none.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require("trials", self.trials, self.trials >= 1, "at least 1")
        require("seeds", self.seeds, self.seeds >= 1, "at least 1")
        require("prune_after", self.prune_after, 0 < self.prune_after <= 1, "above 0 and at most 1")


@dataclass
class SubmitConfig:
    address: str = option("http://127.0.0.1:8265", "The URL of the cluster's dashboard.")
    command: list[str] = option([], "The command and its keys; write them after --.")
    working_dir: str | None = option(None, "A folder to ship, in which the command then runs.")
    detach: bool = option(False, "Print the job's id and return, leaving it running.")
    job: str | None = option(None, "The id of an earlier job, to follow again or to stop.")
    stop: bool = option(False, "Stop the job that job= names.")

    def __post_init__(self) -> None:
        is_url = self.address.startswith(("http://", "https://"))
        require("address", self.address, is_url, "the dashboard's URL, as http://HOST:8265")
        if self.stop:
            require_given(self, "job", "ID")
        if bool(self.command) == bool(self.job):
            raise UserError("Give either a command, as in -- train data=cora run=DIR, or job=ID.")


@dataclass
class InspectConfig:
    path: str | None = option(
        None, "A store, a run or a cache; by default the cache. `path=` may be left out."
    )
    verify: bool = option(True, "Read every file and compare its checksum.")


@dataclass
class ReportConfig:
    run: str | None = option(None, "A finished run.")
    model: str | None = option(None, _OWN_MODEL_HELP)
    out: str | None = option(None, "The page to write; by default RUN/report.html.")
    store: str | None = option(None, "The run's store, if it has moved.")
    cache: str | None = option(None, "Where a lost cached store is rebuilt; by default the run's.")
    overwrite: bool = option(False, "Replace a file at out= that is not a report.")

    def __post_init__(self) -> None:
        require_given(self, "run", "DIR")
