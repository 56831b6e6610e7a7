"""Times requests to a MONAI Label server that it starts on this machine's loopback address."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from monailabel.client import MONAILabelClient

from benchmarks.jobs import seconds


def requests(jobs: list[tuple[str, str, dict[str, Any]]]) -> list[float]:
    """Seconds for each (task, case, options), after one request that warms the server up."""
    shutil.rmtree("studies", ignore_errors=True)
    Path("studies/labels/final").mkdir(parents=True)
    for name in ("small", "large"):
        shutil.copy(f"{name}/image.nii.gz", f"studies/{name}.nii.gz")
        shutil.copy(f"{name}/labels.nii.gz", f"studies/labels/final/{name}.nii.gz")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("teeth-ops"), "label-server", "--studies", "studies", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            client = MONAILabelClient(f"http://127.0.0.1:{port}", "studies")
            while server.poll() is None:
                with suppress(ConnectionError):
                    client.info()
                    break
                time.sleep(0.3)
            return [seconds(lambda job=job: client.infer(*job)) for job in [jobs[0], *jobs]][1:]
        finally:
            server.terminate()
