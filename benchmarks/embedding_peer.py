"""The `fastrp` package as a whole program, from a list of edges to a Parquet file.

It needs fastrp, scipy and pyarrow, and not Wavescale. It prints its seconds without the imports.
"""

import argparse
import time

import numpy as np
import pyarrow as pa
from fastrp import FastRP
from pyarrow import csv, parquet
from scipy import sparse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", help="a CSV file of node numbers, without a header")
    parser.add_argument("nodes", type=int)
    parser.add_argument("out")
    parser.add_argument("--weights", type=float, nargs="+", required=True)
    parser.add_argument("--raw-rows", action="store_true", help="do not scale rows to length 1")
    parser.add_argument("--features", help="a .npy file")
    parser.add_argument("--feature-weight", type=float, default=1.0)
    options, started = parser.parse_args(), time.perf_counter()
    edges = csv.read_csv(options.edges, csv.ReadOptions(column_names=["src", "dst"]))
    ends = edges["src"].to_numpy(), edges["dst"].to_numpy()
    listed = sparse.csr_matrix((np.ones(len(edges)), ends), (options.nodes,) * 2)
    features = np.load(options.features) if options.features else None
    model = FastRP(128, options.weights, 0, False, features, options.feature_weight)
    vectors = model.fit_transform(listed.maximum(listed.T))
    if not options.raw_rows:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    table = pa.table({"id": np.arange(options.nodes), "embedding": column})
    parquet.write_table(table, options.out, use_dictionary=False, compression="none")
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
