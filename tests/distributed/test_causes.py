"""What is retried and what the user is told, without a cluster. NCCL's errors are imitated."""

import pytest
import torch.distributed as dist
from ray import exceptions

from wavescale.common.errors import ClusterError, NoRoomError, UserError
from wavescale.distributed import collectives, gang, losses
from wavescale.distributed.failures import LostError
from wavescale.distributed.worker import Identity
from wavescale.training.recipes.selection import Selection

DIED = exceptions.RayActorError(error_msg="The actor died unexpectedly before finishing this task.")


def nccl(last_error):
    return dist.DistBackendError(
        "NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, unhandled cuda "
        "error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.5\n"
        f"ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n{last_error}"
    )


def from_rank(error):
    with pytest.raises(Exception) as raised, collectives.marking_errors("Rank 0"):
        raise error
    return raised.value


def ranks(*errors):
    return gang.first_cause(errors)


@pytest.fixture
def dead(monkeypatch):
    """What the driver makes of Ray's `error` about rank 1."""

    def explain(error=DIED, host_lives=False):
        monkeypatch.setattr(losses.hosts, "is_alive", lambda node: host_lives)
        return losses.explained(error, 1, Identity(7, "192.0.2.2", "1f", None))

    return explain


@pytest.fixture
def outcome(monkeypatch):
    """The error of a gang whose every attempt fails with `failure`, and how many were made."""

    def run(failure):
        attempts = []

        def attempt(*_):
            attempts.append(failure)
            raise failure

        monkeypatch.setattr(gang, "_attempt", attempt)
        with pytest.raises(Exception) as raised:
            gang.run_gang(None, int)
        return raised.value, len(attempts)

    return run


@pytest.mark.parametrize(
    ("cause", "remedy"),
    [
        ("Bootstrap : no socket interface found", "Unset NCCL_SOCKET_IFNAME"),
        ("Error while creating shared memory segment /dev/shm/nccl-a (size 9)", "NCCL_SHM_DISABLE"),
        ("Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'", "Update"),
        ("Call to ibv_reg_mr failed with error Cannot allocate memory", "ulimit -l"),
        ("socketStartConnect: Connect to 192.0.2.2<4000> failed : No route to host", "firewall"),
        ("Cuda failure 1 'invalid argument'", "NCCL_DEBUG_FILE"),
    ],
)
def test_nccls_configuration_errors_end_at_once_with_a_remedy(outcome, cause, remedy):
    echo = nccl("socketProgress: Connection closed by remote peer")
    error, attempts = outcome(ranks(from_rank(echo), from_rank(nccl(cause))))
    assert (type(error), attempts) == (ClusterError, 1)
    assert cause in str(error) and remedy in str(error)
    assert "memory" not in str(error).replace(cause, "")


@pytest.mark.parametrize(
    ("backend", "words"),
    [("gloo", "absent0. Unset GLOO_SOCKET_IFNAME"), ("nccl", "same CUDA build")],
)
def test_real_errors_of_joining_a_group_are_recognised(tmp_path, monkeypatch, backend, words):
    if backend == "nccl" and dist.is_nccl_available():
        pytest.skip("needs a build of torch without NCCL")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    with pytest.raises(collectives.CollectiveError) as raised, collectives.marking_errors("Rank 0"):
        dist.init_process_group(backend, f"file://{tmp_path}/group", rank=0, world_size=1)
    assert words in str(collectives.explained([raised.value]))


@pytest.mark.parametrize(
    "cause", ["Cuda failure 2 'out of memory'", "Failed to CUDA calloc 6291456 bytes"]
)
def test_running_out_of_memory_inside_nccl_is_a_memory_error(outcome, cause):
    error, attempts = outcome(ranks(from_rank(nccl("Socket recv failed")), from_rank(nccl(cause))))
    assert (type(error), attempts) == (NoRoomError, 1)
    assert str(error).startswith(f"Out of memory: {cause}. Lower memory=")


def test_a_bug_that_mentions_a_back_end_arrives_as_itself(outcome, dead):
    bug = RuntimeError("No gloo or NCCL in this TCPStore: Connection reset")
    assert outcome(ranks(dead(), from_rank(bug))) == (bug, 1)


@pytest.mark.parametrize(
    ("error", "host_lives", "cause"),
    [
        (DIED, False, "the host of rank 1 (process 7 on 192.0.2.2) left the cluster"),
        (exceptions.ActorUnavailableError("", None), True, "192.0.2.2) stopped answering"),
    ],
)
def test_a_loss_is_retried_and_named(outcome, dead, error, host_lives, cause):
    echo, guess = collectives.CollectiveError("Connection reset"), LostError("killed", True)
    error, attempts = outcome(ranks(echo, guess, dead(error, host_lives)))
    assert (type(error), attempts) == (ClusterError, 4)
    assert cause in str(error) and "memory" not in str(error)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (exceptions.RuntimeEnvSetupError("No space for py_modules"), "No space for py_modules"),
        (exceptions.OutOfMemoryError("Killed"), "Out of memory: Ray ended a worker"),
        (
            exceptions.RayActorError(
                error_msg="It died because of an error raised in its creation task, No module a"
            ),
            "No module a",
        ),
    ],
)
def test_rays_other_errors_are_not_retried(outcome, dead, failure, words):
    error, attempts = outcome(ranks(dead(failure)))
    assert isinstance(error, UserError) and words in str(error) and attempts == 1


def test_an_optional_recipe_does_not_hide_lost_workers(outcome, dead):
    error, _ = outcome(ranks(dead()))
    optional = Selection(None, True, None).optional("labels", automatic=True)
    with pytest.raises(UserError, match="lost 4 times"), optional:
        raise error
