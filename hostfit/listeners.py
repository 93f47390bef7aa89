"""Opens the sockets that `serve` answers on, and decides what each may serve."""

import asyncio
import contextlib
import dataclasses
import ipaddress
import logging
import resource
import socket
from collections.abc import AsyncIterator
from typing import Any

from extender.forward import Forwarder
from extender.limits import Limits
from extender.operations import Operations
from extender.port import Port
from extender.server import Router
from extender.tls import REPLICA, Certificates, TlsError
from hostfit.errors import Problem
from hostfit.options import Address, ServeOptions
from hostfit.parts import Parts

log = logging.getLogger(__name__)

_LIMITS = Limits()
_OPS_LIMITS = dataclasses.replace(
    _LIMITS, connections_per_caller=64, connections=256, body=_LIMITS.operator_body
)
# A Service goes on sending connections to a pod for a moment after the pod is told to stop.
_LINGER_SECONDS = 3.0
_OPEN_FILES = 10240


class Listeners:
    def __init__(self, options: ServeOptions) -> None:
        self._tls = _certificates(options)
        with contextlib.ExitStack() as sockets:
            self._main = sockets.enter_context(_bind(options.listen, "--listen"))
            self._is_local = ipaddress.ip_address(self._main.getsockname()[0]).is_loopback
            if not (self._is_local or self._tls or options.allow_plain_http):
                raise Problem(
                    f"--listen {options.listen} is not a loopback address, and without TLS any caller could "
                    "act as any tenant; give --tls-cert, --tls-key and --tls-client-ca, or --allow-plain-http"
                )
            self.own_url = _own_url(options, Address(*self._main.getsockname()[:2]), bool(self._tls))
            _listen(self._main, options.listen, "--listen")
            self._ops = None
            if options.ops_listen:
                self._ops = sockets.enter_context(_bind(options.ops_listen, "--ops-listen"))
                _listen(self._ops, options.ops_listen, "--ops-listen")
            self.close = sockets.pop_all().close
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard)
            )

    @contextlib.asynccontextmanager
    async def serving(self, parts: Parts) -> AsyncIterator[None]:
        self._warn(parts)
        asyncio.get_running_loop().set_exception_handler(_report_unless_hung_up)
        tenants = parts.verbs.tenants if parts.verbs else None
        operations = Operations(parts.host, tenants, parts.started, parts.operator_routes, _LIMITS)
        forwarder = Forwarder(self._tls)
        local_operations = operations if self._is_local else None
        router = Router(parts.host, parts.advice, parts.verbs, forwarder, local_operations)
        main = Port(router, _LIMITS, self._tls, parts.roster)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(forwarder.close)
            if self._tls:
                stack.callback(parts.tasks.create_task(self._tls.follow()).cancel)
            await stack.enter_async_context(main.serving(self._main))
            if self._ops:
                ops = Port(operations, _OPS_LIMITS, None)
                await stack.enter_async_context(ops.serving(self._ops))
            yield
            operations.stopping = True
            main.announce_stop()
            if not self._is_local:
                await asyncio.sleep(_LINGER_SECONDS)

    def _warn(self, parts: Parts) -> None:
        if not (self._is_local or self._tls):
            log.warning("serving without TLS: any caller can act as any tenant")
        if not (self._is_local or self._ops):
            log.warning("serving no probes or metrics: off loopback they need --ops-listen")
        if self._tls and parts.election and (fault := self._tls.forwarding_fault()):
            need = f"the common name {REPLICA}, client use, and --tls-client-ca as its authority"
            log.warning("replicas cannot forward with this certificate", extra={"cause": fault, "need": need})


def _report_unless_hung_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop logs a traceback when TLS data is still waiting on a connection that has just been dropped.
    if "transport" not in context or "the handler is closed" not in str(context.get("exception")):
        loop.default_exception_handler(context)


def _certificates(options: ServeOptions) -> Certificates | None:
    files = {
        "--tls-cert": options.tls_cert,
        "--tls-key": options.tls_key,
        "--tls-client-ca": options.tls_client_ca,
    }
    given = [path for path in files.values() if path]
    if not given:
        return None
    if missing := [flag for flag, path in files.items() if not path]:
        raise Problem(f"mutual TLS also needs {' and '.join(missing)}")
    try:
        return Certificates(*given)
    except TlsError as error:
        raise Problem(f"cannot serve TLS: {error}") from None


def _own_url(options: ServeOptions, bound: Address, has_tls: bool) -> str:
    scheme = "https" if has_tls else "http"
    if options.advertise:
        given, _, rest = options.advertise.partition("://")
        if given.lower() != scheme:
            raise Problem(f"--advertise must begin with {scheme}://, which is what --listen serves")
        return f"{scheme}://{rest}"
    if ipaddress.ip_address(bound.host).is_unspecified and (options.tenants or options.tenant_secrets):
        # In a pod, this is the pod's address.
        try:
            bound = Address(socket.gethostbyname(socket.gethostname()), bound.port)
        except OSError:
            raise Problem("cannot tell where other replicas reach this one; give --advertise") from None
    return f"{scheme}://{bound}"


def _bind(address: Address, flag: str) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, TypeError) as error:
        bound.close()
        raise _cannot_listen(address, flag, error) from None
    return bound


def _listen(bound: socket.socket, address: Address, flag: str) -> None:
    try:
        bound.listen(1024)
    except OSError as error:
        raise _cannot_listen(address, flag, error) from None


def _cannot_listen(address: Address, flag: str, error: Exception) -> Problem:
    cause = getattr(error, "strerror", None) or error
    return Problem(f"cannot listen on {address}: {cause}; free it or choose another with {flag}")
