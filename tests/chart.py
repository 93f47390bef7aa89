"""Installs the chart with the real Helm, and starts its container's command as a kubelet would."""

import base64
import subprocess
import tempfile
from pathlib import Path

import urllib3
import yaml

from hostfit.sandbox import Process, free_port, tools
from hostfit.sandbox.client import Unreachable
from hostfit.sandbox.runner import COMMAND

ROOT = Path(__file__).parents[1]
CHART = ROOT / "manifests" / "chart"


class HelmError(Exception):
    pass


def helm(*args, values=None):
    command = [tools.program("kubernetes-helm", "helm"), *args, "--values", "-"]
    result = subprocess.run(command, input=yaml.safe_dump(values or {}), capture_output=True, text=True)
    if result.returncode:
        raise HelmError(result.stderr + result.stdout)
    return result.stdout


def render(values=None, release="hostfit", namespace="hostfit"):
    text = helm("template", release, CHART, "--namespace", namespace, values=values)
    return [each for each in yaml.safe_load_all(text) if each]


def install(host, values=None, namespace="hostfit"):
    """Or upgrade."""
    flags = [
        "--namespace",
        namespace,
        "--create-namespace",
        "--reset-values",
        "--kubeconfig",
        host.kubeconfig,
    ]
    return helm("upgrade", "--install", "hostfit", CHART, *flags, values=values)


def secret_files(cluster, name, namespace):
    return {
        key: base64.b64decode(data) for key, data in cluster.get("secrets", name, namespace)["data"].items()
    }


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (directory / name).write_bytes(data)


class Replica(Process):
    """The Deployment's own arguments, volumes and ServiceAccount, with addresses and paths made local."""

    def __init__(self, host, namespace="hostfit"):
        spec = host.list("deployments", namespace)[0]["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        root = Path(tempfile.mkdtemp(dir=host.directory))
        token = host.service_account_token(spec["serviceAccountName"], namespace)
        write_files(root / "account", {"token": token.encode(), "ca.crt": host.ca_file.read_bytes()})
        ports = {each["name"]: free_port() for each in container["ports"]}
        local = {
            "0.0.0.0": "127.0.0.1",
            "$(POD_IP)": "127.0.0.1",
            "/etc/": f"{root}/etc/",
            "/var/run/secrets/kubernetes.io/serviceaccount": f"{root}/account",
            f"https://{host.get('services', 'kubernetes', 'default')['spec']['clusterIP']}:443": host.url,
            **{f"1:{each['containerPort']}": f"1:{ports[each['name']]}" for each in container["ports"]},
        }

        def localize(text):
            for there, here in local.items():
                text = text.replace(there, here)
            return text

        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            volume, files = volumes[mount["name"]], {}
            if "secret" in volume:
                files = secret_files(host, volume["secret"]["secretName"], namespace)
            elif "configMap" in volume:
                data = host.get("configmaps", volume["configMap"]["name"], namespace)["data"]
                files = {name: localize(text).encode() for name, text in data.items()}
            write_files(root / mount["mountPath"].lstrip("/"), files)

        self.url = f"https://127.0.0.1:{ports['https']}"
        self.ops_url = f"http://127.0.0.1:{ports['ops']}"
        self._probes = {
            kind: f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
            for kind, probe in container.items()
            if kind.endswith("Probe")
        }
        env = {"KUBECONFIG": str(host.write_kubeconfig({"token": token})), "TMPDIR": str(root / "tmp")}
        super().__init__([*COMMAND, *map(localize, container["args"])], root / "replica.log", env)

    def get(self, path):
        return urllib3.request("GET", self.ops_url + path, timeout=30).data.decode()

    def passes_probes(self):
        try:
            replies = [urllib3.request("GET", url, retries=False, timeout=5) for url in self._probes.values()]
        except Unreachable:
            return False
        return all(reply.status == 200 for reply in replies)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.logs())  # pytest shows this only for a test that failed

    def wait_ready(self):
        self.wait_for(self.passes_probes, "the replica passes its probes")

    def refusals(self):
        """The lines of its log that tell of a missing right."""
        return [line for line in self.logs().splitlines() if "is forbidden" in line]
