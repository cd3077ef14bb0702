"""Certificates, made by openssl for one test."""

import ipaddress
import subprocess
from pathlib import Path
from typing import NamedTuple


class Pair(NamedTuple):
    certificate: Path
    key: Path

    def as_settings(self):
        return f'tls.certificate = "{self.certificate}"\ntls.key = "{self.key}"\n'


def make_pair(directory, name, *options):
    pair = Pair(directory / f"{name}.pem", directory / f"{name}.key")
    command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-noenc"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-out", pair.certificate, "-keyout", pair.key, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return pair


class Authority:
    def __init__(self, directory, name="ca"):
        self.directory = directory
        usage = "keyUsage=critical,keyCertSign"
        self.certificate, self.key = make_pair(directory, name, "-addext", usage)

    def server(self, name, address):
        return self.issue(name, f"IP:{ipaddress.ip_address(address)}", "serverAuth")

    def client(self, name, uri):
        return self.issue(name, f"URI:{uri}", "clientAuth")

    def issue(self, name, alternative_name, usage):
        options = ["-CA", self.certificate, "-CAkey", self.key]
        options += ["-addext", "basicConstraints=critical,CA:FALSE"]
        options += ["-addext", f"subjectAltName={alternative_name}"]
        options += ["-addext", f"extendedKeyUsage={usage}"]
        return make_pair(self.directory, name, *options)
