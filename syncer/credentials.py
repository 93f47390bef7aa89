"""Credentials for an API server, found as kubectl finds them and read again before they go stale."""

import asyncio
import contextlib
import logging
import os
import ssl
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import incluster_config, kube_config

log = logging.getLogger(__name__)

_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 1.0
# The library shares its temporary certificate files between loads.
_library_lock = threading.Lock()


class CredentialsError(Exception):
    pass


@dataclass(frozen=True)
class Access:
    """All that a request needs."""

    server: str
    authorization: str | None
    tls: ssl.SSLContext
    # What `tls` was built from. While that is unchanged the context is kept, and its connections with it.
    tls_material: tuple[object, ...]
    server_name: str | None
    proxy: str | None
    namespace: str
    # The Unix time at which to load again.
    good_until: float


class Credentials:
    def __init__(self, load: Callable[[], Access]) -> None:
        self._load = load
        self.access = load()
        self._loaded_at = time.monotonic()
        self._reload: asyncio.Task[None] | None = None

    @classmethod
    def find(cls, kubeconfig: str | None = None, context: str | None = None) -> "Credentials":
        """From the given file, else $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
        paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        if _existing(paths):
            return cls(lambda: _explained(f"kubeconfig {paths}", lambda: _from_files(paths, context)))
        if not kubeconfig and incluster_config.SERVICE_HOST_ENV_NAME in os.environ:
            return cls(lambda: _explained("the pod's service account", _from_pod))
        raise CredentialsError(f"kubeconfig {paths} does not exist; give the path of one that does")

    @classmethod
    def from_document(cls, kubeconfig: dict[str, Any]) -> "Credentials":
        """From a parsed kubeconfig. The caller vouches for it: it may name programs and files."""
        return cls(lambda: _explained("kubeconfig", lambda: _from_kubeconfig(kubeconfig, None, "")))

    async def current(self) -> Access:
        overdue = time.time() - self.access.good_until
        if overdue >= 0 and (reload := self._start_reload()) and overdue > _REREAD_SECONDS:
            await asyncio.shield(reload)
        return self.access

    async def renew(self, refused: Access) -> bool:
        """Load again after a 401. True if there is something new to try."""
        if refused is self.access and (reload := self._start_reload(at_once=True)):
            await asyncio.shield(reload)
        return (self.access.authorization, self.access.tls) != (refused.authorization, refused.tls)

    def _start_reload(self, at_once: bool = False) -> asyncio.Task[None] | None:
        if self._reload is None and (at_once or time.monotonic() - self._loaded_at >= _RETRY_SECONDS):
            self._reload = asyncio.create_task(self._load_again())
        return self._reload

    async def _load_again(self) -> None:
        try:
            fresh = await asyncio.to_thread(self._load)
            if fresh.tls_material == self.access.tls_material:
                fresh = replace(fresh, tls=self.access.tls)
            # Another context may have become the current one, but a ledger belongs to one cluster.
            if fresh.server != self.access.server:
                raise CredentialsError(f"the kubeconfig now names {fresh.server}; restart to use that")
            self.access = fresh
        except CredentialsError as error:
            log.warning("keeping the previous credentials", extra={"cause": str(error)})
            self.access = replace(self.access, good_until=time.time() + _REREAD_SECONDS / 6)
        finally:
            self._loaded_at, self._reload = time.monotonic(), None


def _explained(source: str, load: Callable[[], Access]) -> Access:
    try:
        return load()
    except Exception as error:  # The library lets any error of a malformed file through.
        # A YAML error quotes the line at fault, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        cause = f"not valid YAML at line {mark.line + 1}" if mark else " ".join(str(error).split())
        raise CredentialsError(f"cannot use {source}: {cause}; check it with `kubectl get nodes`") from None


def _existing(paths: str) -> list[str]:
    return [path for path in map(os.path.expanduser, paths.split(os.pathsep)) if os.path.exists(path)]


def _from_files(paths: str, context: str | None) -> Access:
    # The library's own merger reads in the locale's encoding and, unlike kubectl, takes the last context.
    merged: dict[str, dict[str, Any]] = {"clusters": {}, "contexts": {}, "users": {}}
    for path in _existing(paths):
        document = yaml.safe_load(Path(path).read_bytes()) or {}
        if not isinstance(document, dict):
            raise CredentialsError(f"{path} is not a kubeconfig")
        context = context or document.get("current-context")
        for kind, entries in merged.items():
            for entry in document.get(kind) or ():
                node = kube_config.ConfigNode(f"{path}/{kind}", entry, path)
                entries.setdefault(node["name"], node)
    if not context:
        raise CredentialsError("it has no current-context")
    return _from_kubeconfig({kind: list(entries.values()) for kind, entries in merged.items()}, context, None)


def _from_kubeconfig(document: Any, context: str | None, base_path: str | None) -> Access:
    # Inline keys pass through files, because `ssl` reads nothing else. They are gone when this returns.
    with tempfile.TemporaryDirectory() as scratch:
        loader = kube_config.KubeConfigLoader(
            document, active_context=context, config_base_path=base_path, temp_file_path=scratch
        )
        runs_plugin = "exec" in (loader._user or ())
        configuration = Configuration()
        with contextlib.nullcontext() if runs_plugin else _library_lock:
            loader.load_and_set(configuration)
            if runs_plugin and not (configuration.api_key or configuration.cert_file):
                raise CredentialsError("its exec plugin gave no credentials")
            lifetime = float("inf") if runs_plugin else _REREAD_SECONDS
            if expiry := getattr(loader, "expiry", None):
                lifetime = 0.8 * (expiry.timestamp() - time.time())
            namespace = loader.current_context["context"].get("namespace") or "default"
            return _access(configuration, namespace, lifetime)


def _from_pod() -> Access:
    configuration = Configuration()
    incluster_config.load_incluster_config(configuration)
    namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    return _access(configuration, namespace, _REREAD_SECONDS)


def _access(configuration: Any, namespace: str, lifetime: float) -> Access:
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Cluster authorities often lack extensions that Python 3.13 began to insist on, and kubectl does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    token = next(iter(configuration.api_key.values()), None)
    return Access(
        server=configuration.host,
        authorization=token.strip() if token else None,
        tls=tls,
        tls_material=(configuration.verify_ssl, *(hash(Path(file).read_bytes()) for file in files if file)),
        server_name=configuration.tls_server_name,
        proxy=configuration.proxy,
        namespace=namespace,
        good_until=time.time() + lifetime,
    )
