"""Seeded task tables. They are written row by row, so that this process stays small: a child's
peak memory is never reported as less than its parent's."""

import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

CPUS = [1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 24, 32]
MEMORY_GIB = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 30, 32, 36, 40, 48, 60, 64, 72, 96, 100, 128, 200]
DISK_GIB = [1, 10, 20, 50, 80, 100, 200, 500]
DEFAULT_DISK_GIB = 20


class Shape(NamedTuple):
    cpus: float
    memory_mib: int
    disk_gib: int


Row = tuple[Shape, int]


def shape(rng: random.Random, *, odd: bool, disk: bool) -> Shape:
    """Round sizes are as people request them, and odd ones as they are measured."""
    cpus, memory_mib = float(rng.choice(CPUS)), rng.choice(MEMORY_GIB) * 1024
    if odd:
        cpus = round(cpus * rng.uniform(0.5, 1.2), 2)
        memory_mib = int(cpus * 1024 * 2 ** rng.uniform(-1, 3.5))
    return Shape(cpus, memory_mib, rng.choice(DISK_GIB) if disk else DEFAULT_DISK_GIB)


def named(tasks: int, shapes: int, *, odd: bool, disk: bool) -> Iterator[Row]:
    """A row for each task, in no order."""
    rng = random.Random(1)
    distinct: set[Shape] = set()
    while len(distinct) < shapes:
        distinct.add(shape(rng, odd=odd, disk=disk))
    choices = sorted(distinct)
    return ((rng.choice(choices), 1) for _ in range(tasks))


def all_different(tasks: int) -> Iterator[Row]:
    rng = random.Random(1)
    return ((shape(rng, odd=True, disk=True), 1) for _ in range(tasks))


def counted(rows: Iterable[Row]) -> list[Row]:
    """The same tasks, with a row for each shape."""
    counts: dict[Shape, int] = {}
    for row_shape, count in rows:
        counts[row_shape] = counts.get(row_shape, 0) + count
    return list(counts.items())


def write(path: Path, rows: Iterable[Row], *, distinct: bool = False) -> Path:
    """With `distinct`, each row's memory is raised by its number in bytes, so that no two are equal."""
    with path.open("w") as file:
        file.write("name,count,cpus,memory,disk\n")
        for number, ((cpus, memory_mib, disk_gib), count) in enumerate(rows):
            memory = f"{(memory_mib << 20) + number}B" if distinct else f"{memory_mib}MiB"
            file.write(f"task_{number},{count},{cpus},{memory},{disk_gib}GiB\n")
    return path
