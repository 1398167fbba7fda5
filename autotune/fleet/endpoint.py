"""A scheduler's address, the certificates that go with it, and a first call that says what is wrong with them."""

import asyncio
import logging
import re
import ssl
import time
from dataclasses import dataclass
from pathlib import Path

from distributed import Security
from distributed.core import rpc

from autotune.cache.client import is_loopback
from autotune.errors import InputError

DEFAULT_PORT = 8786
WAIT_SECONDS = 15.0  # for a scheduler that is still starting
LOOPBACK = "127.0.0.1"
TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"

_ADDRESS = re.compile(r"(?:(tcp|tls)://)?(\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?/?", re.ASCII)


def silence_dask() -> None:
    """It logs a traceback for each dropped connection. Those that matter are reported in words."""
    for name in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


@dataclass(frozen=True)
class Certificates:
    ca_file: str | None = None
    cert: str | None = None
    key: str | None = None
    """None where the certificate's file holds it."""

    def security(self, role: str) -> Security | None:
        """From these files, else from Dask's own configuration. None is no TLS."""
        given = {"tls_ca_file": self.ca_file, f"tls_{role}_cert": self.cert, f"tls_{role}_key": self.key}
        for path in filter(None, given.values()):
            if not Path(path).is_file():
                raise InputError(f"there is no file {path}; check {TLS_OPTIONS}")
        security = Security(**{name: path for name, path in given.items() if path})
        files = security.get_tls_config_for_role(role)
        if not files["ca_file"] or not files["cert"]:
            if any(given.values()) or security.require_encryption:
                raise InputError(f"TLS needs an authority and a certificate; give {TLS_OPTIONS}")
            return None
        try:
            security.get_connection_args(role)
        except OSError as error:
            cause = getattr(error, "reason", None) or error.strerror
            raise InputError(
                f"the TLS files cannot be used ({cause}); give PEM files, and the cert's own key"
            ) from None
        return security


@dataclass(frozen=True)
class Endpoint:
    protocol: str
    host: str
    port: int
    role: str
    security: Security

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host}:{self.port}"

    @staticmethod
    def parse(address: str, certificates: Certificates, role: str) -> "Endpoint":
        match = _ADDRESS.fullmatch(address.strip())
        if not match or not 0 < int(match[3] or DEFAULT_PORT) < 2**16:
            raise InputError(f"malformed scheduler address {address!r}; write tcp://host:port or tls://host:port")
        security = certificates.security(role)
        protocol = match[1] or ("tls" if security else "tcp")
        if protocol == "tls" and not security:
            raise InputError(f"{address} needs certificates; give {TLS_OPTIONS}")
        if protocol == "tcp" and security and security.require_encryption:
            raise InputError(f"{address} is not encrypted, though TLS is asked for; write tls:// in place of tcp://")
        return Endpoint(protocol, match[2], int(match[3] or DEFAULT_PORT), role, security or Security())

    @property
    def caution(self) -> str:
        exposed = self.protocol == "tcp" and not is_loopback(self.host.strip("[]"))
        return f"{self} has no TLS, so whoever reaches it can run code on this machine; see {TLS_OPTIONS}" * exposed

    async def greet(self, seconds: float) -> None:
        """Returns once a scheduler answers. Only a port where nothing listens yet is worth waiting for."""
        ends = time.monotonic() + seconds
        while cause := await self._refusal(max(ends - time.monotonic(), 1)):
            if time.monotonic() > ends:
                remedy = "check the address, or start one with `autotune scheduler`"
                raise InputError(f"cannot reach a scheduler at {self} ({cause}); {remedy}")
            await asyncio.sleep(0.2)
        try:
            caller = rpc(str(self), connection_args=self.security.get_connection_args(self.role), timeout=seconds)
            async with asyncio.timeout(seconds), caller as scheduler:
                identity = await scheduler.identity()
        except Exception:  # whatever Dask makes of another server's bytes
            raise self._misunderstood() from None
        if identity.get("type") != "Scheduler":
            raise InputError(f"{self} is a part of Dask, but not a scheduler; check the port")

    def _misunderstood(self) -> InputError:
        remedy = "that it has TLS, and that its authority signed --tls-cert"
        if self.protocol == "tcp":
            remedy = f"and if it has TLS, write tls:// and give {TLS_OPTIONS}"
        return InputError(f"{self} does not answer as a Dask scheduler; check the address, {remedy}")

    async def _refusal(self, seconds: float) -> str:
        context = self.security.get_connection_args(self.role)["ssl_context"] if self.protocol == "tls" else None
        try:
            async with asyncio.timeout(seconds):
                (await asyncio.open_connection(self.host.strip("[]"), self.port, ssl=context))[1].transport.abort()
        except ssl.SSLCertVerificationError as error:
            distrust = f"the certificate of {self} is not trusted ({error.verify_message})"
            raise InputError(f"{distrust}; check --tls-ca-file") from None
        except (ssl.SSLError, ConnectionResetError):
            raise self._misunderstood() from None
        except ConnectionRefusedError:
            return "connection refused"
        except (OSError, UnicodeError) as error:
            return getattr(error, "strerror", None) or "no answer"
        return ""
