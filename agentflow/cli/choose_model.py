"""The questions of `init`: which model or agent to use. Each answer is tried before it counts."""

import asyncio
import shutil
from dataclasses import dataclass, field, replace

import typer

from agentflow.agents.presets import PRESETS
from agentflow.agents.probe import probe_agent
from agentflow.agents.registry import find_role
from agentflow.cli.ask import ask_choice, ask_key, ask_name, ask_text, complain
from agentflow.cli.output import console, say
from agentflow.core.errors import AgentflowError
from agentflow.models.model_list import list_models
from agentflow.models.probe import ProbeResult, probe
from agentflow.models.providers import CUSTOM_KEY, PROVIDERS, Provider, find_endpoint, parse_name
from agentflow.settings.config import Config
from agentflow.settings.layers import read_layer
from agentflow.settings.variables import SETTING_VARIABLES

_SERVER = Provider("openai", "Another OpenAI-compatible server", "")
_CHOICES = {**PROVIDERS, "server": _SERVER}
_AGENT = "-agent"  # It follows a preset's name, since `gemini` and `copilot` are providers too.
_ABOUT_THE_KEY = ("key_refused", "missing_api_key", "malformed_key", "no_credit")
_ABOUT_THE_ADDRESS = ("provider_unreachable", "provider_redirects", "bad_base_url")
_ABOUT_THE_MODEL = ("unknown_model", "no_tool_calls", "model_refused", "provider_outage")


@dataclass(frozen=True)
class Choice:
    """What to change in the user's own files. None removes an entry."""

    settings: dict[str, str | None]
    variables: dict[str, str | None] = field(default_factory=dict)
    tried: dict[str, str] = field(default_factory=dict)  # The variables with which it has worked.


class _GoBack(Exception):
    """The user is to choose again from the first list."""


def choose(config: Config) -> Choice:
    """`config` has the user's own settings and variables, and none of a repository."""
    while True:
        rows = [*_agent_rows(config), *_provider_rows(config)]
        say(("What should agentflow work with?", "bold"), " Ctrl-C leaves, and stores nothing.")
        name = ask_choice("Choose", rows, _default_choice(config))
        say()
        try:
            if name in _CHOICES:
                return _ModelDialog(config, _CHOICES[name]).run()
            return _choose_agent(config, name.removesuffix(_AGENT))
        except _GoBack:
            say()


def _is_on_path(config: Config, program: str) -> bool:
    return bool(shutil.which(program, path=config.environ.get("PATH")))


def _agent_rows(config: Config) -> list[tuple[str, str, str]]:
    rows = []
    for name, preset in PRESETS.items():
        if _is_on_path(config, preset.argv[0]):
            login = preset.key_variable or "its own login"
            rows.append((name + _AGENT, preset.title, f"installed; uses {login}"))
        elif _is_on_path(config, name):
            rows.append((name + _AGENT, preset.title, f"installed; needs {preset.argv[0]} too"))
    return rows


def _provider_rows(config: Config) -> list[tuple[str, str, str]]:
    def note(provider: Provider) -> str:
        variable = provider.key_variable
        if variable and config.key(variable):
            return f"{variable} is {'set' if config.environ.get(variable) else 'stored'}"
        return ""

    return [(name, provider.title, note(provider)) for name, provider in _CHOICES.items()]


def _default_choice(config: Config) -> str:
    """The present choice, or else the first that needs nothing more."""
    settings = config.settings
    if settings.agent in PRESETS:
        return f"{settings.agent}{_AGENT}"
    if settings.model:
        name = _present_model(config)[0]
        return "server" if name == _SERVER.name and settings.base_url else name
    if settings.base_url:
        return "server"
    keyed = (name for name, _, note in _provider_rows(config) if note)
    ready = (name + _AGENT for name, it in PRESETS.items() if _is_on_path(config, it.argv[0]))
    return next(keyed, "") or next(ready, "")


def _present_model(config: Config) -> tuple[str, str]:
    """The names of the provider and the model in the settings. They are empty if there is none."""
    try:
        provider, names = parse_name(config.settings.model)
    except AgentflowError:
        return "", ""
    return (provider.name, names[0]) if config.settings.model else ("", "")


def _choose_agent(config: Config, name: str) -> Choice:
    variable = PRESETS[name].key_variable
    pasted: dict[str, str] = {}
    has_failed = False
    while True:
        if variable and not config.environ.get(variable):
            pasted |= _ask_agent_key(config, variable, again=has_failed)
            config = replace(config, stored_keys={**config.stored_keys, **pasted})
        try:
            with console().status("Sending it one small request"):
                role = find_role(config.settings, name)
                _, result = asyncio.run(probe_agent(role, config, send=True))
            if not result or _is_accepted(result):
                return Choice({"agent": name}, dict(pasted))
        except AgentflowError as error:
            complain(config.secrets.redact(str(error)))
        if not typer.confirm("Try it again?", default=True):
            raise _GoBack
        has_failed = True


def _ask_agent_key(config: Config, variable: str, *, again: bool) -> dict[str, str]:
    """No key is an answer too, since the program's own settings may have one."""
    known = config.stored_keys.get(variable)
    if known and not again:
        return {}
    enter = "keeps the same one" if known else "for none"
    if not (key := ask_key(f"Paste {variable} (it is not shown; Enter {enter})")):
        return {}
    config.secrets.add(key)
    return {variable: key}


def _is_accepted(result: ProbeResult) -> bool:
    if result.called_tool:
        say(("✓ ", "green"), str(result), "\n")
        return True
    complain(f"{result} Without tools it can change no file.")
    return typer.confirm("Use it anyway?")


class _ModelDialog:
    """Asks for a provider's address, key and model, and again for the one that was wrong."""

    def __init__(self, config: Config, provider: Provider) -> None:
        self._config, self._provider = config, provider
        self._is_server = not (provider.key_variable or provider.variables)
        self._is_present = _CHOICES.get(_default_choice(config)) is provider
        self._base_url = None if self._is_server else self._gateway()
        self._variables: dict[str, str] = {}
        self._key = ""
        self._model = _present_model(config)[1] if self._is_present else ""
        self._listed: list[str] = []
        self._has_model = False  # After a wrong key, the same model is tried again.

    def run(self) -> Choice:
        self._ask_address()
        if not self._is_server:
            self._ask_key()
        while True:
            try:
                if not self._has_model:
                    self._ask_model()
                with console().status("Sending it one small request"):
                    result = asyncio.run(probe(self._trial()))
                if _is_accepted(result):
                    return self._choice()
                self._has_model = False
            except AgentflowError as error:
                self._ask_again(error)

    def _ask_again(self, error: AgentflowError) -> None:
        """Most cures name options and variables, which the next question makes needless."""
        has_address = self._is_server or (self._provider.variables and not self._base_url)
        cause = self._config.secrets.redact(error.cause)
        self._has_model &= error.code in _ABOUT_THE_KEY
        if error.code in _ABOUT_THE_KEY and self._is_server:
            # Ollama and LM Studio have no key of their own, but a `base_url` has one.
            self._base_url = self._base_url or self._provider.url
        if error.code in _ABOUT_THE_KEY and self._key_variable:
            complain(cause)
            self._ask_key(again=True)
        elif error.code in _ABOUT_THE_ADDRESS and has_address:
            complain(cause)
            self._ask_address()
        elif error.code in _ABOUT_THE_MODEL:
            complain(cause)
            if has_address and not self._listed:  # A wrong path gives the same error.
                self._ask_address()
        else:
            complain(f"{cause} {error.cure}")
            raise _GoBack

    def _gateway(self) -> str | None:
        """The address that the user has set in the place of the provider's, if it is to stay."""
        address, title = self._config.settings.base_url, self._provider.title
        if address and self._config.sources["base_url"] == "environment":
            say(f"AGENTFLOW_BASE_URL is set, so requests go to {address}, and not to {title}.")
            return address
        question = f"Your settings send requests to {address}. Keep that for {title}?"
        is_likely = self._is_present or not self._config.settings.model
        return address if address and typer.confirm(question, default=is_likely) else None

    def _ask_address(self) -> None:
        if not self._is_server:
            for name in () if self._base_url else self._provider.variables:
                default = self._variables.get(name) or self._config.env.get(name, "")
                self._variables[name] = _required(ask_text(name, default))
            return
        earlier, present = self._base_url, self._config.settings.base_url
        default = earlier or (self._is_present and present) or self._provider.url
        question = "Its address" if default else "Its address, such as http://localhost:8000/v1"
        address = _required(ask_text(question, default))
        if "://" not in address:
            is_local = address.startswith(("localhost", "127.", "[::1]"))
            address = f"{'http' if is_local else 'https'}://{address}"
        self._base_url = None if address == self._provider.url else address
        if self._base_url != earlier:  # One server's key is not for another.
            self._key = self._known_key if self._base_url == present else ""

    @property
    def _key_variable(self) -> str | None:
        return CUSTOM_KEY if self._base_url else self._provider.key_variable

    @property
    def _known_key(self) -> str:
        variable, config = self._key_variable or "", self._config
        is_same_address = self._base_url in (None, config.settings.base_url) and all(
            config.env.get(name) == value for name, value in self._variables.items()
        )
        return (config.env if is_same_address else config.environ).get(variable, "").strip()

    def _ask_key(self, *, again: bool = False) -> None:
        if not (variable := self._key_variable):
            return
        known = "" if again and self._key else self._known_key
        is_optional = not again and bool(self._provider.sdk or self._base_url)
        if known:
            is_exported = self._config.environ.get(variable)
            enter = f"uses {variable}" if is_exported else "keeps the stored one"
        else:
            enter = "for none" if is_optional else "goes back"
            if self._provider.keys_page and not (again or self._base_url):
                say(f"Keys come from {self._provider.keys_page}")
        self._key = ask_key(f"Paste the key (it is not shown; Enter {enter})") or known
        self._config.secrets.add(self._key)
        if not is_optional:
            _required(self._key)

    def _ask_model(self) -> None:
        trial = self._trial()
        with console().status("Asking for the list of models"):
            self._listed = asyncio.run(list_models(trial, find_endpoint(trial, self._provider)))
        self._model = _required(ask_name("Model", self._listed, self._default_model()))
        self._has_model = True

    def _default_model(self) -> str:
        provider, listed = self._provider, self._listed
        preferred = [name for name in (self._model, *provider.fallbacks, provider.example) if name]
        served = [name for name in preferred if name in listed]
        # A provider leaves aliases out of its list, which is in no useful order.
        is_hosted = not (self._is_server or self._base_url)
        usual = [provider.example] if is_hosted and provider.example and listed else []
        return next(iter([*served, *usual, *listed, *preferred]), "")

    def _settings(self) -> dict[str, str | None]:
        provider, model = self._provider, self._model.removeprefix(f"{self._provider.name}:")
        # The provider's name alone stands for all its fallbacks, which outlive any one model.
        name = provider.name if (model,) == provider.fallbacks[:1] else f"{provider.name}:{model}"
        return {"model": name, "base_url": self._base_url}

    def _tried_variables(self) -> dict[str, str]:
        key = {self._key_variable: self._key} if self._key_variable else {}
        return self._variables | key

    def _trial(self) -> Config:
        config = self._config
        settings = config.settings.model_copy(update=self._settings())
        return replace(config, settings=settings, env={**config.env, **self._tried_variables()})

    def _choice(self) -> Choice:
        settings, config, tried = self._settings(), self._config, self._tried_variables()
        # An earlier key must not stay beside a new address, nor a variable override the settings.
        variables: dict[str, str | None] = dict.fromkeys([CUSTOM_KEY, *SETTING_VARIABLES])
        variables |= {name: value or None for name, value in tried.items()}
        variable = self._key_variable or ""
        if self._key and self._key == config.environ.get(variable, "").strip():
            question = f"Store {variable} too, for terminals that do not set it?"
            if not typer.confirm(question, default=True):
                variables[variable] = None
        tried |= {name: settings[setting] or "" for name, setting in SETTING_VARIABLES.items()}
        # The option `--model` has taken a preset out of `config`, but not out of the file.
        stored_agent = read_layer(config.paths.user_settings).get("agent")
        if find_role(config.settings, stored_agent or "").external:
            settings["agent"] = None
        return Choice(settings, variables, tried)


def _required(answer: str) -> str:
    if not answer:
        raise _GoBack
    return answer
