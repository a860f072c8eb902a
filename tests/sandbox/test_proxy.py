"""What gets out of a sandbox. Every host here is a listener of the test's own."""

import asyncio
import socket
import threading
from base64 import b64encode
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.errors import InputError
from agentflow.core.network import Endpoint, HostFilter, endpoints_in
from agentflow.sandbox.dns import NameServer
from agentflow.sandbox.factory import create_sandbox
from agentflow.sandbox.upstream import UserProxy, is_public
from agentflow.settings.layers import read_layer
from tests.sandbox.hosts import PUBLIC, relay
from tests.sandbox.user import output_of
from tests.support.repos import write_files

CURL = "curl -sSf"
TUNNEL = f"{CURL} --proxytunnel"


def raw(host):
    """A request by a client that knows nothing of proxies."""
    path = host.name.replace(":", "/")
    return rf"exec 3<>/dev/tcp/{path} && printf 'GET / HTTP/1.0\r\n\r\n' >&3 && grep -o hello <&3"


async def any_public(_):
    return "public"


@pytest.mark.slow
async def test_commands_reach_what_is_allowed_and_nothing_else(user, confined, hosts):
    database, other = hosts.private("localhost"), hosts.private("localhost")
    named, stranger = hosts.private("git.corp.test"), hosts.public("stranger.test")
    shell = user.shell(confined, allow=[database.name, "*.CORP.test"])

    for network in (None, HostFilter([Endpoint.parse(database.name)])):
        assert await output_of(shell, raw(database), network=network) == "hello"
    assert await output_of(shell, f"{CURL} {named.url}; {TUNNEL} {named.url}") == "hellohello"
    for command in (raw(other), f"{CURL} {other.url}", f"{CURL} --noproxy '' {other.url}"):
        assert not (await shell.run(command, timeout=60)).ok
    for client in (CURL, TUNNEL):
        refused = await shell.run(f"{client} {stranger.url}", timeout=60)
        assert not refused.ok
        assert stranger.name in refused.output and "`sandbox.allow`" in refused.output
    assert other.requests == stranger.requests == []
    assert "stranger.test" not in hosts.lookups


@pytest.mark.slow
async def test_a_client_that_ignores_proxies_reaches_a_name_or_an_address(user, namespaced, hosts):
    named, numbered = hosts.private("db.corp.test"), hosts.private("127.0.0.3", "127.0.0.3")
    shell = user.shell(namespaced, allow=[named.name, numbered.name])

    assert await output_of(shell, f"{raw(named)}; {raw(numbered)}") == "hello\nhello"
    assert (
        "refused secret.test" in (await shell.run("getent ahosts secret.test", timeout=60)).output
    )
    argv, env = await shell.wrap(["bash", "-c", raw(named)])
    assert await output_of(user.shell("open"), argv, env=env) == "hello"


async def test_the_machines_name_resolves_and_its_domain_is_added_to_no_other(user, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "box.corp.test")
    shell = user.shell("kernel", allow=["db:5432"])

    assert "127.0.0.1" in await output_of(shell, "getent ahosts box.corp.test")
    assert "search ." in await output_of(shell, "cat /etc/resolv.conf")


@pytest.mark.slow_after_first
async def test_a_public_name_may_not_lead_to_a_private_address(user, confined, hosts):
    public, disguised, local = hosts.public("a.test"), hosts.private("b.test"), hosts.private()
    shell, network = user.shell(confined), HostFilter(others=any_public)

    assert await output_of(shell, f"{CURL} -d text {public.url}", network=network) == "hello"
    line = f"{TUNNEL} {disguised.url} || {CURL} {local.url} || {raw(local)}"
    assert not (await shell.run(line, timeout=60, network=network)).ok

    assert [request.body for request in public.requests] == [b"text"]
    assert disguised.requests == local.requests == []
    assert list(map(str, network.refused)) == [disguised.name, local.name]


@pytest.mark.slow
async def test_a_tunnel_to_one_site_cannot_ask_for_another_at_the_same_address(user, hosts):
    hosts.public("a.test")
    with socket.create_server((PUBLIC, 0)) as server:
        port, network = server.getsockname()[1], HostFilter([Endpoint("a.test")])
        loop, shell = asyncio.get_running_loop(), user.shell("kernel")
        server.setblocking(False)
        for name in ("b.test", "a.test"):
            line = f"{CURL} --connect-to ::a.test https://{name}:{port}"
            running = asyncio.create_task(shell.run(line, timeout=60, network=network))
            with (await loop.sock_accept(server))[0] as client:
                hello = await loop.sock_recv(client, 65536)
            await running
            assert b"a.test" in hello if name == "a.test" else hello == b""
    assert network.refused == [Endpoint("b.test", port)]


@pytest.mark.slow
async def test_the_users_proxy_gets_its_login_and_only_what_is_admitted(user, confined, hosts):
    proxy, near = hosts.private(), hosts.private("near.test")
    proxy.behind = hosts.private()
    url = f"http://me:pri%40vate@{proxy.name}"
    user.env.update(http_proxy=url, HTTPS_PROXY=url, no_proxy=".near.test")
    shell, network = user.shell(confined), HostFilter([Endpoint("far.test"), Endpoint("near.test")])
    # A second request on an admitted connection must not slip through to the user's proxy.
    both = f"{CURL} -i http://far.test/a http://stranger.test/b"

    assert "private" not in (await output_of(shell, "env", network=network)).replace("%40", "")
    printed = (await shell.run(both, timeout=60, network=network)).output
    assert "Connection: close" in printed and "hello" in printed and "403" in printed
    line = f"{TUNNEL} http://far.test:8443; {CURL} {near.url}"
    assert await output_of(shell, line, network=network) == "hellohello"

    login = f"Basic {b64encode(b'me:pri@vate').decode()}"
    asked = [(one.path, one.headers["proxy-authorization"]) for one in proxy.requests]
    assert asked == [("http://far.test/a", login), ("far.test:8443", login)]


async def test_a_proxy_that_sandbox_env_takes_from_the_env_file_is_the_users_own(user, hosts):
    proxy, config = hosts.private(), user.config(env=["http_proxy"], allow=["far.test"])
    config = replace(config, env={**config.env, "http_proxy": proxy.url})
    user.shells.append(shell := create_sandbox(config).shell(user.worktree))

    assert await output_of(shell, f"{CURL} http://far.test") == "hello"


@pytest.mark.slow
async def test_a_set_up_can_call_its_own_server_past_the_filter(user, confined):
    serve = "python -m http.server --bind 127.0.0.1 $PORT &>/dev/null &"
    call = f"no_proxy=localhost {CURL} --retry 60 --retry-delay 1 --retry-connrefused"
    await output_of(user.shell(confined), f"{serve} {call} localhost:$PORT", network=HostFilter())


async def test_a_socks_proxy_in_npms_settings_serves_a_client_that_ignores_it(user, hosts):
    behind, heard = hosts.private(), []

    def serve():
        with server.accept()[0] as client:
            for answer in (b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)):
                heard.append(client.recv(512))
                client.sendall(answer)
            relay(client, behind)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        port = server.getsockname()[1]
        write_files(user.home, {".npmrc": f"proxy=socks5://me:word@127.0.0.1:{port}\n"})
        line = f"{CURL} --noproxy '*' http://far.test"
        network = HostFilter(others=any_public)
        assert await output_of(user.shell("kernel"), line, network=network) == "hello"
    assert heard[1:] == [b"\1\2me\4word", b"\5\1\0\3\x08far.test\0\x50"]


async def test_on_a_shared_loopback_the_proxy_serves_only_its_sandbox(user, hosts):
    named = hosts.private("a.test")
    url = urlsplit(await output_of(user.shell("landlock", allow=["a.test"]), "echo $http_proxy"))
    line = f"{CURL} --noproxy '' --proxy 127.0.0.1:{url.port} {named.url}"
    assert "407" in (await user.shell("open").run(line, timeout=60)).output
    assert named.requests == []


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "100.64.0.1", "169.254.1.1", "224.0.0.1"),
        *("::1", "::", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)
    assert is_public("1.2.3.4") and is_public("64:ff9b::102:304")


@pytest.mark.parametrize(
    ("exceptions", "direct"),
    [
        ("a.test, 10.0.0.0/8", "a.test b.a.test 10.1.1.1"),
        ("a.test:80", ""),
        ("*.a.test:443", "a.test b.a.test"),
    ],
)
def test_exceptions_to_the_users_proxy(exceptions, direct):
    settings = {"all": "proxy.test:3128", "no": exceptions}
    names = ["a.test", "b.a.test", "ba.test", "10.1.1.1"]
    found = [name for name in names if not UserProxy.choose(settings, "https", Endpoint(name, 443))]
    assert found == direct.split()


def test_a_proxy_or_a_comment_in_package_settings_is_no_index():
    text = (
        "registry=http://me:word@a.test:81/x\r\n# http://b.test\r\nhttps-proxy = http://c.test\r\n"
        'httpProxy: "http://d.test"\nGOPROXY=https://e.test,direct\n    https://proxy.test/simple\n'
    )
    assert list(map(str, endpoints_in(text))) == ["a.test:81", "e.test:443", "proxy.test:443"]


@pytest.mark.parametrize("entry", ["https://a.test", "a.test/x", "a.test:0", "*", "", "localhost"])
def test_an_entry_that_is_no_host_is_refused_with_its_line(tmp_path, entry):
    good = "[' A.test. ', '[::1]:1', bücher.test:80]"
    write_files(tmp_path, {"agentflow.yaml": f"sandbox:\n  allow: {good}"})
    assert len(read_layer(tmp_path)["sandbox"]["allow"]) == 3
    write_files(tmp_path, {"agentflow.yaml": f"sandbox:\n  allow: ['{entry}']"})
    with pytest.raises(InputError, match=r"2.*sandbox\.allow.*localhost:5432"):
        read_layer(tmp_path)


@given(st.binary(max_size=40))
def test_the_name_server_gives_no_address_for_any_query_that_is_not_admitted(query):
    class Transport:
        def sendto(self, answer, _):
            assert answer[2:8] == b"\x81\x83\0\1\0\0"

    server = NameServer(HostFilter())
    server.connection_made(Transport())
    for data in (query, bytes(12) + b"\1a" + query):
        server.datagram_received(data, None)


@pytest.mark.slow_after_first
async def test_many_connections_to_one_host_cost_one_lookup(user, confined, hosts):
    index = hosts.private("index.test")
    shell = user.shell(confined, allow=[index.name])

    line = f"for n in 1 2 3 4 5; do {TUNNEL} {index.url} & done; wait"
    assert await output_of(shell, line) == "hello" * 5
    assert hosts.lookups.count("index.test") == 1
