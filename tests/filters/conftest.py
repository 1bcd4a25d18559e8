import pytest
import torch

from wavescale.filters import cpu_hop


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["numba", "triton"])
def kernel_device(request, monkeypatch):
    """The device for each kernel. Without a GPU, Triton's interpreter runs on CPU tensors."""
    if request.param == "numba":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    pytest.importorskip("triton")
    from wavescale.filters import triton_hop

    monkeypatch.setattr(cpu_hop, "step", triton_hop.step)
    return "cpu"
