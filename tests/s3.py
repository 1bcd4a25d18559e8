"""An S3 server on the loopback interface."""

import os
import shutil
import socket
import subprocess
import time
from unittest import mock

import pytest
from pyarrow import fs

from wavescale.common.folders import Folder


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The URI of a bucket on a SeaweedFS server of our own, with `{}` for a key."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    folder, roles = tmp_path_factory.mktemp("s3"), ("s3", "master", "volume", "filer")
    keys = [f"-{role}.port{kind}" for role in roles for kind in ("", ".grpc")]
    ports = free_ports(len(keys))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-volume.max=32"),
        *(f"{key}={port}" for key, port in zip(keys, ports, strict=True)),
    ]
    environment = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    query = f"?endpoint_override=127.0.0.1:{ports[0]}&scheme=http&region=us-east-1"
    with mock.patch.dict(os.environ, environment), (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_for_bucket(f"s3://stores{query}&allow_bucket_creation=true", server)
            yield f"s3://stores/{{}}{query}"
        finally:
            server.kill()
            server.wait()


def wait_for_bucket(uri, server):
    deadline = time.monotonic() + 120
    while True:
        try:
            filesystem, bucket = fs.FileSystem.from_uri(uri)
            filesystem.create_dir(bucket)
            return Folder(uri).write_bytes("ready", b"1" * 10_000)
        except OSError:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
