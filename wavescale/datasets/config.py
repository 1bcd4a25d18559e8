"""The `data.*` keys, and the names that `data=` takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from wavescale.common.errors import UserError
from wavescale.common.options import option, require, require_choice

LINK = "link"
TASKS = ("multiclass", "binary", "multilabel", "regression", LINK)
METRICS = ("accuracy", "rocauc", "ap", "f1", "rmse", "mae")
MAX_NODES = 2**31 - 1


class PygDataset(NamedTuple):
    loader: str
    """The class in `torch_geometric.datasets`."""
    name: str | None
    """What that class calls it; None where the class has one graph and no folder of its own."""
    normalize: str = "row"
    metric: str | None = None


class OgbDataset(NamedTuple):
    archive: str
    split: str
    classes: int | None
    """None for a dataset of binary tasks."""
    release: int = 1


class SyntheticShape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int
    split_sizes: tuple[int, int, int]


PYG_DATASETS = {
    "cora": PygDataset("Planetoid", "Cora"),
    "citeseer": PygDataset("Planetoid", "CiteSeer"),
    "pubmed": PygDataset("Planetoid", "PubMed"),
    "texas": PygDataset("WebKB", "texas"),
    "cornell": PygDataset("WebKB", "cornell"),
    "wisconsin": PygDataset("WebKB", "wisconsin"),
    "actor": PygDataset("Actor", None),
    "chameleon": PygDataset("WikipediaNetwork", "chameleon"),
    "squirrel": PygDataset("WikipediaNetwork", "squirrel"),
    "tolokers": PygDataset("HeterophilousGraphDataset", "tolokers", "standard", "rocauc"),
    "minesweeper": PygDataset("HeterophilousGraphDataset", "minesweeper", "none", "rocauc"),
    "questions": PygDataset("HeterophilousGraphDataset", "questions", "none", "rocauc"),
    "roman-empire": PygDataset("HeterophilousGraphDataset", "roman_empire", "none"),
    "amazon-ratings": PygDataset("HeterophilousGraphDataset", "amazon_ratings", "none"),
    "amazon-photo": PygDataset("Amazon", "photo", "none"),
    "amazon-computers": PygDataset("Amazon", "computers", "none"),
    "coauthor-cs": PygDataset("Coauthor", "cs", "none"),
    "coauthor-physics": PygDataset("Coauthor", "physics", "none"),
    "dblp": PygDataset("CitationFull", "dblp"),
}
OGB_DATASETS = {
    "ogbn-arxiv": OgbDataset("arxiv", "time", 40),
    "ogbn-products": OgbDataset("products", "sales_ranking", 47),
    "ogbn-papers100M": OgbDataset("papers100M-bin", "time", 172),
    "ogbn-proteins": OgbDataset("proteins", "species", None),
    "ogbn-mag": OgbDataset("mag", "time", 349, release=2),
}
SYNTHETIC_SHAPES = {
    "arxiv": SyntheticShape(169_343, 1_166_243, 128, 40, (90_941, 29_799, 48_603)),
    "products": SyntheticShape(2_449_029, 61_859_140, 100, 47, (196_615, 39_323, 2_213_091)),
    "papers100M": SyntheticShape(
        111_059_956, 1_615_685_872, 128, 172, (1_207_179, 125_265, 214_338)
    ),
}


@dataclass
class DataConfig:
    name: str = option("", "The dataset or kind of source; set it with data=NAME.")
    split: int = option(0, "Which of the dataset's splits to train on.")
    normalize: str | None = option(
        None, "none, row (absolute values sum to 1) or standard; by default what suits the source."
    )
    components: int | None = option(
        None,
        "Columns that wide features are compressed to; 0 keeps them all. By default only "
        "gsan_plus compresses them, and never in a store= of yours.",
    )
    duplicates: str = option("max", "How the weights of a repeated edge combine: max or sum.")
    task: str | None = option(
        None,
        "link to predict edges; or multiclass, binary, multilabel or regression, by default what "
        "the labels look like.",
    )
    relation: str | None = option(
        None, "With data.task=link, the relation to predict; by default the one with a split."
    )
    metric: str | None = option(
        None, "accuracy, rocauc, ap, f1, rmse or mae; by default what suits the labels."
    )
    missing_labels: list[str] | None = option(
        None, "Values that mean no label, as [unknown,-1]; [] makes every value a class."
    )
    seed: int = option(0, "Seeds a generated graph, or the split drawn for a graph without one.")
    target: str | None = option(
        None, "Of several node types, the one to predict; by default the one with labels."
    )
    paths: int | None = option(
        None, "The most paths of relations that get a channel; by default what the schema suggests."
    )
    snapshot: bool = field(default=False, kw_only=True, metadata={"omegaconf_ignore": True})
    """Whether a finished run is to predict on it: its labels are then inputs, however few."""
    reads_labels: bool = field(default=True, kw_only=True, metadata={"omegaconf_ignore": True})

    def __post_init__(self) -> None:
        require("data.split", self.split, self.split >= 0, "0 or more")
        require("data.seed", self.seed, self.seed >= 0, "0 or more")
        require("data.components", self.components, (self.components or 0) >= 0, "0 or more")
        require("data.paths", self.paths, self.paths is None or self.paths >= 1, "at least 1")
        require_choice("data.duplicates", self.duplicates, ("max", "sum"))
        for key in ("metric", "target", "labels") if self.task == LINK else ():
            if getattr(self, key, None):
                raise UserError(f"data.{key} is for the labels of nodes: leave it out for links.")
        for key, choices in (
            ("normalize", ("none", "row", "standard")),
            ("task", TASKS),
            ("metric", METRICS),
        ):
            if (value := getattr(self, key)) is not None:
                require_choice(f"data.{key}", value, choices)
        if self.relation and self.task != LINK:
            raise UserError("data.relation names edges to predict: add data.task=link.")


@dataclass
class NamedConfig(DataConfig):
    root: str | None = option(
        None, "Where OGB or PyG keeps its datasets; by default ~/.cache/wavescale/datasets."
    )


@dataclass
class OgbFolderConfig(DataConfig):
    path: str | None = option(None, "The folder that holds raw/ and split/.")


@dataclass
class ColumnsConfig(DataConfig):
    """How the columns of an edge table and a node table are read."""

    id_column: str | None = option(None, "The nodes' ids; by default `id`.")
    label_column: str | None = option(
        None, "The labels, by default `label`; for several targets a pattern such as `topic_*`."
    )
    labels: str | None = option(None, "A table of ids, labels and splits, if the nodes' has none.")
    time_column: str | None = option(
        None,
        "Without a split: the earliest 60% of labelled nodes, or links, train; 20% validate.",
    )
    feature_columns: list[str] | None = option(
        None, "The features; by default all other usable columns. [] means none."
    )
    categorical_columns: list[str] = option(
        [], "Columns to encode as categories whatever they hold, such as postcodes."
    )
    ignored_columns: list[str] = option([], "Columns that are not features.")
    text_columns: list[str] | None = option(
        None, "Columns to read as free text; by default those that look like it. [] means none."
    )
    text_model: str | None = option(
        None, "A sentence-transformers model or folder to embed text; by default words are hashed."
    )
    match_case: bool = option(False, "Whether labels and categories differ by letter case.")
    src_column: str | None = option(None, "Where an edge starts; by default `src` or `source`.")
    dst_column: str | None = option(None, "Where an edge ends; by default `dst` or `target`.")
    weight_column: str | None = option(
        None, "The edges' weights, by default `weight` if it is there; '' ignores them."
    )
    type_column: str | None = option(
        None, "The edges' relations, by default `type` or `relation` if it is there; '' for none."
    )
    encoding: str = option("utf-8", "The character encoding of text files, such as cp1252.")
    decimal: str | None = option(
        None, "The decimal mark in text files, point or comma; by default what the numbers show."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, ("point", "comma"))
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise UserError(
                f"data.encoding={self.encoding} is not known: try utf-8, utf-16 or cp1252."
            ) from None


@dataclass
class TablesConfig(ColumnsConfig):
    path: str | None = option(
        None, "A folder with nodes.* and edges.*, or nodes/TYPE.* and edges/SRC__RELATION__DST.*."
    )
    edges: str | None = option(None, "CSV, TSV or Parquet: a file, a folder, a glob or a URI.")
    nodes: str | None = option(
        None, "The node table, in any form that data.edges takes; by default the edges' ends."
    )


@dataclass
class SyntheticConfig(DataConfig):
    shape: str = option("arxiv", "Whose size to generate: arxiv, products or papers100M.")
    scale: float = option(1.0, "Multiplies that graph's numbers of nodes and edges.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("data.shape", self.shape, SYNTHETIC_SHAPES)
        nodes = self.scale * SYNTHETIC_SHAPES[self.shape].nodes
        expected = f"a factor that gives 30 to {MAX_NODES:,} nodes"
        require("data.scale", self.scale, 30 <= nodes <= MAX_NODES, expected)


SOURCES: dict[str, DataConfig] = {
    **{name: NamedConfig(name) for name in (*OGB_DATASETS, *PYG_DATASETS)},
    "ogb": OgbFolderConfig("ogb"),
    "tables": TablesConfig("tables"),
    "synthetic": SyntheticConfig("synthetic"),
    "memory": ColumnsConfig("memory"),
}
