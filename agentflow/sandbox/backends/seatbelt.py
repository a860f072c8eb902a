"""macOS's Seatbelt. Among a profile's rules for an operation, the last match wins."""

import json
from pathlib import Path

from agentflow.sandbox.backends.base import try_to_start
from agentflow.sandbox.policy import Policy

_BASE = """(version 1) (deny default)
(allow process-exec process-fork file-read-metadata ipc-posix*)
(allow signal (target same-sandbox))
(allow file-read* (literal "/"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow system-socket (socket-domain AF_UNIX))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
"""
# Either of these operations would give away the environment of agentflow, which holds its keys.
_PROCESSES = """(deny process-info*) (allow process-info* (target same-sandbox))
(deny process-info-pidinfo) (allow process-info-pidinfo (target same-sandbox))
(allow sysctl-read) (deny sysctl-read (sysctl-name-regex #"procargs"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
"""
# The extension marks the terminals that a command opened itself, so the user's stay closed.
_DEVICES = """(allow file-read* (regex #"^/dev/(u?random|autofs_nowait|fd)$"))
(allow file-read* file-write* file-ioctl (regex #"^/dev/(null|zero|ptmx|fd/.*|dtracehelper)$"))
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
"""
# With com.apple.bsd.dirhelper or opendirectoryd.membership, confstr(3) names the user's own
# temporary folder, and mktemp, Java and xcrun prefer that to TMPDIR. It has to stay closed: xcrun's
# cache there decides which program /usr/bin/git starts outside the sandbox.
_SERVICES = """(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"
  "com.apple.system.DirectoryService.libinfo_v1" "com.apple.system.notification_center"
  "com.apple.system.logger" "com.apple.logd" "com.apple.FSEvents" "com.apple.oahd"
  "com.apple.PowerManagement.control"))
"""
# Go, pip and Cargo have the system verify a certificate, also when they go through our proxy.
_CERTIFICATES = """(allow mach-lookup (global-name "com.apple.trustd" "com.apple.trustd.agent"))
"""
_ONLINE = """(allow system-socket) (allow network* (local ip) (remote ip))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name-prefix "com.apple.SystemConfiguration.")
  (global-name "com.apple.networkd" "com.apple.dnssd.service"))
"""
_FILES = {
    "read": "(allow file-read* file-map-executable {0}) (deny file-write* {0})",
    "write": "(allow file-read* file-map-executable file-write* network* {0})",
    "none": "(deny file-read* file-write* {0}) (allow file-read-metadata {0})",
}


class Seatbelt:
    name = "seatbelt"
    replaces_files = False
    has_own_network = False
    limits_ports = False
    is_weak = False

    def problem(self) -> str | None:
        return try_to_start(self.confine(Policy({Path("/"): "read"}), network=False))

    def refuses_unix_sockets(self) -> bool:
        return False

    def leaves_open(self, network: bool) -> list[str]:
        return [] if network else ["the machine's loopback"]

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        return ["/usr/bin/sandbox-exec", "-p", profile(policy, network=network)]


def profile(policy: Policy, *, network: bool) -> str:
    rules = [_BASE, _PROCESSES, _DEVICES, _SERVICES]
    if network or policy.has_proxy:
        rules.append(_CERTIFICATES)
    if network:
        rules.append(_ONLINE)
    for path, access in policy.outermost_first():
        quoted = json.dumps(str(path), ensure_ascii=False)
        rules.append(_FILES[access].format(f"(subpath {quoted})"))
    for port in policy.ports if policy.is_setup else ["*"]:
        rules.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    return "\n".join(rules)
