import pytest
import torch

from wavescale.filters import hops


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(
    params=["cpu", *(pytest.param(k, marks=pytest.mark.triton) for k in ("triton", "plain"))]
)
def kernel_device(request, monkeypatch):
    """The device for each kernel. Without a GPU, a GPU's kernels run on CPU tensors."""
    if request.param == "cpu":
        return "cpu"
    kernel = pytest.importorskip(f"wavescale.filters.kernels.{request.param}_hop")
    if request.param == "plain":
        monkeypatch.setattr(kernel, "VALUES_AT_ONCE", 1000)
    monkeypatch.setattr(hops, "_kernel", lambda device: kernel.step)
    return "cuda" if torch.cuda.is_available() else "cpu"
