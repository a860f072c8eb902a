"""The failures that agentflow expects. Any other exception is a bug."""

from typing import Literal

Limit = Literal["budget", "time"]

# A run that ends with one of these can be retried as it is, with another --setup or --check.
NO_TESTS_RAN = ("setup_failed", "no_test_passed")


class AgentflowError(Exception):
    """`cause` and `cure` are for people. `code` is for programs, and is in `docs/errors.md`."""

    code = "failed"

    def __init__(self, cause: str, cure: str = "", *, code: str | None = None) -> None:
        super().__init__(f"{cause} {cure}".strip())
        self.cause = cause
        self.cure = cure
        self.code = code or self.code


class InputError(AgentflowError):
    """Bad input or setup, found before anything was started."""

    code = "bad_input"


class PlanError(InputError):
    """A set of tasks that cannot be run. `task` is the id at fault."""

    code = "bad_plan"

    def __init__(
        self, cause: str, cure: str = "", *, task: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(cause, cure, code=code)
        self.task = task


class RunHalted(AgentflowError):
    """No task can go on for now (an outage, a wrong key, a spent budget). The run can resume."""

    code = "halted"


class LimitReached(RunHalted):
    """The run has come to a limit that its own settings set."""

    def __init__(self, limit: Limit, cause: str, cure: str = "") -> None:
        super().__init__(cause, cure, code=f"{limit}_limit")
        self.limit = limit


class TaskFailed(AgentflowError):
    """One task cannot be finished. The others go on, and may use what `output` it has."""

    code = "task_failed"

    def __init__(
        self, cause: str, cure: str = "", *, output: object = None, code: str | None = None
    ) -> None:
        super().__init__(cause, cure, code=code)
        self.output = output


class ModelRefused(TaskFailed):
    """The provider will not answer this conversation, however often it is asked."""

    code = "model_refused"


class ContextOverflow(ModelRefused):
    """The conversation is longer than the model's window, which is given if the provider said."""

    code = "context_overflow"

    def __init__(self, cause: str, window: int | None = None) -> None:
        super().__init__(cause)
        self.window = window


class ToolError(AgentflowError):
    """A tool call that went wrong. The model gets the message as the call's result."""

    code = "tool_error"
