"""toil_packer.py TASKS CATALOG: prints the wall and cpu seconds that Toil's packer takes.

Only the packing is timed: not the start of Python, the imports, or reading the files.
"""

import csv
import sys
import time

from toil.provisioners.abstractProvisioner import Shape
from toil.provisioners.clusterScaler import BinPackedFit

HOUR = 3600
# Toil's disk is fixed for each node. This much never binds, as snugfit's does not.
NODE_DISK = 64 << 40


def rows(path: str) -> list[dict[str, str]]:
    with open(path) as file:
        return list(csv.DictReader(file))


def main(tasks: str, catalog: str) -> None:
    nodes = {
        Shape(HOUR, int(row["usable_memory_mib"]) << 20, float(row["usable_cpus"]), NODE_DISK, False)
        for row in rows(catalog)
    }
    # Tasks that outlast Toil's target time all have to run at once, as in `snugfit plan`.
    jobs = [
        Shape(
            HOUR,
            int(row["memory"].removesuffix("MiB")) << 20,
            float(row["cpus"]),
            int(row["disk"].removesuffix("GiB")) << 30,
            False,
        )
        for row in rows(tasks)
        for _ in range(int(row["count"]))
    ]
    wall, cpu = time.perf_counter(), time.process_time()
    unfit = BinPackedFit(list(nodes)).binPack(jobs)
    print(time.perf_counter() - wall, time.process_time() - cpu)
    sys.exit(f"{len(unfit)} shapes fit no node" if unfit else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
