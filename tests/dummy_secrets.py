"""Generates dummy secrets in realistic contexts from a seed. The samples are model-labelled.

Every third context of a category is for development. The others are held out: do not tune on them.
"""

import base64
import json
import random
import string
import uuid
from typing import NamedTuple
from urllib.parse import quote

ALPHANUMERIC = string.ascii_letters + string.digits
URL_SAFE, BASE64, HEX = ALPHANUMERIC + "-_", ALPHANUMERIC + "+/", "0123456789abcdef"
BASE32 = string.ascii_uppercase + "234567"
WORDS = "amber tiger Winter maple Falcon river cobalt Seoul pepper orbit Lantern walrus".split()  # noqa: SIM905

# A vendor's token is a sequence of literal parts and (alphabet, length) pairs.
VENDOR_TOKENS = [
    ("AKIA", (BASE32, 16)),
    ("ASIA", (BASE32, 16)),
    ("sk_live_", (ALPHANUMERIC, 24)),
    ("rk_live_", (ALPHANUMERIC, 99)),
    ("whsec_", (ALPHANUMERIC, 32)),
    ("sk-svcacct-", (URL_SAFE, 156)),
    ("sk-proj-", (URL_SAFE, 124)),
    ("sk-ant-api03-", (URL_SAFE, 93), "AA"),
    ("ghp_", (ALPHANUMERIC, 36)),
    ("github_pat_", (ALPHANUMERIC, 22), "_", (ALPHANUMERIC, 59)),
    ("glpat-", (URL_SAFE, 20)),
    ("xoxb-", (string.digits, 12), "-", (string.digits, 13), "-", (ALPHANUMERIC, 24)),
    ("AIza", (URL_SAFE, 35)),
    ("GOCSPX-", (URL_SAFE, 28)),
    ("ya29.", (URL_SAFE, 140)),
    ("SG.", (URL_SAFE, 22), ".", (URL_SAFE, 43)),
    ("npm_", (ALPHANUMERIC, 36)),
    ("hf_", (string.ascii_letters, 34)),
    ("dop_v1_", (HEX, 64)),
    ("shpat_", (HEX, 32)),
    ("dapi", (HEX, 32)),
    ("hvs.", (URL_SAFE, 95)),
    ("lin_api_", (ALPHANUMERIC, 40)),
    ("xai-", (ALPHANUMERIC, 80)),
    ("r8_", (ALPHANUMERIC, 37)),
    ("dckr_pat_", (URL_SAFE, 27)),
    ((string.digits, 10), ":AA", (URL_SAFE, 33)),
]
PASSWORD_NAMES = [
    *("password", "db_password", "db_pass", "smtp_password", "admin_passwd", "redis_pwd"),
    *("mysql_root_password", "keystore_passphrase", "ldap_bind_password", "mail_pass"),
]
KEY_NAMES = [
    *("api_key", "stripe_key", "openai_key", "client_secret", "secret_key", "auth_token", "token"),
    *("jwt_secret", "webhook_secret", "github_token", "encryption_key", "secret_key_base"),
    *("datadog_app_key", "access_token", "signing_key", "service_credential"),
]

# <NAME>, <name>, <camelName> and <kebab-name> are one name, and <value> is a value that fits it.
# <password>, <key> and <token> (a vendor's) are values of one kind. <encoded> is percent-encoded.
CONTEXTS = {
    "env": [
        "DEBUG=false\n<NAME>=<value>\nPORT=8080\n",
        '# production\nHOST=0.0.0.0\n<NAME>="<value>"\n',
        "APP_ENV=prod\r\n<NAME>=<value>\r\nWORKERS=4\r\n",
        "<NAME>='<value>' # rotated in March\n",
        "services:\n  api:\n    environment:\n      - <NAME>=<value>\n      - TZ=UTC\n",
        "PATH=/usr/bin\nPGPASSWORD=<password>\nLANG=C",
        "FROM debian\nENV <NAME>=<value>\nRUN make\n",
    ],
    "INI": [
        "[database]\nuser = app\n<name> = <value>\n",
        "[client]\nuser=root\n<name>=<value>\nport=3306\n",
        "spring.datasource.url=jdbc:h2:mem\nspring.datasource.<kebab-name>=<value>\n",
        "[mail]\n<name>: <value>\n",
        "[service]\n<name>    =   <value>  ; do not share\n",
    ],
    "TOML": [
        '[server]\n<name> = "<value>"\n',
        "[tool.deploy]\n<kebab-name> = '<value>'\n",
        'remote = { user = "ci", <name> = "<value>" }\n',
    ],
    "YAML": [
        "database:\n  host: db\n  <name>: <value>\n",
        'auth:\n  <camelName>: "<value>"\n  ttl: 60\n',
        "env:\n  <NAME>: '<value>'\n",
        "env:\n  - name: <NAME>\n    value: <value>\n",
        "users:\n  - <name>: <value>  # temporary\n    role: admin\n",
        "app:\n  <name>: >-\n    <value>\n  debug: false\n",
    ],
    "JSON": [
        '{"user": "app", "<name>": "<value>"}',
        '{\n  "<camelName>": "<value>",\n  "retries": 3\n}',
        '{"env":{"<NAME>":"<value>"}}',
        '{"body": "{\\"<name>\\": \\"<value>\\"}"}',
        '{"log": "loaded\\n<NAME>=<value>\\ndone"}',
    ],
    "Python": [
        '<name> = "<value>"\n',
        "client = Client(host='db', <name>='<value>', timeout=5)",
        "KeyError in {'user': 'app', '<name>': '<value>'}",
        'os.environ["<NAME>"] = "<value>"',
        'class Settings(BaseSettings):\n    <name>: str = "<value>"\n',
        'value = os.getenv("<NAME>", "<value>")',
        'self.<name> = b"<value>"',
        'requests.get(url, auth=("admin", "<password>"))',
    ],
    "JavaScript": [
        'const <camelName> = "<value>";',
        "const pool = new Pool({ user: 'app', <camelName>: '<value>' });",
        "export const <NAME> = `<value>`;",
        "const value = process.env.<NAME> || '<value>';",
        "fetch(url, { headers: { Authorization: 'Bearer <key>' } })",
        'xhr.setRequestHeader("X-Api-Key", "<key>");',
    ],
    "shell": [
        "export <NAME>='<value>'",
        '<NAME>="<value>" ./deploy.sh --now',
        "docker run -e <NAME>=<value> -p 80:80 app",
        '$env:<NAME> = "<value>"',
        'declare -x <NAME>="<value>"',
        ': "${<NAME>:-<key>}"',
    ],
    "command": [
        "curl -H 'X-Api-Key: <key>' https://api.example.com/v1",
        'curl -H "Authorization: Bearer <key>" https://api.example.com',
        'curl --header "PRIVATE-TOKEN: <key>" https://git.example.com',
        "deploy --user ci --<kebab-name> '<value>' --verbose",
        "backup --<kebab-name>=<value> /data",
        "curl -u 'admin:<password>' https://ci.example.com/job",
        "mysql -h db -u root -p'<password>' shop",
        "GET /v1 HTTP/1.1\r\nHost: example.com\r\nAuthorization: Token <key>\r\n\r\n",
        "docker login -u ci -p <key> registry.example.com",
        "['tool', '--<kebab-name>', '<value>'] returned non-zero exit status 1",
        "curl -b 'sessionid=<key>' https://example.com",
    ],
    "connection string": [
        "host=db port=5432 user=app password=<password> dbname=shop",
        "connect(\"dbname=shop password='<password>' user=app\")",
        "Driver={ODBC Driver 18};Server=db;Uid=sa;Pwd=<password>;Encrypt=yes",
        "Server=db;User Id=sa;Password=<password>;",
        "DSN=sales;UID=report;PWD={<password>}",
        "jdbc:postgresql://db:5432/shop?user=app&password=<encoded>&ssl=true",
        "jdbc:sqlserver://db:1433;user=sa;password=<password>;encrypt=true",
        "jdbc:oracle:thin:scott/<key>@db:1521/orcl",
        "DefaultEndpointsProtocol=https;AccountName=logs;AccountKey=<aws>==;EndpointSuffix=x.net",
    ],
    "URL": [
        "postgres://app:<password>@db.example.com:5432/shop",
        "smtp://kim@example.com:<password>@mail.example.com:587",
        "could not connect to 'redis://:<password>@cache:6379/0'",
        "mongodb+srv://app:<encoded>@cluster0.example.net/?retryWrites=true",
        "git clone https://ci:<key>@git.example.com/team/app.git",
        "https://api.example.com/v2/items?limit=5&api_key=<key>",
        'BROKER = "amqp://worker:<password>@10.0.0.5//"',
    ],
    "AWS": [
        "[default]\nregion = us-east-1\naws_secret_access_key = <aws>\n",
        "[prod]\naws_secret_access_key=<aws>\noutput=json\n",
        "[temporary]\naws_session_token = <aws>\n",
        '{"Credentials": {"SecretAccessKey": "<aws>"}}',
        "aws configure set aws_secret_access_key <aws>",
    ],
    "vendor token": [
        "Use <token> for the staging account.",
        "AuthenticationError: Incorrect API key provided: <token>.",
        'client = Client("<token>")',
        "2027-01-04 INFO retrying with\t<token>\n",
        "| staging | `<token>` |",
        '{"text": "first line\\n<token>"}',
    ],
    "JWT and PEM": ["Here it is: <jwt>", "redirect to /welcome#state=<jwt>", "$ cat id\n<pem>\n"],
    "other": [
        "<server><username>ci</username><<camelName>><value></<camelName>></server>",
        "CREATE USER app WITH PASSWORD '<password>';",
        "machine api.example.com login ci password <password>",
        "$config = ['<name>' => '<value>'];",
        '<camelName> := "<value>"',
    ],
}


class Sample(NamedTuple):
    category: str
    text: str
    secret: str


class Generator(random.Random):
    def generate_text(self, alphabet: str, length: int) -> str:
        return "".join(self.choices(alphabet, k=length))

    def generate_password(self) -> str:
        first, second, third = self.sample(WORDS, 3)
        start, end = (self.generate_text(ALPHANUMERIC, self.randint(3, 7)) for _ in range(2))
        return self.choice(
            [
                self.generate_text(ALPHANUMERIC, self.randint(10, 24)),
                start + self.generate_text("!@$%^*()_+=-", 2) + end,
                start + self.choice("(@") + end + str(self.randint(0, 9)),
                f"{first}{self.randint(1, 2030)}{self.choice(['', '!', '@', '$'])}",
                f"{first}{self.choice('-_.@')}{second}{self.randint(1, 99)}",
                f"{first}-{second}-{third}",
            ]
        )

    def generate_key(self) -> str:
        if self.random() < 0.15:
            return str(uuid.UUID(int=self.getrandbits(128), version=4))
        alphabet = self.choice([HEX, ALPHANUMERIC, URL_SAFE, BASE64])
        return self.generate_text(alphabet, self.choice([20, 24, 32, 40, 64]))

    def generate_token(self) -> str:
        parts = self.choice(VENDOR_TOKENS)
        return "".join(one if isinstance(one, str) else self.generate_text(*one) for one in parts)

    def generate_jwt(self) -> str:
        claims = {"alg": "HS256", "typ": "JWT"}, {"sub": self.generate_text(HEX, 12)}
        parts = [base64.urlsafe_b64encode(json.dumps(one).encode()).decode() for one in claims]
        return ".".join([*(part.rstrip("=") for part in parts), self.generate_text(URL_SAFE, 43)])

    def generate_pem(self) -> str:
        label = self.choice(["RSA ", "OPENSSH ", "EC ", ""]) + "PRIVATE KEY"
        lines = [self.generate_text(BASE64, 64) for _ in range(4)]
        return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])

    def generate_sample(self, category: str, context: str) -> Sample:
        is_password = "<key>" not in context and self.random() < 0.5
        name = self.choice(PASSWORD_NAMES if is_password else KEY_NAMES)
        first, *rest = name.split("_")
        for marker, spelling in {
            "<NAME>": name.upper(),
            "<name>": name,
            "<camelName>": first + "".join(map(str.title, rest)),
            "<kebab-name>": name.replace("_", "-"),
        }.items():
            context = context.replace(marker, spelling.replace("password", "pass\0word"))
        generators = {
            "<value>": self.generate_password if is_password else self.generate_key,
            "<password>": self.generate_password,
            "<encoded>": lambda: quote(self.generate_password(), safe=""),
            "<key>": self.generate_key,
            "<aws>": lambda: self.generate_text(BASE64, 40),
            "<token>": self.generate_token,
            "<jwt>": self.generate_jwt,
            "<pem>": self.generate_pem,
        }
        marker = next(marker for marker in generators if marker in context)
        secret = generators[marker]()
        # The NUL keeps an XML element `<password>` from being taken for a marker.
        return Sample(category, context.replace(marker, secret).replace("\0", ""), secret)


def generate_samples(seed: int, *, held_out: bool, samples_per_context: int = 8) -> list[Sample]:
    generator = Generator(seed)
    return [
        generator.generate_sample(category, context)
        for category, contexts in CONTEXTS.items()
        for index, context in enumerate(contexts)
        if held_out == bool(index % 3)
        for _ in range(samples_per_context)
    ]
