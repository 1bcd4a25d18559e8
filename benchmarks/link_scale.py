"""Every user's top 20 on generated graphs of two sizes, and how exact the lists are.

    python -m benchmarks.link_scale [--users 100000 1000000] [--memory 8GB]

There are as many items as users, and 50 pairs a user. Items lie on a ring, with shuffled ids and a
heavy-tailed popularity. A user takes most of them from around three places, and a tenth from
anywhere. The exact list scores every item with the same model.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import wavescale
from benchmarks.harness import print_hardware, run_command
from benchmarks.link_lists import train_and_list
from benchmarks.results import print_floor, print_limit, print_result
from wavescale.common.options import format_size

PAIRS_A_USER, SAMPLED_USERS = 50, 40
MOST_GROWTH, LEAST_EXACT = 15, 0.95


def generate(folder: Path, users: int, pairs_a_user: int = PAIRS_A_USER) -> None:
    random = np.random.default_rng(0)
    popularity = np.cumsum(random.pareto(1.5, users) + 0.2)
    activity = random.lognormal(0, 0.8, users)
    src = np.arange(users, dtype=np.int32).repeat(
        random.multinomial(pairs_a_user * users, activity / activity.sum())
    )
    places = random.random((users, 3))[src, random.integers(3, size=len(src))]
    places += random.laplace(0, 150 / users, len(src))
    anywhere = random.random(len(src)) < 0.1
    places[anywhere] = random.random(anywhere.sum())
    dst = random.permutation(users).astype(np.int32)[
        popularity.searchsorted(places % 1 * popularity[-1]).clip(max=users - 1)
    ]
    (folder / "edges").mkdir(parents=True)
    parquet.write_table(
        pa.table({"src": src, "dst": dst}), folder / "edges/user__likes__item.parquet"
    )


def exact_share(work: Path) -> float:
    edges = parquet.read_table(work / "graph/edges/user__likes__item.parquet")
    src, dst = edges["src"].to_numpy(), edges["dst"].to_numpy()
    predictor, items, found = wavescale.load(work / "run"), np.unique(dst), 0
    for user in np.random.default_rng(1).choice(np.unique(src), SAMPLED_USERS, replace=False):
        new = np.setdiff1d(items, dst[src == user], assume_unique=False)
        scores = predictor.predict(pairs={"id": np.full(len(new), user), "candidate": new})["score"]
        listed = parquet.read_table(work / "lists.parquet", filters=[("id", "=", int(user))])
        found += np.isin(new[scores.to_numpy().argsort()[-20:]], listed["candidate"]).sum()
    return found / (20 * SAMPLED_USERS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--memory", default="8GB")
    options, times = parser.parse_args(), []
    print_hardware()
    for users in options.users:
        with tempfile.TemporaryDirectory() as name:
            generate((work := Path(name)) / "graph", users)
            commands = train_and_list(work / "graph", work, f"memory={options.memory}")
            costs = [run_command(words) for words in commands]
            seconds, peak = sum(own.seconds for own in costs), max(own.peak_bytes for own in costs)
            metrics = wavescale.open_run(work / "run").metrics
            scores = f"recall@20 {metrics['test']:.3f}"
            print_result(f"{users:,} users: {seconds:.0f} s, {format_size(peak)}, {scores}")
            print_floor(
                f"{users:,} users, share of the exact lists", exact_share(work), LEAST_EXACT
            )
            times.append(seconds)
    if options.users[-1] == 10 * options.users[0]:
        print_limit("time at ten times the size", times[-1] / times[0], MOST_GROWTH)


if __name__ == "__main__":
    main()
