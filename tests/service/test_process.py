import itertools
import random
import shutil
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from served import ARM, BEARER, decisions, http_client, in_process, upload_of

from autotune.cache import Store

ENTRIES = 10
KERNEL = """
import autotune

@autotune.operator("twice", "(n)->(n)")
def reference(x):
    return 2 * x

@autotune.implementation("twice", tunables={"factor": [0.5, 0.25]})
def scaled(x, factor):
    return 2 * factor * x / factor
"""


@pytest.mark.slow
def test_a_kill_during_uploads_loses_none_that_was_acknowledged(cache):
    template, numbers = upload_of(decisions(ARM, {"relu 1x1x64": 1.0})), itertools.count(2)
    acknowledged, generator = [], random.Random(0)

    def upload(url, progress):
        with http_client(url) as client, suppress(httpx.TransportError):
            for number in numbers:
                records = [template["records"][0] | {"problem": f"relu {number}x{i + 1}x64"} for i in range(ENTRIES)]
                client.post("/v1/results", json=template | {"records": records}, headers=BEARER).raise_for_status()
                acknowledged.append(number)
                progress.release()

    for _ in range(3):
        with ThreadPoolExecutor(4) as pool, in_process(cache) as server:
            progress = threading.Semaphore(0)
            uploaders = [pool.submit(upload, server.url, progress) for _ in range(4)]
            assert all(progress.acquire(timeout=60) for _ in range(10))
            time.sleep(0.05 * generator.random())
            server.kill()
            for uploader in uploaders:
                uploader.result()
    held = [int(key.problem.split()[1].split("x")[0]) for key in Store(cache).read_whole().records]
    assert set(acknowledged) <= set(held)
    assert {held.count(number) for number in held} == {ENTRIES}  # and none is there in part


def test_https_a_kernel_of_ones_own_and_ctrl_c(call, served_cache, cache, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on the PATH")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (kernel := tmp_path / "twice.py").write_text(KERNEL)
    with in_process(served_cache, "--tls-cert", certificate, "--tls-key", key, "--kernel", kernel) as server:
        assert server.url.startswith("https://127.0.0.1:")
        assert "certificate" in call("cache", "pull", server.url, "--cache", cache, status=2)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert call("cache", "pull", server.url, "--cache", cache, "--json")["changed"]
        with httpx.Client(verify=ssl.create_default_context(), trust_env=False, timeout=60) as client:
            choice = client.post(f"{server.url}/v1/choose", json={"op": "twice", "shape": [8]}).json()
        assert (choice["family"], choice["config"]) == ("twice.scaled", {"factor": 0.5})
        server.send_signal(signal.SIGINT)
        assert (server.wait(60), "Traceback" in server.stderr.read()) == (0, False)
