"""The settings for TLS and SASL, without a broker."""

import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from hypothesis import given
from hypothesis import strategies as st

from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.security import MAX_PASSWORD_BYTES, SETTINGS, Login, Security, variable
from slicewise.errors import BadInput
from tests.broker.secured import write_identity

AUTHORITY = trustme.CA()


def security(**settings):
    return Security.from_environment({variable(name): str(value) for name, value in settings.items()})


def test_nothing_or_empty_variables_mean_plain_text():
    assert security() == security(**dict.fromkeys(SETTINGS, "")) == security(tls="off") == Security()


def test_tls_always_checks_the_chain_and_the_name():
    assert (security(tls="True").tls.verify_mode, security(tls="1").tls.check_hostname) == (
        ssl.CERT_REQUIRED,
        True,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, ending):
    (tmp_path / "password").write_bytes(f" pä ss{ending}".encode(encoding))
    pem = "# Autorité\n" + AUTHORITY.cert_pem.bytes().decode().strip()
    (tmp_path / "ca").write_bytes((pem.replace("\n", ending or "\n") + ending).encode(encoding))
    found = security(username="ada", password_file=tmp_path / "password", ca_file=tmp_path / "ca")
    assert found.login == Login("SCRAM-SHA-512", "ada", " pä ss")
    assert len(found.tls.get_ca_certs()) == 1


def test_a_password_is_never_guessed_from_another_encoding(tmp_path):
    (tmp_path / "password").write_text("hüsh", encoding="latin-1")
    with pytest.raises(BadInput, match=variable("password_file")):
        security(username="ada", password_file=tmp_path / "password")


def test_a_renewed_file_is_noticed(tmp_path):
    path = write_identity(AUTHORITY, tmp_path / "own.pem", "ada")
    before = security(cert_file=path)
    assert security(cert_file=path) == before
    assert security(cert_file=write_identity(AUTHORITY, path, "ada")) != before


def test_the_file_of_settings_is_read(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text('[kafka]\nusername = "ada"\npassword = "hush"\ntls = true\n')
    monkeypatch.setenv("SLICEWISE_CONFIG", str(tmp_path / "s.toml"))
    found = Security.from_environment()
    assert found.client_settings()["security_protocol"] == "SASL_SSL" and "hush" not in repr(found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tls": "hush"}, "TLS must be true or false"),
        ({"tls": "false", "ca_file": "empty"}, "CA_FILE is set, but .*TLS is false"),
        ({"ca_file": "hush"}, "cannot read the file that .*CA_FILE names"),
        ({"ca_file": "empty"}, "CA_FILE holds no certificate"),
        ({"cert_file": "lines"}, "must be a certificate and its own private key"),
        ({"cert_file": "own", "key_file": "other"}, "must be a certificate and its own private key"),
        ({"cert_file": "own", "key_file": "locked"}, "has a passphrase"),
        ({"key_file": "own"}, "KEY_FILE is set, but .*CERT_FILE is not"),
        ({"password": "hush"}, "PASSWORD is set, but .*USERNAME is not"),
        ({"username": "ada"}, "needs a password"),
        ({"username": "ada", "password": "hush", "password_file": "lines"}, "not both"),
        ({"username": "ada", "password_file": "hush"}, "cannot read the file that .*PASSWORD_FILE names"),
        ({"username": "ada", "password_file": "empty"}, "one line"),
        ({"username": "ada", "password_file": "lines"}, "one line"),
        ({"username": "ada", "password_file": "long"}, "is over 4,096 bytes"),
        ({"username": "ada", "password": "a", "mechanism": "hush"}, "must be one of SCRAM-SHA-512"),
        ({"username": "ada", "password": "hush", "mechanism": "plain"}, "PLAIN sends the password as it is"),
    ],
)
def test_a_wrong_setting_is_named_but_not_repeated(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    for name, text in {"empty": "", "lines": "hush\nhush\n", "long": "x" * (MAX_PASSWORD_BYTES + 1)}.items():
        (tmp_path / name).write_text(text)
    write_identity(AUTHORITY, tmp_path / "other", "bob")
    key = serialization.load_pem_private_key(
        write_identity(AUTHORITY, tmp_path / "own", "ada").read_bytes(), None
    )
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "locked").write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"x")))
    with pytest.raises(BadInput, match=message) as caught:
        security(**settings)
    assert "hush" not in str(caught.value)


@given(st.dictionaries(st.sampled_from(["tls", "mechanism", "username", "password"]), st.text(max_size=8)))
def test_any_settings_give_a_protocol_or_an_error_that_names_one(settings):
    try:
        assert security(**settings).client_settings()["security_protocol"].endswith(("PLAINTEXT", "SSL"))
    except BadInput as error:
        assert "SLICEWISE_KAFKA_" in str(error)


@pytest.mark.parametrize("address", ["kafka://ada:hush@h:1", "kafka://h:1?prefix=a.&password=hush"])
def test_an_address_takes_no_login(address):
    with pytest.raises(BadInput, match="SLICEWISE_KAFKA_USERNAME") as caught:
        KafkaAddress.parse(address)
    assert "hush" not in str(caught.value)
