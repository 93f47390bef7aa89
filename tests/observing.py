"""Runs the operator's commands in this process, and sets up what their cluster tests share."""

import json
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from hostfit.commands.doctor import doctor
from hostfit.commands.explain import explain
from hostfit.commands.status import status
from hostfit.sandbox import objects

COMMANDS = {"status": status, "explain": explain, "doctor": doctor}


def run(command, *args):
    return CliRunner().invoke(COMMANDS[command], list(map(str, args)), catch_exceptions=False)


def report(command, *args):
    result = run(command, *args, "-o", "json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def tenant_secret(name, kubeconfig, certificate_days):
    """A registration as `connect` leaves it, in the namespace default."""
    ends = datetime.now(UTC) + timedelta(days=certificate_days)
    secret = objects.manifest("v1", "Secret", name, "default", stringData={"kubeconfig": kubeconfig})
    secret["metadata"]["labels"] = {"hostfit.io/tenant": name}
    secret["metadata"]["annotations"] = {"hostfit.io/certificate-expires": f"{ends:%Y-%m-%dT%H:%M:%SZ}"}
    return secret
