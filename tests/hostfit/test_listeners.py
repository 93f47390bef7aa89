"""Which combinations of flags `serve` will listen with."""

import contextlib

import pytest

from hostfit.commands.serve import serve
from hostfit.errors import Problem
from hostfit.listeners import Listeners
from hostfit.options import ServeOptions
from tests.certificates import Authority, flags


def own_url(*args):
    options = ServeOptions(**serve.make_context("serve", ["--listen=127.0.0.1:0", *map(str, args)]).params)
    with contextlib.closing(Listeners(options)) as listeners:
        return listeners.own_url


def test_off_loopback_needs_tls_or_the_explicit_flag(tmp_path):
    with pytest.raises(Problem, match=r"not a loopback address.*--allow-plain-http"):
        own_url("--listen=:0")
    assert own_url("--listen=:0", "--allow-plain-http").startswith("http://")
    assert own_url("--listen=:0", *flags(Authority(tmp_path).replica())).startswith("https://")


def test_a_replica_never_advertises_the_wildcard_address(monkeypatch):
    monkeypatch.setattr("socket.gethostbyname", lambda _: "127.0.0.7")
    assert own_url("--listen=:0", "--allow-plain-http", "--tenant-secrets").startswith("http://127.0.0.7:")


def test_tls_flags_that_do_not_go_together_are_named(tmp_path):
    tls = flags(Authority(tmp_path).replica())
    with pytest.raises(Problem, match="also needs --tls-client-ca"):
        own_url(*tls[:4])
    with pytest.raises(Problem, match="must begin with https://"):
        own_url(*tls, "--advertise=http://127.0.0.1:1")
    with pytest.raises(Problem, match=r"cannot read .*missing: No such file"):
        own_url(*tls, "--tls-key", tmp_path / "missing")
