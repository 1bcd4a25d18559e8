"""From an edge file to every user's top 20, beside implicit's ALS and PyG's LightGCN.

    python -m benchmarks.link_lists [gowalla amazon_cds] [--peer-python PYTHON] [--lightgcn]

Each side is whole programs, and its recall is counted here from the file that it writes. Ours
starts with an empty cache of stores. ALS's settings, in list_peers.py, were chosen on Gowalla's
validation pairs. LightGCN trains for 20 times our time.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from pyarrow import parquet

from benchmarks.default_command import timed
from benchmarks.harness import WAVESCALE, print_hardware
from benchmarks.results import print_floor, print_ratio, print_result

RECALL_TARGETS = {"gowalla": 0.195, "amazon_cds": 0.150}
ALS_TARGET, LIGHTGCN_TARGET = 2, 20
CORES = 2
PEERS = str(Path(__file__).with_name("list_peers.py"))


def recall(edges: Path, lists: Path, part: str = "test") -> float:
    held = parquet.read_table(edges, filters=[("split", "=", part)])
    listed = parquet.read_table(lists)
    users = held["src"].to_numpy().astype(np.int64)
    keys = listed["id"].to_numpy().astype(np.int64) << 32 | listed["candidate"].to_numpy()
    hits, counts = np.isin(users << 32 | held["dst"].to_numpy(), keys), np.bincount(users)
    return float((hits / counts[users]).sum() / np.count_nonzero(counts))


def train_and_list(folder: Path, work: Path, *keys: str) -> list[list[str]]:
    """The two commands. The lists go to `work`."""
    run = [f"run={work}/run", f"cache={work}/cache", *keys]
    return [
        [*WAVESCALE, "train", "data=tables", f"data.path={folder}", "data.task=link", *run],
        [*WAVESCALE, "predict", "top_k=20", f"out={work}/lists.parquet", *run],
    ]


def compare(folder: Path, work: Path, peer_python: str | None, lightgcn: bool) -> None:
    (edges,), name = (folder / "edges").iterdir(), folder.name
    seconds = sum(timed(words, CORES)[0] for words in train_and_list(folder, work))
    print_result(f"{name}: {seconds:.1f} s")
    print_floor(f"{name}, recall@20", recall(edges, work / "lists.parquet"), RECALL_TARGETS[name])
    if not peer_python:
        return
    files = [str(edges), str(out := work / "peer.parquet")]
    for factors in ("256", "512"):
        theirs, _ = timed([peer_python, PEERS, "als", *files, "--factors", factors], CORES)
        what = f"{name}, ALS with {factors} factors, recall@20 {recall(edges, out):.4f}"
        print_ratio(what, theirs, seconds, ALS_TARGET)
    if lightgcn:
        allowed = ["--seconds", str(LIGHTGCN_TARGET * seconds)]
        theirs, _ = timed([peer_python, PEERS, "lightgcn", *files, *allowed], CORES)
        what = f"{name}, LightGCN, recall@20 {recall(edges, out):.4f}"
        print_ratio(what, theirs, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", choices=RECALL_TARGETS)
    parser.add_argument("--peer-python", help="an interpreter with implicit, PyG and pyarrow")
    parser.add_argument("--lightgcn", action="store_true")
    options = parser.parse_args()
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit("Skipped: set WAVESCALE_TEST_DATA to the folder of real graphs.")
    print_hardware()
    for name in options.graphs or RECALL_TARGETS:
        with tempfile.TemporaryDirectory() as work:
            folder = Path(os.environ["WAVESCALE_TEST_DATA"]).resolve() / "links" / name
            compare(folder, Path(work), options.peer_python, options.lightgcn)


if __name__ == "__main__":
    main()
