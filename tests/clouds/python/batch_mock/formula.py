"""The one shape of autoscale formula that the mock can evaluate."""

import re
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from mockcloud import Violation

_SHAPE = re.compile(
    r"\$NodeDeallocationOption = taskcompletion;\s*"
    r'away = time\(\) - time\("(?P<given>[^"]+ GMT)"\);\s*'
    r"running = max\(\$RunningTasks\.GetSample\(TimeInterval_Second \* (?P<window>\d+)\)\);\s*"
    r"\$Target(?P<market>Dedicated|LowPriority)Nodes = "
    r"away > TimeInterval_Second \* (?P<timeout>\d+) \? \(running == 0 \? 0 : (?P<size>\d+)\) : (?P=size);"
)


@dataclass(frozen=True)
class Formula:
    is_spot: bool
    size: int
    kept_until: float
    window: int

    @staticmethod
    def read(text: str) -> "Formula":
        found = _SHAPE.fullmatch(text)
        if not found:
            raise Violation(f"the mock cannot evaluate {text}")
        kept_until = parsedate_to_datetime(found["given"]).timestamp() + int(found["timeout"])
        return Formula(found["market"] == "LowPriority", int(found["size"]), kept_until, int(found["window"]))

    def target(self, now: float, busy_at: float) -> int:
        return 0 if now > self.kept_until and now - busy_at > self.window else self.size
