"""The one Ray server of the default tier. A test must leave no approval pending on it."""

import ssl

import pytest
import trustme
import yaml
from background import run_in_background
from project import Project
from scripted import scripted
from thinkers import SAMPLES, SHOP
from upstream import upstream


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    project, authority = Project(tmp_path_factory.mktemp("한글 folder")), trustme.CA()
    authority.cert_pem.write_to_path(project.folder / "company.pem")
    project.environment["SSL_CERT_FILE"] = str(project.folder / "company.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with (
        run_in_background(scripted()) as project.model,
        run_in_background(upstream()) as project.plain,
        run_in_background(upstream(tls)) as project.secure,
    ):
        settings_path = project.folder / "missionlog.yaml"
        settings = yaml.safe_load(settings_path.read_text())
        settings["models"] = {"default": project.model.settings()}
        settings["tools"] = {"shop": SHOP, "samples": SAMPLES}
        settings_path.write_text(yaml.safe_dump(settings))
        with project.up():
            yield project
    assert project.server.returncode == 0
    assert project.processes() == []


@pytest.fixture
def live(shared_server):
    return shared_server


@pytest.fixture
def model(shared_server):
    shared_server.model.requests.clear()
    return shared_server.model
