#!/usr/bin/env python3
"""Gives the settings of `snugfit advise --format` to real parsers, with names that could break them.

It needs root, micromamba and Java 17. Nextflow is not packaged for this, so Groovy reads its config, and a
selector is matched as Nextflow matches it. The parsers run in a network namespace with no route out.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import tools

NAMES = [
    "align",
    "yes",
    "007",
    "a.b",
    "aXb",
    "RNA:ALIGN",
    "it's",
    'say "hi"',
    "back\\u0041slash\\",
    "${System.exit(3)}",
    "two\nlines}",
    "!not",
    "a|b*[c]+?^",
    "x:mem_mb=exit(3)#",
    "--force",
    "*/ ~{x} &a: {",
    "é\u2028😀",
]
RULES = ["align", "yes", "007", "a.b", "aXb"]
GIB = 1 << 30

GROOVY = """
import groovy.json.*
import java.util.regex.Pattern

def blocks = [:], scope = new Expando(task: [attempt: 2])
Integer.metaClass.getGB = { -> delegate * (1L << 30) }
def record = { String selector, Closure body ->
    def settings = new Expando()
    body.rehydrate(settings, settings, settings).tap { resolveStrategy = Closure.DELEGATE_ONLY }.call()
    blocks[selector] = [settings.cpus, settings.memory.rehydrate(scope, scope, scope).call()]
}
def config = new org.codehaus.groovy.control.CompilerConfiguration(scriptBaseClass: DelegatingScript.name)
class Selectors {
    Closure record
    def process(Closure body) { body() }
    def methodMissing(String name, arguments) { record(name, arguments[0]) }
}
def script = new GroovyShell(this.class.classLoader, config).parse(new File('settings').getText('UTF-8'))
script.setDelegate(new Selectors(record: record))
script.run()
def matching = { name -> blocks.findAll { !it.key.startsWith('!') && Pattern.matches(it.key.trim(), name) }*.value }
println JsonOutput.toJson(new JsonSlurper().parse(new File('names.json')).collect(matching))
"""

Run = Callable[..., str]


def nextflow(run: Run, installed: Path, folder: Path) -> None:
    (folder / "names.json").write_text(json.dumps(NAMES))
    (folder / "check.groovy").write_text(GROOVY)
    matched = json.loads(run(installed / "groovy/libexec/groovy/bin/groovy", "check.groovy"))
    assert matched == [[[3, 2 * 7 * GIB]]] * len(NAMES), matched


def wdl(run: Run, installed: Path, folder: Path) -> None:
    blocks = (folder / "settings").read_text().split("\n\n")[1:]
    assert len(blocks) == len(NAMES), blocks
    tasks = (f"task t{number} {{\ncommand <<< true >>>\n{block}\n}}\n" for number, block in enumerate(blocks))
    (folder / "tasks.wdl").write_text("version 1.0\n" + "".join(tasks) + "workflow w { call t0 }\n")
    assert "Success" in run("java", "-jar", installed / "cromwell/share/cromwell/womtool.jar", "validate", "tasks.wdl")


def snakemake(run: Run, installed: Path, folder: Path) -> None:
    (folder / "profile").mkdir()
    shutil.copy(folder / "settings", folder / "profile/config.yaml")
    # A rule may state its memory in either way.
    stated = ["mem_mb=36000", 'mem="36GB"']
    rules = (
        f'rule:\n name: "{rule}"\n output: "{rule}.txt"\n threads: 8\n resources: {stated[number % 2]}\n'
        ' shell: "echo {threads} {resources.mem_mb} > {output}"\n'
        for number, rule in enumerate(RULES)
    )
    (folder / "Snakefile").write_text("".join(rules))
    targets = [f"{rule}.txt" for rule in RULES]
    run(installed / "snakemake/bin/snakemake", *targets, "--cores", "8", "--workflow-profile", "profile")
    granted = [(folder / target).read_text().split() for target in targets]
    assert granted == [["3", "7517"]] * len(RULES), granted


CHECKS = {"nextflow": (nextflow, "groovy"), "wdl": (wdl, "cromwell"), "snakemake": (snakemake, "snakemake")}


def check(snugfit: Path, dialect: str, installed: Path, folder: Path) -> None:
    java_home = Path(shutil.which("java") or "java").resolve().parents[1]
    environment = {**os.environ, "HOME": str(folder), "JAVA_HOME": str(java_home)}

    def run(*argv: str | Path) -> str:
        isolated = ["unshare", "--net", *argv]
        done = subprocess.run(isolated, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with (folder / "tasks.csv").open("w", newline="") as table:
        rows = csv.writer(table, quoting=csv.QUOTE_ALL)
        rows.writerow(["process", "realtime", "cpus", "memory", "%cpu", "peak_rss"])
        rows.writerows([name, "1h", 8, "36 GB", 200, "4 GB"] for name in NAMES)
    (folder / "settings").write_text(run(snugfit, "advise", "tasks.csv", "--format", dialect))
    CHECKS[dialect][0](run, installed, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snugfit", type=Path, help="the binary")
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"of {', '.join(CHECKS)}; by default, all")
    parser.add_argument("--tools", type=Path, default=Path("target/workflow-engines"), help="where to install them")
    options = parser.parse_args()
    if unknown := set(options.formats) - set(CHECKS):
        parser.error(f"no such format: {', '.join(unknown)}")
    installed: Path = options.tools.resolve()
    installed.mkdir(parents=True, exist_ok=True)
    for dialect in options.formats or CHECKS:
        tools.install(CHECKS[dialect][1], installed)
        with tempfile.TemporaryDirectory(prefix="snugfit-advice-") as folder:
            check(options.snugfit.resolve(), dialect, installed, Path(folder))
        print(f"ok  {dialect}", flush=True)


if __name__ == "__main__":
    main()
