"""The results, summed up for each configuration, as JSON and as JUnit."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from math import sqrt
from statistics import NormalDist, fmean, median
from typing import Any
from xml.etree import ElementTree

from agentflow.evals.pace import Pace
from agentflow.evals.trial import TrialResult

REPLAYED = (
    "The replies were replayed from a recording. "
    "This tests the engine and the cases, and says nothing about a model's quality."
)
_FIGURES = (
    "pass_rate",
    "interval",
    "median_seconds",
    "median_paced_seconds",
    "mean_tokens",
    "mean_cost",
    "mean_score",
)
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def wilson(passed: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a pass rate."""
    z = NormalDist().inv_cdf(0.975)
    centre = (passed + z * z / 2) / (total + z * z)
    reach = z * sqrt(passed * (total - passed) / total + z * z / 4) / (total + z * z)
    return max(round(centre - reach, 4), 0), min(round(centre + reach, 4), 1)


def summarise(
    results: Sequence[TrialResult], notes: Sequence[str], pace: Pace, *, replayed: bool
) -> dict[str, Any]:
    names = dict.fromkeys(result.configuration for result in results)
    return {
        "replayed": replayed,
        "pace": asdict(pace),
        "notes": [*[REPLAYED] * replayed, *notes],
        "configurations": [
            _summary(name, [one for one in results if one.configuration == name], replayed)
            for name in names
        ],
        "trials": [
            vars(one)
            | {"outcome": one.outcome, "usage": asdict(one.usage)}
            | {"score": one.score and one.score.model_dump()}
            for one in results
        ],
    }


def _summary(name: str, results: list[TrialResult], replayed: bool) -> dict[str, Any]:
    counts = Counter(result.outcome for result in results)
    summary = {
        "name": name,
        "models": sorted({result.model for result in results if result.model}),
        **{"passed": counts["passed"], "failed": counts["failed"], "errors": counts["error"]},
    }
    graded = [result for result in results if not result.error]
    if replayed or not graded:
        return summary | dict.fromkeys(_FIGURES)
    costs = [one.usage.cost for one in graded if one.usage.cost is not None]
    scores = [one.score.score for one in graded if one.score]
    figures = (
        counts["passed"] / len(graded),
        wilson(counts["passed"], len(graded)),
        median(one.seconds for one in graded),
        median(one.paced_seconds or 0 for one in graded),
        round(fmean(one.usage.tokens for one in graded)),
        fmean(costs) if costs else None,
        fmean(scores) if scores else None,
    )
    return summary | dict(zip(_FIGURES, figures, strict=True))


def junit(report: dict[str, Any]) -> str:
    """A test suite for each configuration, and a test case for each trial."""
    add, root = ElementTree.SubElement, ElementTree.Element("testsuites")
    for summary in report["configurations"]:
        name = summary["name"] + " (replayed)" * report["replayed"]
        trials = [trial for trial in report["trials"] if trial["configuration"] == summary["name"]]
        counts = {"tests": len(trials), "failures": summary["failed"], "errors": summary["errors"]}
        suite = add(root, "testsuite", {"name": name} | {k: str(n) for k, n in counts.items()})
        properties = add(suite, "properties")
        facts = [(key, summary[key]) for key in _FIGURES if summary[key] is not None]
        for key, value in [*(("note", note) for note in report["notes"]), *facts]:
            add(properties, "property", name=key, value=str(value))
        for trial in trials:
            title = f"{trial['case']} #{trial['repeat']}"
            case = add(suite, "testcase", classname=name, name=title, time=str(trial["seconds"]))
            if message := trial["error"] or " ".join(trial["failures"]):
                kind = "error" if trial["error"] else "failure"
                add(case, kind, message=message).text = trial["check_output"]
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")) + "\n"
