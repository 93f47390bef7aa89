"""kubectl's usual flags, for the commands that an operator runs against the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hostfit.errors import Problem

if TYPE_CHECKING:
    from syncer.credentials import Credentials


class KubectlFlags(NamedTuple):
    kubeconfig: str | None
    context: str | None
    # As given. The context's own is `credentials().access.namespace`.
    namespace: str | None

    def credentials(self) -> Credentials:
        from syncer.credentials import Credentials, CredentialsError

        try:
            return Credentials.find(self.kubeconfig, self.context)
        except CredentialsError as error:
            raise Problem(str(error)) from None


def kubectl_flags(namespace_help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds --kubeconfig, --context and -n, which the command receives as `kubectl: KubectlFlags`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--kubeconfig", metavar="PATH", help="The host's. By default found as kubectl does.")
        @click.option("--context", metavar="NAME", help="The context to use in that kubeconfig.")
        @click.option("-n", "--namespace", metavar="NAME", help=namespace_help)
        @functools.wraps(command)
        def with_flags(
            kubeconfig: str | None, context: str | None, namespace: str | None, **rest: Any
        ) -> Any:
            return command(kubectl=KubectlFlags(kubeconfig, context, namespace), **rest)

        return with_flags

    return decorate


output_flag = click.option(
    "-o", "--output", type=click.Choice(["text", "json"], case_sensitive=False), default="text"
)
