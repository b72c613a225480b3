import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from portal.gateway.chat import ssl_context
from portal.gateway.replies import ModelReply
from replayproof.cli.client import client_with
from replayproof.cli.doctor_checks import check_model
from replays.engine.model_proxy.upstream import Upstream
from tests.support.provider import Answer, ScriptedProvider


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A server whose certificate nobody trusts."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=scripted"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ssl_context.cache_clear()
    with ScriptedProvider(tls=tls) as provider:
        yield provider
    ssl_context.cache_clear()


def test_an_unknown_certificate_gets_no_request(private, ask):
    failure = ask(url=private.url)
    assert (failure.code, private.requests) == ("judge_unreachable", [])
    assert "certificate is not trusted (self" in failure.message


def test_every_client_trusts_what_the_system_trusts(private, ask, tmp_path, monkeypatch):
    # In place of installing it: OpenSSL is told that the system keeps its certificates there.
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=str(tmp_path / "server.pem"))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    private.listing = Answer({"data": [{"id": "judge"}]})
    monkeypatch.setenv("REPLAYPROOF_JUDGE_BASE_URL", private.url)
    monkeypatch.setenv("REPLAYPROOF_JUDGE_MODEL", "judge")
    assert isinstance(ask(url=private.url), ModelReply)
    assert "lists judge" in check_model(ask=False).message
    for client in (client_with(None), Upstream({})._shared_client()):
        with client:
            assert client.get(f"{private.url}/models").status_code == 200
