import subprocess
import sys

import pytest

from tests.partitioning import graphs
from wavescale.common import compiling


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize("duplicates", ["max", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("nodes", "edges"), [(120, 400), (12, 3000), (5, 0), (4, 9)])
def test_plain_code_and_kernels_give_the_same_store(
    build, monkeypatch, nodes, edges, weighted, duplicates, pieces
):
    source = graphs.random_graph(nodes, edges, weighted=weighted, duplicates=duplicates)
    with graphs.in_pieces(edges=160 if pieces else 10**4):
        plain = build(source, "plain")
        monkeypatch.setattr(compiling, "FEWEST_NODES", 0)
        monkeypatch.setattr(compiling, "FEWEST_EDGES", 0)
        compiled = build(source.but(), "compiled")
    assert graphs.contents(plain) == graphs.contents(compiled)


def test_a_small_job_loads_no_library_that_it_can_do_without(pyg_root, tmp_path):
    script = (
        "import sys, wavescale\n"
        "wavescale.train(*sys.argv[1:])\n"
        "slow = {'hydra', 'pandas', 'ray', 'scipy.linalg', 'torch._dynamo', 'torch_geometric'}\n"
        "slow.add('numba')\n"
        "assert not slow & sys.modules.keys(), slow & sys.modules.keys()"
    )
    keys = ["data=cora", f"data.root={pyg_root}", f"run={tmp_path / 'run'}", "train.epochs=1"]
    subprocess.run([sys.executable, "-c", script, *keys], check=True)
