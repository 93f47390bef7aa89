import pytest

from hostfit.errors import Problem
from hostfit.settings import Settings, load_settings

CLEAN = "staleAfter: 20\ntenants:\n  a:\n    hostNamespace: team-a\n    extraRequests: {cpu: 100m}\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "settings.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        f"# note\n\n---\n{CLEAN}\n---\n",
        CLEAN.encode("utf-16"),
        CLEAN.replace("20", '"20"'),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)
    assert load(saved).tenants["a"].registration().extra_requests == (("cpu", 10**8),)


def test_an_empty_file_gives_the_defaults(load):
    assert load("# nothing yet\n") == Settings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("StaleAfter: 20", "unknown field `StaleAfter`"),
        ("staleAfter: 20\nstaleAfter: 30", "line 2: the key 'staleAfter' is given twice"),
        ("tenants: {a: {hostNamespace: Team-A}}", "hostNamespace"),
        ("tenants: {a: {namespaceMappings: {'t-*': host}}}", "must end in *"),
        ("tenants: {a: {namespaceMappings: {t: '${name}-t'}}}", "namespaceMappings"),
        ("staleAfter: 0", "$.staleAfter"),
        ("lease: {duration: 5}", "duration > renewDeadline"),
        ("tenants: {a: {extraRequests: {memory: 1K}}}", "extraRequests.memory"),
        ("tenants:\n\ta: {}", "line 2"),
        ("a: 1\n---\nb: 2", "2 YAML documents"),
        (b"# caf\xe9\n", "not UTF-8"),
        ("[" * 2000, "nested too deeply"),
        ("#" * 2**21, "1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(load, content, cause):
    with pytest.raises(Problem) as error:
        load(content)
    assert cause in error.value.message
