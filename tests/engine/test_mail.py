import socket
import ssl
from email import message_from_bytes

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import tomoloop
from tomoloop.events import Epoch

BRIEF = {"title": "m", "epochs": 2, "steps_per_epoch": 1, "size": 16, "email": "me@example.org"}

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server that insists on TLS and on the password `secret`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("TOMOLOOP_SMTP_PASSWORD", "secret")

    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.content))
            return "250 OK"

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    inbox = Inbox()
    controller = Controller(
        inbox,
        "127.0.0.1",
        port,
        tls_context=context,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *args: AuthResult(
            success=args[-1].password == b"secret", handled=False
        ),
    )
    controller.start()
    inbox.address = f"127.0.0.1:{port}"
    yield inbox
    controller.stop()


def test_progress_and_the_end_are_reported_and_the_password_is_not_saved(server, training_set):
    run = tomoloop.train(training_set, smtp_server=server.address, email_every=1e-9, **BRIEF)
    assert server[0]["Subject"] == "tomoloop: m is at epoch 1"
    assert server[-1]["Subject"] == "tomoloop: m has finished"
    assert "Epoch 2" in server[-1].get_payload()
    assert not any(b"secret" in file.read_bytes() for file in run.folder.iterdir())


@pytest.mark.parametrize("variable", ["TOMOLOOP_SMTP_PASSWORD", "SSL_CERT_FILE"])
def test_a_wrong_password_or_certificate_never_stops_training(
    variable, server, training_set, heard, monkeypatch
):
    monkeypatch.setenv(variable, "wrong")
    run = tomoloop.train(
        training_set, smtp_server=server.address, email_every=1e-9, on_event=heard, **BRIEF
    )
    assert run.completed
    assert len(heard.of(Epoch)) == 2
    assert not server
    assert "e-mail was not sent" in heard.text
