"""Ruby, with Bundler and Rake. Its test commands are not detected."""

import re

from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Syntax, Tests, Toolchain
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.packages import URL, Download, DownloadRequest


def _index_urls(project: ProjectFiles, setup: str) -> list[str]:
    return re.findall(rf"^\s*source\s*{URL}", project.text("Gemfile"), re.M)


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    return [Download("gem fetch rake")] if request.uses("gem|bundle", "Gemfile") else []


def _read_imports(text: str) -> list[str]:
    found = re.match(r"""require(_relative)?\(?\s*["']([^"'\s]+)["']""", text)
    return [("./" if found[1] else "") + found[2]] if found else []


ECOSYSTEM = Ecosystem(
    name="ruby",
    suffixes=[".rb"],
    tests=Tests(paths=r"_spec\.rb$", class_suffixes=[".rb"]),
    runner=RunnerSettings(files={".rspec": "", "Rakefile": "rake"}, interpreters="ruby"),
    packages=Packages(
        manifests=["Gemfile"],
        plain_install=r"bundle +install( +\S+)*",
        index_urls=_index_urls,
        sample_downloads=_sample_downloads,
    ),
    toolchain=Toolchain(
        passed_variables="RBENV_VERSION", version_managers={"RBENV_ROOT": ".rbenv"}
    ),
    syntax=Syntax(
        grammars={".rb": "ruby.language"}, import_nodes=["call"], read_imports=_read_imports
    ),
)
