import pytest

from agentflow.core.secrets import REDACTED
from agentflow.ecosystems.user import UserEnvironment
from agentflow.sandbox.package_settings import settings_files
from tests.sandbox.user import output_of
from tests.support.repos import commit_files, write_files

CASES = {
    "npm": (
        "@a:registry=http://m/\n//m/:_password = private\n; _auth=private\n_auth=private",
        "@a:registry=http://m/\n",
    ),
    "pip": (
        "[global]\nextra-index-url =\n    http://me:pri@vate@m/a\n    http://m/b\npassword = a\n",
        "[global]\nextra-index-url =\n    http://m/a\n    http://m/b\n",
    ),
    "yarn 1": ('registry "http://m/"\n"//m/:_authToken" "private"\n', 'registry "http://m/"\n'),
    "yarn": (
        "npmScopes:\n  a:\n    npmAuthToken: >\n      private\n    npmRegistryServer: http://m/\n",
        "npmScopes:\n  a:\n    npmRegistryServer: http://m/\n",
    ),
    "cargo": (
        '[registries.keys]\ncredential-provider = [\n  "private",\n]\nindex = "http://m/"\n',
        '[registries.keys]\nindex = "http://m/"\n',
    ),
}


def copied(home, data):
    (home / ".yarnrc").write_bytes(data)
    files = settings_files(UserEnvironment({"HOME": str(home)}), [])
    return next(file.text for file in files if file.place == ".yarnrc")


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_credentials_go_and_settings_stay_however_the_file_was_saved(tmp_path, text, expected):
    assert copied(tmp_path, text.encode()) == expected
    assert copied(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig")) == expected
    assert "private" not in copied(tmp_path, text.encode("utf-16")).replace("\0", "")


async def test_a_token_in_an_indexs_address_reaches_the_installer_and_is_not_shown(user):
    in_file, in_variable, committed = (f"h3Fw8Nd1Mx6Qa0CtZ{number}" for number in range(3))
    settings = (
        f"[global]\nindex-url = http://m/{in_file}/simple\nfind-links = http://m/{committed}\n"
    )
    write_files(user.home, {".config/pip/pip.conf": settings})
    commit_files(user.root, {"uv.lock": f"http://m/{committed}"})
    user.env["UV_INDEX_URL"] = f"http://m/{in_variable}/simple"
    shell, show = user.shell("kernel"), "(cat ~/.config/pip/pip.conf; echo $UV_INDEX_URL)"
    seen = await output_of(shell, show)
    assert (seen.count(f"http://m/{REDACTED}/simple"), seen.count(committed)) == (2, 1)
    assert await output_of(shell, f"{show} | grep -c -e {in_file} -e {in_variable}") == "2"
