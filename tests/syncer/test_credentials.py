import os
import subprocess
import sys

import pytest

from syncer.credentials import Credentials, CredentialsError

KUBECONFIG = """# Zürich
current-context: {0}
contexts: [{{name: {0}, context: {{cluster: {0}, user: shared}}}}]
clusters: [{{name: {0}, cluster: {{server: "http://{0}.invalid"}}}}]
users: [{{name: shared, user: {{tokenFile: token}}}}]
"""


def saved(directory, name, encoding="utf-8"):
    (directory / name).mkdir()
    (directory / name / "token").write_text(name)
    path = directory / name / "config"
    path.write_text(KUBECONFIG.format(name), encoding)
    return str(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_kubeconfig_is_read_whatever_the_locale(tmp_path, encoding):
    script = "from syncer.credentials import Credentials; print(Credentials.find().access.server)"
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "KUBECONFIG": saved(tmp_path, "one", encoding)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert done.stdout == "http://one.invalid\n", done.stderr


def test_of_several_files_the_first_wins_as_in_kubectl(tmp_path):
    (tmp_path / "empty").touch()
    files = [str(tmp_path / "missing"), saved(tmp_path, "one"), saved(tmp_path, "two")]
    access = Credentials.find(os.pathsep.join(files)).access
    assert (access.server, access.authorization) == ("http://one.invalid", "Bearer one")
    access = Credentials.find(os.pathsep.join([str(tmp_path / "empty"), *files]), "two").access
    assert (access.server, access.authorization) == ("http://two.invalid", "Bearer one")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no current-context"),
        ("a-token", "not a kubeconfig"),
        ("users: [{}]", "Expected key name"),
        ("current-context: gone", "name gone"),
    ],
)
def test_a_file_that_is_no_kubeconfig_gets_a_message_that_names_the_cause(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(CredentialsError, match=cause):
        Credentials.find(str(tmp_path / "config"))
