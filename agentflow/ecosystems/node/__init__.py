"""JavaScript and TypeScript, with Node and its package managers."""

import re
from pathlib import Path

from agentflow.ecosystems.base import Ecosystem, Syntax, Toolchain
from agentflow.ecosystems.generated import DEPENDENCIES, Trait
from agentflow.ecosystems.modules import Modules, module_or_folder
from agentflow.ecosystems.node.install import NO_RETRIES, PACKAGES
from agentflow.ecosystems.node.runners import RUNNER_SETTINGS, TESTS
from agentflow.ecosystems.user import UserEnvironment

_GRAMMARS = {
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript.language"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript.language_typescript"),
    ".tsx": "typescript.language_tsx",
}

# Only package managers read these, so they change no test.
_MANAGER_SETTINGS = {
    "npm_config_update_notifier": "false",
    "pnpm_config_update_notifier": "false",
    "pnpm_config_verify_deps_before_run": "false",  # Otherwise each script tries to install.
    "YARN_ENABLE_TELEMETRY": "0",
    "COREPACK_ENABLE_AUTO_PIN": "0",  # Otherwise Corepack edits package.json.
}


def _settings_files(user: UserEnvironment) -> list[tuple[Path, str]]:
    return [
        (Path("/etc/npmrc"), ".npmrc"),
        (user.path("NPM_CONFIG_USERCONFIG", user.home / ".npmrc"), ".npmrc"),
        *((user.home / name, name) for name in (".yarnrc", ".yarnrc.yml", ".bunfig.toml")),
    ]


def _read_imports(text: str) -> list[str]:
    names = re.findall(r"""(?:\bfrom|^import|\brequire\()\s*["']([^"'\s]+)["']""", text)
    # "@/" and "~/" are the usual aliases of the top folder. A workspace's packages have a scope.
    return [re.sub(r"^[@~]/", "", name) for name in names if name.startswith((".", "@", "~/"))]


def _find_import(modules: Modules, importer: str, name: str) -> str | None:
    if name.startswith("@"):
        return modules.find(importer, f"{name.partition('/')[2]}/src")
    has_suffix = name.endswith(tuple(_GRAMMARS))
    return modules.find(importer, module_or_folder(name, "index") if has_suffix else name)


ECOSYSTEM = Ecosystem(
    name="node",
    suffixes=list(_GRAMMARS),
    generated={
        "node_modules": DEPENDENCIES | Trait.UNTESTED,
        "bower_components": DEPENDENCIES,
        ".yarn": Trait.UNSEARCHED | Trait.INSTALLED,
        "*/.yarn/cache */.yarn/unplugged": Trait.OUTPUT,
        ".pnpm-store .pnp.cjs .pnp.loader.mjs": Trait.CACHE | Trait.INSTALLED,
        ".pnp.* .husky": Trait.INSTALLED,
        ".next": Trait.UNSEARCHED | Trait.CACHE,
        ".tap .nyc_output .eslintcache *.tsbuildinfo .nuxt .svelte-kit .turbo": Trait.CACHE,
        ".parcel-cache install-state.gz npm-debug.log* yarn-error.log": Trait.CACHE,
    },
    markers={
        "coverage-final.json": Trait.OUTPUT,
        "lcov-report": Trait.OUTPUT,
        "package.json": Trait.PACKAGE,
    },
    output_folders={
        "dist": {"package.json": ""},
        "build": {"package.json": "react-scripts", "tsconfig.json": r'"outDir"\s*:\s*"(\./)?build'},
        "out": {"tsconfig.json": r'"outDir"\s*:\s*"(\./)?out'},
        "coverage": {"package.json": r"coverage|\bc8\b|\bnyc\b"},
    },
    tests=TESTS,
    runner=RUNNER_SETTINGS,
    packages=PACKAGES,
    toolchain=Toolchain(
        passed_variables=(
            r"(?i:(P?NPM_CONFIG|BUN_CONFIG|YARN|COREPACK)_\w*(REGISTRY|REGISTRY_SERVER|CAFILE|STRICT_SSL))"
        ),
        proxy_prefix="npm_config_",
        proxy_variables=[
            *("npm_config_proxy", "npm_config_https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
            *("pnpm_config_proxy", "pnpm_config_https_proxy"),
        ],
        offline=NO_RETRIES,
        offline_error="ENOTCACHED",
        missing_program_error="could not determine executable to run",
        caches={
            "npm_config_cache": "npm",
            "pnpm_config_store_dir": "pnpm",
            "PNPM_HOME": "pnpm-home",
            "YARN_CACHE_FOLDER": "yarn",
            "YARN_GLOBAL_FOLDER": "yarn-global",
            "COREPACK_HOME": "corepack",
            "BUN_INSTALL_CACHE_DIR": "bun",
        },
        worker_variables=lambda worktree: _MANAGER_SETTINGS,
        version_managers={"NVM_DIR": ".nvm", "VOLTA_HOME": ".volta"},
        program_folders=["node_modules/.bin"],
        settings_files=_settings_files,
        merged_settings=[".npmrc"],
        secret_files=[".npmrc", "etc/npmrc"],
        package_folders=["node_modules"],
    ),
    syntax=Syntax(
        grammars=_GRAMMARS,
        unreadable_suffixes=(".min.js",),
        import_nodes=[
            *("import_statement", "export_statement"),
            *("lexical_declaration", "variable_declaration"),
        ],
        read_imports=_read_imports,
        module_name=lambda path: module_or_folder(path, "index"),
        find_import=_find_import,
        import_call=r"(const|let|var)\s[\w\s{},:]+=\s*require\([^()]*\)[\w.]*;?",
    ),
)
