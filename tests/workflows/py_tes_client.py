"""Every call of py-tes, which throws on any field or state that it does not know. Runs on 0.4.2 and 1.x."""

import os
import time
from pathlib import Path
from typing import Any

import tes

client = tes.HTTPClient("http://127.0.0.1:8000", token=os.environ["SNUGFIT_TOKEN"])


def create(name: str, script: str, **fields: Any) -> str:
    executor = tes.Executor(image="debian:12", command=["sh", "-c", script])
    return str(client.create_task(tes.Task(name=name, executors=[executor], **fields)))


def reaches(task: str, state: str) -> Any:
    deadline = time.monotonic() + 120
    while (found := client.get_task(task, view="FULL")).state != state:
        assert found.state in ("QUEUED", "INITIALIZING", "RUNNING") and time.monotonic() < deadline, found
        for view in ("MINIMAL", "BASIC"):
            client.get_task(task, view=view)
        time.sleep(0.1)
    return found


assert "snugfit" in client.get_service_info().name

result = Path.cwd() / "upper.txt"
shout = create(
    "shout",
    "tr a-z A-Z < /data/in.txt | tee /data/out.txt",
    inputs=[tes.Input(path="/data/in.txt", content="hello\n", type="FILE")],
    outputs=[tes.Output(path="/data/out.txt", url=result.as_uri(), type="FILE")],
    resources=tes.Resources(cpu_cores=1, ram_gb=0.5, disk_gb=1.0, preemptible=True),
    tags={"project": "py-tes"},
)
[log] = reaches(shout, "COMPLETE").logs
assert (log.logs[0].exit_code, log.logs[0].stdout, log.outputs[0].size_bytes) == (0, "HELLO\n", 6), log
assert result.read_text() == "HELLO\n"

failing = create("failing", "exit 7")
assert reaches(failing, "EXECUTOR_ERROR").logs[0].logs[0].exit_code == 7

huge = create("huge", "true", resources=tes.Resources(ram_gb=100_000.0))
assert "memory" in "\n".join(reaches(huge, "SYSTEM_ERROR").logs[0].system_logs)

sleeper = create("sleeper", "sleep 600")
reaches(sleeper, "RUNNING")
client.cancel_task(sleeper)
reaches(sleeper, "CANCELED")

for view in ("MINIMAL", "BASIC", "FULL"):
    first = client.list_tasks(view=view, page_size=3)
    second = client.list_tasks(view=view, page_size=3, page_token=first.next_page_token)
    assert sorted(task.id for task in first.tasks + second.tasks) == sorted([shout, failing, huge, sleeper])
