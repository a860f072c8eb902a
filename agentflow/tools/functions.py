"""Plain Python functions as tools."""

import asyncio
import contextvars
import importlib
import inspect
import re
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from agentflow.core.errors import InputError, ToolError
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool


def function_tool(
    fn: Callable[..., Any], *, name: str | None = None, read_only: bool = False
) -> Tool:
    """Parameters come from the annotations and the description from the docstring.

    The function may be sync or async. It returns text, a ToolResult, or what JSON can hold.
    """
    name = name or str(getattr(fn, "__name__", fn))
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        cure = "Give one of up to 64 letters, digits, _ and -."
        raise InputError(f"{name!r} cannot be a tool's name.", cure, code="bad_tool_name")
    try:
        model = _arguments_model(fn, name)
        schema = model.model_json_schema()
    except (PydanticUserError, NameError, TypeError) as error:
        reason = str(error).partition(". ")[0]
        cause = f"The parameters of the tool {name} cannot be given as JSON: {reason}."
        cure = "Annotate them with plain types, dataclasses or pydantic models."
        raise InputError(cause, cure, code="bad_tool_parameters") from None
    for titled in (schema, *schema["properties"].values()):
        titled.pop("title", None)

    async def run(arguments: dict[str, Any]) -> ToolResult:
        value = await _call_in_thread(partial(fn, **_validated(model, arguments)))
        if isinstance(value, ToolResult):
            return value
        text = value if isinstance(value, str | None) else to_json(value, fallback=str).decode()
        return ToolResult(text or "Done.")

    description = inspect.getdoc(fn.func if isinstance(fn, partial) else fn) or name
    return Tool(ToolSpec(name, description, schema), run, read_only)


def folder_tools(folder: Path) -> list[Tool]:
    """The public functions that the folder's public Python files define. This runs those files."""
    if not folder.is_dir():
        cause = f"The tool folder {folder} does not exist."
        raise InputError(cause, "Check `tool_folders`.", code="missing_tool_folder")
    tools: dict[str, Tool] = {}
    for path, module in _import_folder(folder).items():
        for name, function in inspect.getmembers(module, callable):
            own = inspect.isfunction(inspect.unwrap(function))
            if not own or function.__module__ != module.__name__ or name.startswith("_"):
                continue
            if name in tools:
                cause = f"{path} defines a second tool named {name}."
                raise InputError(cause, "Rename one.", code="duplicate_tool")
            tools[name] = function_tool(function, name=name)
    return list(tools.values())


def _arguments_model(fn: Callable[..., Any], name: str) -> type[BaseModel]:
    signature = inspect.signature(fn, eval_str=True)
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{parameter.name} is positional only")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        # An alias is needed, since a name such as `json` would clash with BaseModel's attributes.
        fields[f"field{index}"] = (Annotated[kind, Field(alias=parameter.name)], default)
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def _validated(model: type[BaseModel], arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        values = model.model_validate(arguments)
    except ValidationError as error:
        problems = (f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}." for e in error.errors())
        raise ToolError(" ".join(problems), code="bad_arguments") from None
    return {str(model.model_fields[f].alias): getattr(values, f) for f in values.model_fields_set}


async def _call_in_thread(function: Callable[[], Any]) -> Any:
    """Use a daemon thread: a tool that hangs must neither hold a pooled one nor block our exit."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except StopIteration:  # An asyncio future cannot hold this exception.
            outcome.set_exception(RuntimeError("StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    try:
        value = await asyncio.wrap_future(outcome)
        return await value if inspect.isawaitable(value) else value
    except SystemExit as error:
        raise ToolError(f"The tool exited: {error.code}", code="tool_crashed") from None


def _import_folder(folder: Path) -> dict[Path, ModuleType]:
    """Import the files as a new package each time, so that `from . import _shared` works."""
    package = ModuleType(f"agentflow_tools_{uuid.uuid4().hex}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    importlib.invalidate_caches()
    modules = {}
    # No __pycache__ may appear in the user's checkout.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        for path in sorted(folder.glob("[!_.]*.py")):
            modules[path] = importlib.import_module(f".{path.stem}", package.__name__)
    except (Exception, SystemExit) as error:
        cause = f"{path} cannot be loaded: {type(error).__name__}: {error}."
        cure = "Fix it, or begin its name with _ to leave it out."
        raise InputError(cause, cure, code="tool_import_failed") from None
    finally:
        sys.dont_write_bytecode = before
    return modules
