"""Checks that a case fails if nothing is done, and passes on its reference. No model is asked."""

from dataclasses import dataclass

from agentflow.core.threads import in_thread
from agentflow.evals import grading
from agentflow.evals.case_repo import case_repo, commit_files
from agentflow.evals.schema import Case
from agentflow.evals.suite import Suite
from agentflow.settings.config import Config


@dataclass(frozen=True)
class Verification:
    case: str
    untouched: str  # "fails", if the case is sound.
    reference: str  # "passes", if the case is sound.
    details: str = ""

    @property
    def sound(self) -> bool:
        return (self.untouched, self.reference) == ("fails", "passes")


async def verify(suite: Suite, case: Case, config: Config) -> Verification:
    async with case_repo(suite, case, config) as copy:
        before = await copy.run_hidden_check(copy.base)
        # With no check, the case must reject a run that changes nothing and repeats the task.
        fails = (
            not before.passed
            if before
            else any(grading.of_result(case.expect, [], case.task, None))
        )
        untouched = "fails" if fails else "passes"
        if not case.reference:
            return Verification(case.name, untouched, "is missing")
        solved = await in_thread(commit_files, copy.repo, copy.base, case.reference.files)
        changed = await in_thread(copy.repo.changed_files, copy.base, solved)
        after = await copy.run_hidden_check(solved)
    missed = list(grading.of_result(case.expect, changed, case.reference.answer or "Done.", after))
    details = [*missed, after.output] if after and not after.passed else missed
    return Verification(case.name, untouched, "fails" if missed else "passes", "\n".join(details))
