"""The operators in float64, written plainly from their definitions and sharing no product code.

Each function takes a dense array or, for graphs too large for that, a SciPy sparse array.
"""

import numpy as np
import scipy.sparse as sp


def adjacency(src, dst, nodes, weight=None, duplicates="max", sparse=False):
    """The symmetric W without self-loops; repeats in either direction take the max or the sum."""
    weight = np.ones(len(src)) if weight is None else weight
    combine = max if duplicates == "max" else float.__add__
    edges = {}
    for u, v, w in zip(*(np.asarray(a).tolist() for a in (src, dst, weight)), strict=True):
        if u != v:
            key = min(u, v), max(u, v)
            edges[key] = combine(edges.get(key, 0.0), float(w))
    rows, columns = np.array(list(edges), dtype=np.int64).reshape(-1, 2).T
    upper = sp.csr_array((np.array(list(edges.values())), (rows, columns)), shape=(nodes, nodes))
    return upper + upper.T if sparse else (upper + upper.T).toarray()


def _diagonal(values, like):
    return sp.diags_array(values) if sp.issparse(like) else np.diag(values)


def degrees(w):
    """Weighted degrees, 1 at an isolated node."""
    degree = w.sum(axis=1)
    return np.where(degree > 0, degree, 1.0)


def walk_matrix(w, walk="column"):
    """W D⁻¹, D⁻¹ W or D^-½ W D^-½, staying in place at an isolated node."""
    inverse, root = _diagonal(1 / degrees(w), w), _diagonal(degrees(w) ** -0.5, w)
    moving = {"column": w @ inverse, "row": inverse @ w, "symmetric": root @ w @ root}[walk]
    return moving + _diagonal((w.sum(axis=1) == 0) * 1.0, w)


def lazy_walk(w, walk="column"):
    return (_diagonal(np.ones(w.shape[0]), w) + walk_matrix(w, walk)) / 2


def low_pass(w):
    root = _diagonal((w.sum(axis=1) + 1) ** -0.5, w)
    return root @ (w + _diagonal(np.ones(w.shape[0]), w)) @ root


def powers(matrix, x, count):
    """x, M x, …, M^count x."""
    result = [np.asarray(x, dtype=np.float64)]
    for _ in range(count):
        result.append(matrix @ result[-1])
    return result


def bank(w, x, low=3, scales=3, walk="column", second_order=False):
    """Every undirected channel by name. With x = I these are the operators themselves."""
    smoothed, walked = powers(low_pass(w), x, low), powers(lazy_walk(w, walk), x, 2**scales)
    channels = {"x": walked[0], **{f"low{r}": smoothed[r] for r in range(1, low + 1)}}
    for k in range(scales + 1):
        channels[f"psi{k}"] = walked[2**k // 2] - walked[2**k]
    channels["phi"] = walked[-1]
    for j in range(scales if second_order else 0):
        outer = bank(w, np.abs(channels[f"psi{j}"]), 0, scales, walk)
        channels |= {f"psi{j}_{k}": outer[f"psi{k}"] for k in range(j + 1, scales + 1)}
    return channels


def scatter(w, x, path, walk="column"):
    """U_p x, with a modulus between the wavelets and none after the last."""
    for position, k in enumerate(path):
        x = bank(w, np.abs(x) if position else x, 0, k, walk)[f"psi{k}"]
    return x


def directed(src, dst, x, count):
    """in1 … and out1 …: powers of the plain mean over in- and out-neighbours."""
    listed = adjacency_as_listed(src, dst, len(x))
    channels = {}
    for name, matrix in (("in", listed.T), ("out", listed)):
        means = powers(sp.diags_array(1 / degrees(matrix)) @ matrix, x, count)
        channels |= {f"{name}{r}": means[r] for r in range(1, count + 1)}
    return channels


def adjacency_as_listed(src, dst, nodes):
    src, dst = np.asarray(src), np.asarray(dst)
    counts = sp.csr_array(((src != dst) * 1.0, (src, dst)), shape=(nodes, nodes))
    return (counts > 0).astype(np.float64)


def norm(w, x, walk="column"):
    """Each column's norm, in the weighting that makes the walk self-adjoint."""
    weight = degrees(w) ** {"column": -1, "row": 1, "symmetric": 0}[walk]
    return np.sqrt(weight @ np.asarray(x, dtype=np.float64) ** 2)


def column_errors(w, x, expected, actual, walk="column"):
    """Each column's error, relative to the larger of its norm and a tenth of the input's."""
    scale = np.maximum(norm(w, expected, walk), norm(w, x, walk) / 10)
    return norm(w, np.asarray(actual) - expected, walk) / np.maximum(scale, 1e-300)


def hub_error(w, expected, actual, hubs=3):
    """The worst error at the largest hubs, relative to the node's largest response in a column."""
    rows = np.argsort(-w.sum(axis=1))[:hubs]
    truth = np.stack([expected[name][rows] for name in expected])
    found = np.stack([np.asarray(actual[name])[rows] for name in expected])
    return (np.abs(found - truth) / np.maximum(np.abs(truth).max(axis=0), 1e-300)).max()
