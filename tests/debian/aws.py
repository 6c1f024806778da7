"""The mock of AWS from tests/clouds/python."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from network import REPOSITORY

NODE_TYPE = "m7a.medium"


class Aws:
    def __init__(self, folder: Path) -> None:
        argv = [os.environ.get("SNUGFIT_TEST_PYTHON", sys.executable), "-B", "-maws_mock", str(folder)]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests/clouds/python")}
        self.process = subprocess.Popen(argv, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout
        connection = json.loads(self.process.stdout.readline())
        self.url: str = connection["url"]
        self.credentials: dict[str, str] = connection["env"]
        # With no image set, the server chooses the stock one.
        settings = {key: value for key, value in connection["settings"].items() if not key.endswith("image")}
        settings["fleet.node_types"] = NODE_TYPE
        self.settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())

    def query(self, command: str, **arguments: object) -> Any:
        with build_opener(ProxyHandler({})).open(
            f"{self.url}/_control/{command}", json.dumps(arguments).encode()
        ) as reply:
            return json.load(reply)
