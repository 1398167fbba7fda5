"""Stand-ins for remote devices, all on this machine: an sshd on loopback, a relay in front of it, and a phone."""

import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
SERIAL = "R5CT 1;a$(id)"  # serials come from the USB descriptor, and may hold anything


def listener():
    return socket.create_server(("127.0.0.1", 0))


def wait_for(condition, seconds=20):
    ends = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < ends, "it did not happen in time"
        time.sleep(0.02)
    return found


class Device:
    """The folders and the environment of a device. `programs` replace those of its system."""

    def __init__(self, folder, programs=None, **environment):
        self.folder, self.temporary, self.home = folder, folder / "it's temporary", folder / "home"
        for made in (self.temporary, self.home, folder / "bin"):
            made.mkdir(parents=True)
        for name, body in (programs or {}).items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / "bin" / name).chmod(0o755)
        self.environment = {"PATH": f"{folder / 'bin'}:/usr/bin:/bin", "HOME": str(self.home), **environment}

    def processes(self):
        """Those that work in its temporary folder."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += [int(entry.name)] * str((entry / "cwd").readlink()).startswith(str(self.temporary))
        return sorted(found)

    def runner(self):
        """Its workers lead process groups of their own."""
        named = [pid for pid in self.processes() if Path(f"/proc/{pid}/comm").read_text() == "runner\n"]
        return next(pid for pid in named if os.getpgid(pid) != pid)

    def is_clean(self):
        return not (self.processes() or any(self.temporary.iterdir()) or any(self.home.iterdir()))


class Sshd(Device):
    """With its own keys, configuration and known hosts. `client` is the environment that makes ssh use them."""

    def __init__(self, folder, programs=None, **environment):
        super().__init__(folder, programs, **environment)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with listener() as free:
            self.port = free.getsockname()[1]
        variables = self.environment | {"TMPDIR": self.temporary}
        server = {"ListenAddress": f"127.0.0.1:{self.port}", "HostKey": folder / "host", "PidFile": "none"}
        server |= {"AuthorizedKeysFile": folder / "user.pub", "StrictModes": "no", "PermitUserRC": "no"}
        server |= {"PasswordAuthentication": "no", "KbdInteractiveAuthentication": "no"}
        server["SetEnv"] = " ".join(f'"{name}={value}"' for name, value in variables.items())
        client = {"IdentityFile": folder / "user", "IdentitiesOnly": "yes", "IdentityAgent": "none"}
        client |= {"UserKnownHostsFile": folder / "known", "GlobalKnownHostsFile": os.devnull, "HostKeyAlias": "board"}
        for name, settings in (("sshd_config", server), ("config", client)):
            (folder / name).write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # which it insists on
        self._process = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", folder / "log"])
        wait_for(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())
        self.client = {"AUTOTUNE_SSH": shlex.join(["ssh", "-F", str(folder / "config")])}
        self.name = self.at(self.port)

    @staticmethod
    def at(port):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{port}"

    def close(self):
        self._process.terminate()
        self._process.wait()


class Relay:
    """A link in front of a port, which counts its bytes and can be cut, or fall silent."""

    def __init__(self, port):
        self._server, self._target, self._sockets = listener(), port, []
        self.port, self.bytes, self.connections, self._muted = self._server.getsockname()[1], 0, 0, set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._server.accept()[0], socket.create_connection(("127.0.0.1", self._target))]
                self._sockets += ends
                self.connections += 1
                for source, sink in (ends, ends[::-1]):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while piece := source.recv(1 << 16):
                self.bytes += len(piece)
                if source not in self._muted:
                    sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)

    def mute(self):
        self._muted.update(self._sockets)

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError), self._server:
            self._server.shutdown(socket.SHUT_RDWR)
        self.cut()


class Phone(Device):
    """Behind the stand-in for adb. `settings` are those of `remote/adb.py`."""

    def __init__(self, folder, programs=None, environment=None, **settings):
        super().__init__(folder, {"getprop": "echo 34", **(programs or {})}, **environment or {})
        settings = {"devices": {SERIAL: "device"}, "environment": self.environment, **settings}
        (folder / "tmp").symlink_to(self.temporary)
        (folder / "adb.json").write_text(json.dumps({**settings, "tmp": str(folder / "tmp")}))
        adb = [sys.executable, str(Path(__file__).parent / "remote/adb.py"), str(folder / "adb.json")]
        self.client, self.name = {"AUTOTUNE_ADB": shlex.join(adb)}, f"adb://{SERIAL}"

    def close(self):
        pass
