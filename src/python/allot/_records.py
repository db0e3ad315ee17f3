"""The plain values of a scan."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Part:
    """An immutable piece of a table: a run of marks, such as granules or row groups.

    `checksum` tells it from another with the same name. `ranges` has the marks that pass the
    query's filter, in ascending order, or None for all. Announce a part also if none pass, since it
    may stand in for another replica's parts. An empty part has 0 marks and 0 bytes.
    """

    name: str
    marks: int
    bytes: int
    checksum: str = ""
    ranges: Sequence[range] | None = None


@dataclass(frozen=True)
class TaskRange:
    """A task's marks, and the token that it was granted under."""

    part: str
    marks: range
    token: int


@dataclass(frozen=True)
class Commit:
    """The one result that counts for some tasks, which today are one.

    It is `inherited` if it was made in an earlier scan, which this one resumes.
    """

    replica: str
    tasks: Sequence[TaskRange]
    output: bytes
    inherited: bool
