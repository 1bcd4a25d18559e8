"""From a new process to two CPU workers' first all-reduce and back: stock Ray Train and ours."""

import os
import sys
import tempfile
from pathlib import Path


def all_reduce() -> None:
    import torch

    torch.distributed.all_reduce(torch.ones(1))


def stock() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # These keep stock Ray from contacting anything outside the machine.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            GLOO_SOCKET_IFNAME="lo",
            RES_OPTIONS="attempts:0",
        )
        import ray
        from ray.train import ScalingConfig
        from ray.train.torch import TorchTrainer

        ray.init("local", num_cpus=2, include_dashboard=False)
        TorchTrainer(all_reduce, scaling_config=ScalingConfig(num_workers=2)).fit()
        ray.shutdown()


def ours() -> None:
    from wavescale.distributed import ClusterConfig, open_executor

    with open_executor(ClusterConfig(workers=2, device="cpu", cpus_per_worker=1)) as executor:
        executor.gang(all_reduce)


def main() -> None:
    from benchmarks.harness import print_hardware, run_command

    print_hardware()
    for way in (stock, ours):
        cost = run_command([sys.executable, "-m", "benchmarks.ray_startup", way.__name__])
        print(f"{way.__name__}: {cost.seconds:.1f} s, {cost.peak_bytes / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    {"main": main, "stock": stock, "ours": ours}[sys.argv[1] if sys.argv[1:] else "main"]()
