"""Installing each workflow engine in a folder of its own. This is the only part that needs a network."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def run(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def conda(folder: Path, *packages: str) -> None:
    run("micromamba", "create", "--quiet", "--yes", "-p", folder, "-c", "conda-forge", *packages)


def pip(folder: Path, *arguments: str | Path) -> None:
    run(folder / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def venv(folder: Path, *packages: str) -> None:
    run(sys.executable, "-m", "venv", "--clear", folder)
    pip(folder, "install", *packages)


def snakemake(folder: Path) -> None:
    storage = "snakemake-storage-plugin-s3==0.3.6"
    # The executor imports six without declaring it.
    venv(folder, "snakemake==9.27.2", "snakemake-executor-plugin-tes==0.1.3", storage, "six")
    # Each of Snakemake's tasks installs the storage plugin again.
    pip(folder, "download", "--no-deps", "--dest", folder / "wheels", storage)
    (folder / "pip.conf").write_text(f"[install]\nno-index = yes\nno-deps = yes\nfind-links = {folder}/wheels\n")


def cwl_tes(folder: Path) -> None:
    # A dependency of cwl-tes builds only with the 2to3 of an old setuptools.
    conda(folder, "python=3.8", "pip", "setuptools<58", "wheel")
    pip(folder, "install", "--no-build-isolation", "cwl-tes==0.3.0")


INSTALLERS: dict[str, Callable[[Path], None]] = {
    "cromwell": lambda folder: conda(folder, "--no-deps", "cromwell=89"),
    "snakemake": snakemake,
    "toil": lambda folder: venv(folder, "toil[cwl]==7.0.0", "toil-batch-system-tes==2.0.0"),
    "cwl-tes": cwl_tes,
    "sprocket": lambda folder: conda(folder, "sprocket=0.17.1"),
    "py-tes-0": lambda folder: venv(folder, "py-tes==0.4.2", "six"),
    "py-tes-1": lambda folder: venv(folder, "py-tes==1.1.4"),
    "groovy": lambda folder: conda(folder, "--no-deps", "groovy=5"),
    "moto": lambda folder: venv(folder, "moto[server,s3]==5.2.7"),
}


def install(name: str, tools: Path) -> None:
    mark = tools / name / "installed"
    if not mark.exists():
        print(f"installing {name}", flush=True)
        INSTALLERS[name](tools / name)
        mark.touch()
