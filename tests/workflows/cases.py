"""Each engine's workflow, and the outputs that it must give."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import HERE, Rig

TEXTS = {"a": "one two\n", "b": "three\n", "c": "four five six\n"}


def write_texts(rig: Rig) -> list[str]:
    return [str(rig.write(f"{name}.txt", text)) for name, text in TEXTS.items()]


def run_cromwell(rig: Rig, workflow: str, inputs: dict[str, Any], status: int = 0) -> Any:
    """Returns the workflow's metadata."""
    rig.copy(f"wdl/{workflow}.wdl", "workflow.wdl")
    rig.write("inputs.json", json.dumps(inputs))
    (rig.work / "cromwell.jar").unlink(missing_ok=True)
    (rig.work / "cromwell.jar").symlink_to(rig.tool / "share/cromwell/cromwell.jar")
    rig.environment["JAVA_TOOL_OPTIONS"] = (
        f"-XX:TieredStopAtLevel=1 -XX:-UsePerfData -Djava.io.tmpdir={rig.work} "
        "-Dworkflow-options.workflow-failure-mode=ContinueWhilePossible"
    )
    rig.follow_manual("Cromwell", status)
    return json.loads((rig.work / "metadata.json").read_text())


def cromwell(rig: Rig) -> None:
    outputs = run_cromwell(rig, "letters", {"letters.texts": write_texts(rig)})["outputs"]
    assert outputs == {"letters.words": [2, 1, 3], "letters.joined": "FIVE FOUR ONE SIX THREE TWO"}, outputs
    rig.completed(at_least=4)


def cromwell_twice(rig: Rig) -> None:
    """Each run checks the same outputs."""

    def reserved(since: int) -> dict[str, list[int]]:
        listed = json.loads(rig.run(rig.snugfit, "tasks", "--state", "complete", "--json"))["tasks"]
        by_kind: dict[str, list[int]] = {}
        for task in sorted(listed, key=lambda task: task["submitted_at"])[since:]:
            assert task["reserved_memory_bytes"] < task["request"]["memory_bytes"], task
            by_kind.setdefault(task["kind"], []).append(task["reserved_memory_bytes"])
        return by_kind

    cromwell(rig)
    first = reserved(since=0)
    cromwell(rig)
    second = reserved(since=sum(map(len, first.values())))
    assert first.keys() == second.keys() == {"letters.split", "letters.join"}, (first, second)
    assert all(max(second[kind]) < max(first[kind]) for kind in first), (first, second)
    print("MiB reserved:", *({kind: [it >> 20 for it in run[kind]] for kind in run} for run in (first, second)))


def cromwell_failures(rig: Rig) -> None:
    metadata = run_cromwell(rig, "shortage", {}, status=1)
    calls = {name.removeprefix("shortage."): call for name, [call] in metadata["calls"].items()}
    tasks = {task["name"].removeprefix("shortage."): task for task in rig.tasks()}
    ends = {
        name: (calls[name]["executionStatus"], task["state"], task["logs"][0]["metadata"]["attempts"])
        for name, task in tasks.items()
    }
    assert ends == {
        "retried": ("Done", "COMPLETE", "2"),
        "hopeless": ("Failed", "EXECUTOR_ERROR", "3"),
        "fail": ("Failed", "COMPLETE", "1"),
    }, ends
    assert "ran out of memory" in json.dumps(calls["hopeless"]["failures"]), calls["hopeless"]
    assert "taking 2G" in Path(calls["hopeless"]["stderr"]).read_text()
    assert calls["fail"]["returnCode"] == 1, calls["fail"]

    failed = json.loads(rig.run(rig.snugfit, "tasks", "--state", "failed", "--json"))["tasks"]
    codes = {task["name"]: task["exit_code"] for task in failed}
    assert codes == {"shortage.hopeless": 137, "shortage.fail": 1}, codes
    for command in ("why", "logs"):
        said = rig.run(rig.snugfit, command, tasks["fail"]["id"])
        assert "exited with status 1" in said and "no such reference" in said, said


def snakemake(rig: Rig) -> None:
    rig.copy("snakemake/Snakefile", "Snakefile")
    rig.follow_manual("Snakemake")
    assert rig.objects("joined.txt") == ["ONE THREE TWO\n"]
    rig.completed(at_least=4)


def cwl(heading: str) -> Callable[[Rig], None]:
    def run(rig: Rig) -> None:
        rig.copy("cwl/shout.cwl", "workflow.cwl")
        rig.copy("cwl/upper.cwl", "upper.cwl")
        rig.write("job.json", json.dumps({"texts": [{"class": "File", "path": path} for path in write_texts(rig)]}))
        rig.follow_manual(heading)
        outputs = {file.stem: file.read_text() for file in (rig.work / "out").glob("*.upper")}
        assert outputs == {name: text.upper() for name, text in TEXTS.items()}, outputs
        rig.completed(at_least=3)

    return run


def sprocket(rig: Rig) -> None:
    rig.copy("wdl/shout.wdl", "workflow.wdl")
    rig.follow_manual("Sprocket")
    assert rig.objects("upper.txt") == ["ONE\n", "THREE\n", "TWO\n"]
    rig.completed(at_least=3)


def py_tes(rig: Rig) -> None:
    rig.run("python", HERE / "py_tes_client.py")


@dataclass(frozen=True)
class Case:
    run: Callable[[Rig], None]
    needs_s3: bool = False
    # The engine to install, unless the case has its name.
    tool: str | None = None
    settings: tuple[str, ...] = ()


CASES = {
    "py-tes-0": Case(py_tes),
    "py-tes-1": Case(py_tes),
    "cwl-tes": Case(cwl("cwl-tes")),
    "sprocket": Case(sprocket, needs_s3=True),
    "cromwell": Case(cromwell),
    "cromwell-twice": Case(cromwell_twice, tool="cromwell", settings=("sizing.enabled=true",)),
    "cromwell-failures": Case(cromwell_failures, tool="cromwell"),
    "toil": Case(cwl("Toil")),
    "snakemake": Case(snakemake, needs_s3=True),
}
