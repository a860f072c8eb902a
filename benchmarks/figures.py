"""What a benchmark reports."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    detail: str = ""


def middle(results, read):
    return median(map(read, results))


def seconds(results):
    return middle(results, lambda process: process.seconds)
