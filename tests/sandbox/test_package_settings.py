import pytest

from agentflow.ecosystems.user import UserEnvironment
from agentflow.sandbox.package_settings import settings_files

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
