"""The one schema of `agentflow.yaml`, flow files and command-line options."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, WrapValidator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from agentflow.core.network import Endpoint

# Each is a field of `Role`, and has its agent in `agents/registry.py`.
ROLE_KINDS = ("command", "preset", "acp", "agentork", "loop", "handoff", "group")
EXTERNAL_KINDS = ("preset", "acp")  # Another coding agent, which has the user's login.
PRIVILEGED_KINDS = (*EXTERNAL_KINDS, "agentork")  # These need trust, and a remote worker's consent.
BUILTIN = "builtin"  # The name of the built-in worker, where a role's is wanted.


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


Effort = Literal["low", "medium", "high"]
HEADER_VARIABLE = re.compile(r"\$\{(\w+)\}")
# With these, a request could escape the budget, or be another conversation than the stored one.
_OWN_BODY_KEYS = {
    *("model", "messages", "input", "system", "tools", "stream", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
}
_OWN_HEADERS = ("host", "content-length", "transfer-encoding")


def _checked_body(body: dict[str, Any]) -> dict[str, Any]:
    if own := sorted(body.keys() & _OWN_BODY_KEYS):
        instead = ". Use `max_output`" if own[0].startswith("max_") else ""
        raise PydanticCustomError("body", f"cannot set `{own[0]}`, which agentflow sets{instead}")
    return body


def _checked_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or name.lower() in _OWN_HEADERS:
            raise PydanticCustomError("header", f"cannot have a header named {name!r}")
        if not (value.isascii() and value.isprintable()):
            raise PydanticCustomError("header", f"should give {name} one line of ASCII text")
    return headers


class ModelSettings(Section):
    """What is known of one model where its provider does not say, and how to ask it."""

    context_window: int | None = Field(default=None, ge=1000)
    max_output: int | None = Field(default=None, ge=1)
    vision: bool | None = None
    input_price: float | None = Field(default=None, ge=0)
    """US dollars for a million input tokens."""
    output_price: float | None = Field(default=None, ge=0)
    """US dollars for a million output tokens."""
    api: Literal["chat", "responses", "messages"] | None = None
    """Chat completions, OpenAI's Responses or Anthropic's Messages. By default it is chosen."""
    effort: Effort | None = None
    """Reasoning effort."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    extra_body: Annotated[dict[str, Any], AfterValidator(_checked_body)] = {}
    """More fields for each request."""
    headers: Annotated[dict[str, str], AfterValidator(_checked_headers)] = {}
    """More headers for each request. ${NAME} is filled from the environment."""

    @property
    def header_variables(self) -> list[str]:
        return HEADER_VARIABLE.findall(" ".join(self.headers.values()))


def _checked_endpoint(text: str) -> str:
    try:
        endpoint = Endpoint.parse(text.strip())
    except ValueError:
        wanted = "should be HOST or HOST:PORT, such as git.example.com or localhost:5432"
        raise PydanticCustomError("endpoint", wanted) from None
    if endpoint.is_loopback and not endpoint.port:
        raise PydanticCustomError("endpoint", "should name a port, as in localhost:5432")
    return text.strip()


def _checked_attempts(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        wanted = "should be a number from 1 up, or a list of two or more roles"
        raise PydanticCustomError("attempts", wanted) from None


Host = Annotated[str, AfterValidator(_checked_endpoint)]
Attempts = Annotated[
    Annotated[int, Field(ge=1)] | Annotated[list[str], Field(min_length=2)],
    WrapValidator(_checked_attempts),
]


class SandboxSettings(Section):
    enabled: bool = True
    backend: Literal["auto", "bubblewrap", "kernel", "landlock"] = "auto"
    network: bool = False
    allow: list[Host] = []
    """Hosts that commands and the setup may reach, as HOST, HOST:PORT or *.DOMAIN."""
    env: list[str] = []
    """Names of variables to pass in."""
    read: list[str] = []
    """More paths that commands may read."""
    write: list[str] = []
    """More paths that commands may write."""

    @property
    def endpoints(self) -> list[Endpoint]:
        return [Endpoint.parse(text) for text in self.allow]


class Access(Section):
    """What an external agent's program gets, and the commands of its model do not."""

    allow: list[Host] = []
    """Its provider's hosts, as HOST, HOST:PORT or *.DOMAIN."""
    env: list[str] = []
    """Names of variables to pass in, in which * matches any text."""
    read: list[str] = []
    """Its settings, as absolute paths or with ~/."""
    write: list[str] = []
    """Its login, which it may renew."""

    def __add__(self, other: "Access") -> "Access":
        return Access(**{name: [*values, *getattr(other, name)] for name, values in self})


class McpSettings(Section):
    preload: list[str] = []
    """Servers, or single tools as SERVER__TOOL, that are callable without `find_tools`."""
    allow: list[str] = []
    """Tools that are hidden by default, as SERVER__TOOL."""
    servers: dict[str, dict[str, Any]] = {}
    """Entries as in `agents_mcp_config.json`, laid over that file's."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for one call."""
    browser: str | None = None
    """The program of Chromium or Chrome. By default it is found on PATH."""


class Guardrail(Section):
    excuse: str
    rebuttal: str


class LoopRoles(Section):
    generate: str
    """The role that does the work."""
    verify: str
    """The role that passes it, or sends it back with feedback."""


class Role(Section):
    description: str = ""
    """What the supervisor reads when it assigns tasks."""
    prompt: str = ""
    """Text, or the path of a Markdown file."""
    model: str | None = None
    tools: list[str] | None = None
    """The tools that it may call. By default, all."""
    preload: list[str] = []
    """MCP servers or tools that are callable without `find_tools`."""
    skills: list[str] | None = None
    """The skills that it is offered. By default, all."""
    iterations: int | None = Field(default=None, ge=1)
    max_rounds: int | None = Field(default=None, ge=1)
    approval: bool = False
    """Ask the user before each of its tasks starts."""

    command: list[str] | None = None
    """An argv to run as the agent. {prompt}, {prompt_file} and {input_file} are filled in."""
    preset: str | None = None
    """An external coding agent, such as codex."""
    acp: list[str] | None = None
    """The argv of a program that speaks the Agent Client Protocol."""
    access: Access = Field(default_factory=Access)
    agentork: SkipJsonSchema[dict[str, Any] | None] = None  # Opaque here. `compat` reads it.
    env: dict[str, str] = {}
    sandbox: bool = True
    """Whether its program runs in a sandbox."""
    timeout: float | None = Field(default=1800, gt=0)
    """Seconds for one run of the command, or one turn of the external agent."""
    retries: int = Field(default=0, ge=0)

    loop: LoopRoles | None = None
    handoff: list[str] | None = None
    """Roles that pass the task among themselves, starting with the first."""
    group: list[str] | None = None
    """Roles that take turns until one says that the task is done."""
    max_turns: int = Field(default=8, ge=1)

    @property
    def members(self) -> list[str]:
        """The roles that this one is made of."""
        if self.loop:
            return [self.loop.generate, self.loop.verify]
        return self.handoff or self.group or []

    @property
    def kind(self) -> str:
        """The one of ROLE_KINDS that it sets, or else `builtin`."""
        return next((kind for kind in ROLE_KINDS if getattr(self, kind)), "builtin")

    @property
    def external(self) -> bool:
        return self.kind in EXTERNAL_KINDS

    @property
    def privileged(self) -> bool:
        """Whether its program gets more than the task's sandbox gives."""
        return not self.sandbox or self.kind in PRIVILEGED_KINDS


class SupervisorSettings(Section):
    model: str | None = None
    agent: str | None = None
    """An external agent that plans, in the place of a model."""
    prompt: str = ""
    """Text, or the path of a Markdown file."""


class ToolSettings(Section):
    approval: bool = False
    """Ask the user before each call."""


class Settings(Section):
    name: str = ""
    description: str = ""
    examples: list[str] = []
    """Tasks that the dashboard offers as a start."""

    model: str | None = None
    """[PROVIDER:]NAME. By default, NVIDIA's fallback list."""
    base_url: str | None = None
    """Another endpoint for the provider's client."""
    summary_model: str | None = None
    """The model that shortens long conversations."""
    context_window: int | None = Field(default=None, ge=1000)
    effort: Effort | None = None
    """Reasoning effort, for models that have it."""
    models: dict[str, ModelSettings] = {}
    request_timeout: float = Field(default=300, gt=0)
    """Seconds that a provider may be silent before the request is sent again."""
    outage_timeout: float = Field(default=300, ge=0)
    """Seconds that a provider may keep failing before the run is interrupted."""

    count: int = Field(default=4, ge=1)
    """Workers at once."""
    timeout: float | None = Field(default=None, ge=0)
    """Minutes for the whole run; 0 is no limit. By default, ten without progress."""
    iterations: int = Field(default=5, ge=1)
    """Model calls in a round."""
    max_rounds: int = Field(default=20, ge=1)
    max_repairs: int = Field(default=3, ge=0)
    """How often a task may be sent back."""
    max_tasks: int = Field(default=50, ge=1)
    max_tokens: int | None = Field(default=None, ge=1)
    max_cost: float | None = Field(default=None, gt=0)
    attempts: Attempts = 1
    """How many ways each task is done, or the role for each way."""
    fail_fast: bool = False
    """Cancel the other tasks when one fails."""

    check: str | Literal[False] | None = None
    """The project's test command, or false for none. By default it is detected."""
    check_timeout: float = Field(default=600, gt=0)
    """Seconds for one run of a check or of the setup."""
    junit: str | None = None
    """A glob of the JUnit files that the check writes."""
    setup: str | Literal[False] | None = None
    """Installs a worktree's dependencies, or false for nothing. By default it is detected."""
    protect: list[str] = []
    """Globs of paths that no task may change."""
    include_uncommitted: bool = False
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)

    agent: str | None = None
    """The role or external agent of tasks that name none."""
    agents: dict[str, Role] = {}
    supervisor: SupervisorSettings = Field(default_factory=SupervisorSettings)
    guardrails: list[Guardrail] = []
    review: str | None = None
    """The role that approves each change before it merges."""
    review_plan: bool = False
    ask: bool | None = None
    """Whether an agent's question waits for the user. By default, if somebody watches the run."""
    approval_timeout: float = Field(default=300, gt=0)
    """Seconds that a plan, an approval or a question waits for the user."""

    tools: dict[str, ToolSettings] = {}
    tool_folders: list[str] = []
    """Folders of Python files whose functions become tools."""
    mcp: McpSettings = Field(default_factory=McpSettings)
    memory: Literal["off", "local", "hosted"] | None = None
    """By default, hosted if MEM0_API_KEY is set, else off."""

    temporal: str | None = None
    """The address of a Temporal server whose workers run the tasks."""
    remote: str | None = None
    """The git remote through which commits reach those workers."""

    @property
    def tools_to_approve(self) -> list[str]:
        return [name for name, tool in self.tools.items() if tool.approval]
