"""Which text counts as a secret, and which does not."""

import json
import time

import pytest
from dummy_secrets import ALPHANUMERIC, Generator, generate_samples
from missionlog.events.masking import Masker
from missionlog.events.secret_detection import (
    find_secrets,
    is_secret_field,
    is_secret_variable,
    is_weak_value,
    may_contain_secret,
)

GENERATOR = Generator(0)
KEY = GENERATOR.generate_text(ALPHANUMERIC, 32)
SAMPLES = generate_samples(0, held_out=False, samples_per_context=4)


def list_secrets(text):
    data = text.encode()
    return [data[start:end].decode() for start, end, _ in find_secrets(data)]


def test_development_samples_are_masked_in_text_and_in_json():
    for sample in SAMPLES:
        masked = Masker(b"key").mask_text(sample.text)
        assert sample.secret not in masked
        assert not find_secrets(masked.encode()), masked
        encoded = json.dumps({"text": f"é\n{sample.text}"}).encode()
        assert may_contain_secret(encoded), sample
        assert sample.secret not in json.loads(Masker(b"key").mask_json(encoded))["text"]


@pytest.mark.parametrize(
    ("context", "secret"),
    [
        ("A=1\nPASSWORD=<>\nB=2", "sunshine"),
        ("db:\n  password: <>\n", "sunshine"),
        ("{'password': '<>'}", "hunter2"),
        ('api_key = "<>"', KEY),
        ('"db_password": "<>"', "correct horse battery staple"),
        ('password = "<>"', 'a\\"b;c d1'),
        ("curl -H 'X-Api-Key: <>' url", KEY),
        ("Your API key: <>.", KEY),
        ("host=db password=<> dbname=shop", "sunshine"),
        ("Uid=sa;Pwd=<>;Encrypt=yes", "Tr0ub4dor&3"),
        ("Uid=sa;Pwd={<>};Encrypt=yes", "a;b9=c"),
        ("postgres://app:<>@db/shop", "p(a@ss9"),
        ("smtp://kim@example.com:<>@mail.example.com", "hunter2"),
        ("/v1?key=<>&page=2", KEY),
        ("user=kim&password=<>&next=1", "hunter2"),
        ("Cookie: <>\r\nHost: a", f"theme=dark; sid={KEY}"),
        ("Authorization: Basic <>", "a2ltOmh1bnRlcjI="),
        ('name="password"\r\n\r\n<>\r\n--', "two words1"),
        ("mysql -u root -p<> shop", "hunter2"),
        ('{"password": "<>"}', "open sesame"),
        ('{"token": "<>"}', "correct-horse-battery"),
        ('os.environ.get("PASSWORD") or "<>"', "hunter2"),
        ('if (password !== "<>") {', "hunter2"),
        ("define( 'DB_PASSWORD' , '<>' );", "hunter2"),
        ("Connect-Server -Password '<>'", "hunter2"),
        ("TOKEN=<>\n", KEY * 40),
        ("<>\n[cut]", f"-----BEGIN PRIVATE KEY-----\n{KEY}\n{KEY}"),
    ],
)
def test_exactly_the_secret_is_found(context, secret):
    assert list_secrets(context.replace("<>", secret)) == [secret]


@pytest.mark.parametrize(
    "text",
    [
        'headers = {"Authorization": "Bearer " + token}',
        'f"https://host/login?user={user}&password={pw}"',
        '"postgres://%s:%s@%s/db" % (user, password, host)',
        '"https://host/login?password=" + quote(password) + "&next=1"',
        '{"password": "Password"}',
        '{"password": "Enter your password", "api_key": "YOUR_API_KEY"}',
        '{"cookie": "chocolate chip", "note": "We sold 40 chocolate chip bars"}',
        '{"password": "must be at least 8 characters", "secret": "Not available"}',
        '{"authorization": "APPROVED"}',
        "connect(password=password, api_key=self.api_key, secret=load_secret())",
        "password = base64.b64decode(text)\ntoken = response.json()['access_token']",
        "def log_in(password: str, private_key: ec.EllipticCurvePrivateKey) -> None:",
        'API_KEY = os.environ["OPENAI_API_KEY"]\nSECRET_KEY = settings.SECRET_KEY',
        "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=<your key>\nSECRET=\nPWD=/home/kim",
        "password: ${{ secrets.DB_PASSWORD }}\nsecret: true",
        'headers["Authorization"] = f"Bearer {Context.token}"',
        "private_key: Ed25519PrivateKey\nRSAPrivateKey = rfc3447.RSAPrivateKey",
        'fields = ["password", "email_address"]',
        "password: The password of the user.",
        "mkdir -p build2 && ssh -p 2222 host && login --password $PASSWORD",
        "http://localhost:8080?email=kim@example.com",
        f'{{"next_page_token": "{KEY}", "idempotency_key": "{KEY}", "key": "{KEY}"}}',
        'if line == "-----BEGIN PRIVATE KEY-----": return',
        "password=[secret:0123456789abcdef] and [secret-0123456789abcdef]",
    ],
)
def test_code_placeholders_and_ordinary_words_are_not_secrets(text):
    assert list_secrets(text) == []
    if text.startswith("{"):
        fields = json.loads(text).items()
        assert not any(is_secret_field(name, value.encode()) for name, value in fields)


def test_known_formats_are_told_from_values_found_by_name():
    formats = GENERATOR.generate_jwt(), GENERATOR.generate_pem(), f"sk_live_{KEY}"
    text = f"password={KEY} api_key=sk-svcacct-{KEY} {' '.join(formats)}"
    flags = [span.is_known_format for span in find_secrets(text.encode())]
    assert flags == [False, True, True, True, True]


def test_a_weak_value_is_masked_only_where_it_is_named():
    value = {"password": "chocolate chip dough"}
    value["note"] = f"We sold {value['password']}"
    masked = json.loads(Masker(b"key").mask_json(json.dumps(value).encode()))
    assert masked["note"] == value["note"] and masked["password"].startswith("[secret:")
    assert all(map(is_weak_value, [b"postgres", b"APPROVED", b"hunter2"]))
    assert not any(map(is_weak_value, [KEY.encode(), b"Winter2027!"]))


def test_variable_names():
    secret = "PGPASSWORD DB_PASS STRIPE_KEY OPENAI_KEY MYSQL_PWD GITHUB_TOKEN APIKEY TOKEN"
    assert [name for name in secret.split() if not is_secret_variable(name)] == []
    public = "PWD OLDPWD PATH SSH_AUTH_SOCK MAX_TOKENS PUBLIC_KEY SORT_KEY PASSWORD_FILE BYPASS"
    assert [name for name in public.split() if is_secret_variable(name)] == []


@pytest.mark.fuzz
@pytest.mark.parametrize(
    "unit",
    [
        *("password=", "password=$a", 'password="', 'password=\\"', "password ", "token:", "a_key"),
        *("://a:", "://a:b@", "://a:@", "eyJ", "eyJaaaaaaaaaaaa-", "-----BEGIN PRIVATE KEY-----"),
        *("curl -u ", "Cookie: a=", "Bearer ", "Bearer {", "\\", " ", "secret: [", "--password "),
    ],
)
def test_time_is_linear(unit):
    def measure_seconds(size):
        data = b"password" + unit.encode() * (size // len(unit)) + b" password=a@"
        started = time.process_time()
        find_secrets(data)
        return time.process_time() - started

    measure_seconds(1_000)
    assert measure_seconds(48_000) < 20 * measure_seconds(6_000) + 0.02
