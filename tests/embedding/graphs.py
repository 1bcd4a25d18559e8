"""Small graphs to embed, and the method in plain dense float64."""

import numpy as np
import pyarrow as pa
from numpy.linalg import matrix_power
from pyarrow import parquet
from scipy.linalg import sqrtm

import wavescale
from wavescale.embedding.noise import noise


def communities(nodes=300, features=0, weighted=False, seed=0):
    """Edge and node tables with 3 classes. The last two nodes are isolated."""
    random, label = np.random.default_rng(seed), np.arange(nodes) % 3
    src = random.integers(nodes - 2, size=4 * nodes)
    dst = random.integers((nodes - 2) // 3, size=len(src)) * 3
    dst += np.where(random.random(len(src)) < 0.85, label[src], random.integers(3, size=len(src)))
    edges = {"src": src, "dst": dst}
    if weighted:
        edges["weight"] = random.uniform(0.5, 4, len(src))
    split = np.array(["train", "train", "valid", "test"])[np.arange(nodes) % 4]
    columns = {"id": np.arange(nodes), "label": label, "split": split}
    if features:
        columns["x"] = list(random.standard_normal((nodes, features)) + 3)
    return pa.table(edges), pa.table(columns)


def embed(folder, data, *words, dimensions=8, name="out.parquet", **keys):
    keys = {"device": "cpu", "overwrite": True, "scratch": folder / "scratch"} | keys
    wavescale.embed(*words, data=data, out=folder / name, dimensions=dimensions, **keys)
    return parquet.read_table(folder / name)


def vectors(table):
    return np.array(table["embedding"].to_pylist(), np.float32)


def adjacency(nodes, src, dst, weight=1.0):
    matrix = np.zeros((nodes, nodes))
    np.maximum.at(matrix, (src, dst), weight)
    np.fill_diagonal(matrix, 0)
    return np.maximum(matrix, matrix.T)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)


def balanced(features):
    return (features - features.mean(0)) / np.sqrt(features.var(0).sum())


def dense_similarities(matrix, features, dimensions, seed=0, detail=0.4):
    """The dot products of all pairs of vectors, which no choice of basis changes."""
    linked, identity = matrix.any(1), np.eye(len(matrix))
    walk = np.where(linked[:, None], matrix / matrix.sum(1, keepdims=True).clip(1e-300), identity)
    low_pass = np.linalg.multi_dot(
        [(walk - r * identity) / (1 - r) for r in (-0.95, -0.5, 0.05, 0.5)]
    )
    x = noise(seed, np.arange(len(matrix)), range(dimensions)) * linked[:, None]
    for _ in range(6):
        x = unit(low_pass @ x)
        x[linked] -= x[linked].mean(0)
        covariance = x.T @ x / linked.sum() + 1e-3 / dimensions * np.eye(dimensions)
        x = x @ np.linalg.inv(sqrtm(covariance))
    other = noise(seed + 2**31, np.arange(len(matrix)), range(dimensions)) * linked[:, None]
    walks = (matrix_power(walk, 3) + matrix_power(walk, 4)) @ other
    x = unit(unit(low_pass @ low_pass @ x) + detail * unit(walks))
    if features is not None:
        smoothed = low_pass @ features + 0.15 * features
        both = np.hstack([0.5 * x / np.linalg.norm(x), smoothed / np.linalg.norm(smoothed)])
        x = unit(both @ np.linalg.svd(both, full_matrices=False)[2][:dimensions].T)
    return x @ x.T
