"""The manual's Ray Serve example, called over loopback on a private cluster."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
CALLS = """
import json, os, sys, requests
from ray import serve
from wavescale.distributed.private import PrivateCluster
from app import build

port, body, cluster = int(sys.argv[1]), json.loads(sys.argv[2]), PrivateCluster(2, 1, 0)
try:
    with cluster.joined():
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build({"run": os.path.abspath("runs/fraud")}))
        session = requests.Session()
        session.trust_env = False
        answer = session.post(f"http://127.0.0.1:{port}", json=body)
        unknown = body | {"edges": [{"src": 9000, "dst": -5}]}
        refusal = session.post(f"http://127.0.0.1:{port}", json=unknown)
        serve.shutdown()
finally:
    cluster.close()
expected = predictor.predict_new(**body)
(row,) = answer.json()
assert abs(row["probability_True"] - expected["probability_True"][0].as_py()) < 1e-5, row
assert len(row["reasons"]) == 3 and row["neighbours"][0]["id"] == 7, row
assert refusal.status_code == 400 and "neither a stored" in refusal.json()["error"]
"""


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_the_example_answers_and_refuses(tmp_path):
    (tmp_path / "app.py").write_text(block("py"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    body = re.search(r"--json '(.*)'", PAGE)[1]
    command = [sys.executable, "-c", block("python") + CALLS, str(port), body]
    subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, check=True, timeout=300
    )
