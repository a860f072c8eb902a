"""Finds the secrets in copied files other than environment files: keys and configuration."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from agentflow.settings.secret_values import VariableAssignment, holds_password, is_secret_name

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----([\w\s\\+/=:,-]{32,}?)-----END"
)
# In code, what follows `token =` may be an expression, so only these have fields without quotes.
_CONFIGURATION = re.compile(r"(\.(jsonc?|ya?ml|toml|ini|cfg|cnf|conf|properties|tfvars)|rc)$")
_FIELD = re.compile(
    r"""(?<![\w.-])([\w.-]+)["']?[ \t]*[:=][ \t]*"""
    r"""(?:"((?:\\.|[^"\\\n])*)"|'([^'\n]*)'|([^\s"'{\[<|>/][^\s"]{,4096}+)(?=[ \t]*(?:$|[#;])))""",
    re.MULTILINE,
)


def key_assignments(path: str, text: str) -> Iterator[VariableAssignment]:
    """Most values in such a file are harmless, so a name or a shape must mark each secret."""
    for body in _PRIVATE_KEY.findall(text):
        yield VariableAssignment(
            "PRIVATE_KEY", body.strip().removeprefix("\\n").removesuffix("\\n"), ""
        )
    file = PurePosixPath(path)
    is_configuration = _CONFIGURATION.search(file.name)
    for field in _FIELD.finditer(text):
        assert field.lastindex
        name, value = field[1], field[field.lastindex]
        prefix = text[field.start() : field.start(field.lastindex)]
        if is_configuration or prefix.endswith(("'", '"')):
            is_prose = " " in value  # As in a translation of "Enter your password".
            if holds_password(value) or (is_secret_name(name) and not is_prose):
                yield VariableAssignment(name, value, prefix)
    is_key_file = file.suffix == ".key" or is_secret_name(file.stem)
    if is_key_file and not is_configuration and len(text.split()) == 1:
        yield VariableAssignment("SECRET", text.strip(), "")
