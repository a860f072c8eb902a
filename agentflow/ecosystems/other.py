"""Tools that serve many languages, and languages of which only a few file names are known."""

from agentflow.ecosystems.base import Ecosystem, Packages, RunnerSettings, Tests, Toolchain
from agentflow.ecosystems.generated import Trait

ECOSYSTEM = Ecosystem(
    name="other",
    suffixes=[".php", ".swift", ".sh", ".vue", ".svelte"],
    generated={
        ".aider* .DS_Store .idea .*.sw[m-p] *~ .#* #*#": Trait.CACHE,
        "lcov.info": Trait.LIKELY_OUTPUT,
        "_build _site site deps .cache": Trait.OUTPUT_NAME,
    },
    markers={"CACHEDIR.TAG": Trait.UNSEARCHED | Trait.OUTPUT},
    tests=Tests(totals=r".*\b\d+ passed", paths=r"_spec\.lua$", class_suffixes=[".php"]),
    runner=RunnerSettings(
        files={"phpunit.xml*": "", "justfile": "just"}, interpreters="(?:ba|z|da)?sh|perl|php"
    ),
    packages=Packages(manifests=["*.lock", "composer.json"]),
    toolchain=Toolchain(
        version_managers={
            "ASDF_DATA_DIR": ".asdf",
            "MISE_DATA_DIR": ".local/share/mise",
            "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
        },
        settings_files=lambda user: [(user.home / ".tool-versions", ".tool-versions")],
    ),
)
