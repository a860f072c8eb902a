# The functions of a Python project's setup. Its command reads this file with `.`.

export PIP_DISABLE_PIP_VERSION_CHECK=1 PDM_CHECK_UPDATE=false PDM_IGNORE_SAVED_PYTHON=1
export PYTHON_KEYRING_BACKEND=keyring.backends.null.Keyring POETRY_NO_INTERACTION=1
export POETRY_VIRTUALENVS_IN_PROJECT=true PIPENV_VENV_IN_PROJECT=1 PIPENV_NOSPIN=1
export UV_PROJECT_ENVIRONMENT=.venv

works() { "$@" >/dev/null 2>&1; }

pip_setting() {
    cat /etc/xdg/pip/pip.conf /etc/pip.conf ~/.pip/pip.conf ~/.config/pip/pip.conf 2>/dev/null |
        sed -n "s/^$1 *[=:] *\([^[:space:]]*\).*/\1/p" | sed -n '$p'
}

# The other tools do not read pip's settings, and a user who lacks a tool has none for it.
pip_index=${PIP_INDEX_URL:-$(pip_setting 'index[-_]url')}
pip_cert=${PIP_CERT:-$(pip_setting cert)}
if [ -n "$pip_cert" ]; then
    export SSL_CERT_FILE="${SSL_CERT_FILE:-$pip_cert}"
    export REQUESTS_CA_BUNDLE="${REQUESTS_CA_BUNDLE:-$pip_cert}"
fi

uv_has_index() {
    [ -n "${UV_DEFAULT_INDEX-}${UV_INDEX_URL-}${UV_INDEX-}${UV_EXTRA_INDEX_URL-}" ] ||
        grep -Eqs '^(\[\[(tool\.uv\.)?index|(extra-)?index(-url)? *=)' \
            pyproject.toml uv.toml ~/.config/uv/uv.toml /etc/uv/uv.toml
}

uv_with_pip_index() {
    if [ -z "$pip_index" ] || uv_has_index; then uv "$@"; else UV_INDEX_URL=$pip_index uv "$@"; fi
}

# pyenv's shims reach only the selected version, and fail if that one is not installed.
all_pythons() (
    IFS=:
    for folder in $PATH "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin; do
        for python in "$folder"/python3 "$folder"/python3.? "$folder"/python3.??; do
            case $python in
                "$PWD"/.venv/* | */shims/python3.*) ;;
                *) [ -x "$python" ] && echo "$python" ;;
            esac
        done
    done
)

# find_python [LOWEST HIGHEST] prints the first Python whose version is in that range, as 3.9 3.12.
find_python() {
    all_pythons | while read -r python; do
        "$python" -Ic 'import sys
low, high = (tuple(map(int, one.split("."))) for one in sys.argv[1:])
assert low <= sys.version_info[:2] <= high
print(sys.executable)' "${1:-3.0}" "${2:-3.99}" 2>/dev/null && break
    done | grep .
}

# make_venv FOLDER PYTHON. The environment has pip, unless uv is there to fill it.
make_venv() {
    if works uv --version; then
        uv venv -q --no-project --python "$2" "$1"
    elif works "$2" -m venv "$1"; then
        # An older pip cannot make an editable install from pyproject.toml.
        if ls "$1"/lib/*/site-packages | grep -Eq '^pip-(1?[0-9]|2[01])\.'; then
            "$1/bin/python" -m pip install -q 'pip~=21.3'
        fi
    else
        # Debian's Python has no ensurepip, but an environment can run the machine's pip.
        "$2" -m venv --clear --without-pip "$1" || return
        for python in "$2" python3 $(all_pythons); do
            pip=$("$python" -c 'import pip; print(pip.__path__[0])' 2>/dev/null) || continue
            "$1/bin/python" "$pip" install -q --ignore-installed pip
            return
        done
        echo "This machine has no pip, ensurepip or uv. Install python3-venv or uv." >&2
        return 1
    fi
}

# new_venv [LOWEST HIGHEST [PINNED]] makes .venv anew, so that a dependency which was dropped is gone.
new_venv() {
    rm -rf .venv
    if ! chosen=$({ [ $# = 3 ] && find_python "$3" "$3"; } || find_python "${1-}" "${2-}"); then
        # uv can download a Python. Any other installer will say which one the project needs.
        chosen=$(works uv --version && echo "${3:->=${1:-3},<=${2:-3.99}.99}" || find_python)
    fi
    make_venv .venv "${chosen:-python3}" || return
    echo '*' >.venv/.gitignore
    export VIRTUAL_ENV="$PWD/.venv"
    # Like startup/python, this keeps sitecustomize.py for a script that sets PYTHONPATH.
    for packages in .venv/lib/*/site-packages; do
        echo 'import os, sys; sys.path[:0] = filter(None, [os.getenv("AGENTFLOW_STARTUP")])' \
            >"$packages/agentflow.pth"
    done
}

# Tests may count on what `python -m venv` and tox put in an environment, and uv does not.
add_pip() {
    [ -e .venv/bin/pip ] ||
        works uv_with_pip_index pip install --python .venv pip 'setuptools<81; python_version<"3.12"' ||
        true
}

pip_install() {
    if works uv --version; then
        uv_with_pip_index pip install --python .venv "$@" && return
        # pip accepts old packages that uv rejects, but must not ask another index for them.
        [ -e .venv/bin/pip ] && ! uv_has_index || return
    fi
    .venv/bin/python -m pip install "$@"
}

# An old setup.py may import the project's dependencies, or what setuptools has since dropped.
pip_install_old() {
    pip_install "$@" ||
        { pip_install 'setuptools<81' wheel && pip_install --no-build-isolation "$@"; }
}

# need_tool NAME [REQUIREMENT PATTERN] fetches a tool, unless its --version matches the pattern.
need_tool() {
    "$1" --version 2>/dev/null | grep -Eq "${3:-.}" && return
    tool=$AGENTFLOW_TOOLS/$1
    rm -rf "$tool"
    chosen=$(find_python 3.10 3.13 || find_python)
    (
        cd / && make_venv "$tool" "$chosen" || exit # The project's settings are not for the tool.
        if [ -e "$tool/bin/pip" ]; then
            "$tool/bin/python" -m pip install -q --no-compile "${2:-$1}"
        else
            uv_with_pip_index pip install -q --python "$tool" "${2:-$1}"
        fi
    ) || return
    mkdir -p "$AGENTFLOW_TOOLS/bin" && ln -sf "$tool/bin/$1" "$AGENTFLOW_TOOLS/bin/" && hash -r
}

use_pip_index() {
    [ -n "$pip_index" ] || return 0
    export PIPENV_PYPI_MIRROR="${PIPENV_PYPI_MIRROR:-$pip_index}"
    grep -qs '^url' pdm.toml ~/.config/pdm/config.toml ~/Library/*/pdm/config.toml ||
        export PDM_PYPI_URL="${PDM_PYPI_URL:-$pip_index}"
}

# When the setup ends, this lock file is as it was before, or absent if it was absent.
keep_lock() {
    lock=$1 saved=$AGENTFLOW_TOOLS/saved.lock
    if [ -e "$lock" ]; then
        mkdir -p "$AGENTFLOW_TOOLS" && cp -p "$lock" "$saved" || return
        trap 'cmp -s "$saved" "$lock" || cp -p "$saved" "$lock"' EXIT
    else
        trap 'rm -f "$lock"' EXIT
    fi
    trap 'exit 143' INT TERM HUP
}

say_tools_failed() {
    echo "The development tools failed to install, as shown above. The tests have all they need."
}
