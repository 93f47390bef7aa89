import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from hostfit.cli import cli


def test_version_is_the_packages():
    assert CliRunner().invoke(cli, ["--version"]).output == f"hostfit {version('hostfit')}\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "8888"], "HOST:PORT"),
        (["--tenant", "a"], "NAME=KUBECONFIG"),
        (["--tenant", "a/b=file"], "not a tenant name"),
        (["--shortlist", "5"], "at least 100"),
    ],
)
def test_a_bad_flag_is_named(flags, cause):
    result = CliRunner().invoke(cli, ["serve", *flags])
    assert result.exit_code == 2
    assert flags[0] in result.output
    assert cause in result.output


def test_flags_come_from_the_environment_too(monkeypatch):
    served = []
    monkeypatch.setattr("hostfit.service.run", served.append)
    env = {"HOSTFIT_LISTEN": "[::1]:9", "HOSTFIT_TENANT": "a=one b=two", "HOSTFIT_STRATEGY": "Pack"}
    CliRunner().invoke(cli, ["serve"], env=env, catch_exceptions=False)
    (options,) = served
    assert (options.listen, options.tenants, options.strategy) == (
        ("::1", 9),
        (("a", "one"), ("b", "two")),
        "pack",
    )


def test_the_command_line_loads_no_heavy_library_until_it_is_needed():
    script = (
        "import sys, hostfit.cli; print(*{'aiohttp', 'numpy', 'kubernetes', 'rich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
