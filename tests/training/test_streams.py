"""The double buffers that feed a GPU, with its streams and its page locks stood in for."""

import mmap
from contextlib import ExitStack
from unittest import mock

import pytest
import torch

from wavescale.inference.stored_rows import StoredRows
from wavescale.training.loading import prefetch

MICROBATCHES, STRATA = 10, 7
ORDER = [[3, 9], [0, 4], [8, 1], [2, 7], [6, 5]]


@pytest.fixture
def cuda():
    names = "Stream", "stream", "current_stream", "cudart", "check_error", "synchronize"
    with mock.patch.multiple(
        torch.cuda, Event=mock.Mock, **dict.fromkeys(names, mock.DEFAULT)
    ) as mocks:
        yield mocks


def in_buffers(tables):
    microbatches = prefetch.split_microbatches(tables, STRATA)
    return [microbatches[:2], microbatches[2:]]


@pytest.mark.parametrize("place", ["host", "disk"])
def test_each_step_finds_its_microbatches_in_its_buffer(store, tmp_path, cuda, place):
    rows = StoredRows(store, [["x", "low1"], ["psi1"]], torch.device("cpu"))
    expected = [
        t.unflatten(0, (MICROBATCHES, STRATA))
        for t in rows.read(store.nodes[: MICROBATCHES * STRATA])
    ]
    tables = rows.allocate(4 * STRATA, "cpu")
    uploader, runtime = prefetch.Uploader(in_buffers(tables)), cuda["cudart"].return_value
    with ExitStack() as stack:
        if place == "host":
            held = prefetch.pinned(rows, MICROBATCHES * STRATA, stack)
            for table, values in zip(held, expected, strict=True):
                table.copy_(values.flatten(0, 1))
            filled = prefetch.from_host(ORDER, prefetch.split_microbatches(held, STRATA), uploader)
        else:
            file = prefetch.MicrobatchFile(rows, MICROBATCHES, STRATA, str(tmp_path), stack)
            for span in (slice(0, 3), slice(3, STRATA)):
                file.write(span, [values[:, span].transpose(0, 1) for values in expected])
            staging = in_buffers(prefetch.pinned(rows, 4 * STRATA, stack))
            filled = prefetch.from_disk(ORDER, file, staging, uploader)
        for step, (buffer, wanted) in enumerate(zip(filled, ORDER, strict=True)):
            # The upload waited for the last step that read this buffer, and this one waits for it.
            uploader.stream.wait_event.assert_called_with(uploader.used[buffer])
            assert uploader.used[buffer].record.call_count == step // 2
            assert uploader.filled[buffer].wait.call_count == step // 2 + 1
            for table, values in zip(tables, expected, strict=True):
                assert torch.equal(table.chunk(2)[buffer], values[wanted].flatten(0, 1))
    locked = [call.args for call in runtime.cudaHostRegister.call_args_list]
    assert all(start % mmap.PAGESIZE == size % mmap.PAGESIZE == 0 for start, size, _ in locked)
    unlocked = [call.args[0] for call in runtime.cudaHostUnregister.call_args_list]
    assert unlocked[::-1] == [start for start, _, _ in locked] and len(locked) == 2
    assert not list(tmp_path.iterdir())
