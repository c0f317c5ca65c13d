"""Which names of fields, variables and flags announce a secret, and of which kind."""

from enum import Enum, auto
from functools import lru_cache

from .patterns import compile_local


class NameKind(Enum):
    PASSWORD = auto()  # any value but code, a placeholder or a label
    ABBREVIATION = auto()  # `pass` or `pwd`: the same, but no plain word
    TOKEN = auto()  # a generated value, or a long one of hyphenated words
    KEY = auto()  # a generated value only: most keys identify something
    AUTHORIZATION = auto()
    COOKIE = auto()


# Every name that `classify_name` accepts ends in one of these, which the search looks for.
PASSWORD_ENDINGS = (
    r"pass(?:word|wd|phrase|code)?\d?|pwd|pw|pswd|secret|authorization|cookie|kubeconfig"
    r"|(?:api|secret|access|private)[ _.-]?key"
    r"|(?:access|refresh|id|auth|session|api)[ _.-]?token"
)
TOKEN_ENDINGS = r"token|[\w ?&.;-]key(?:[_-]?(?:base|data))?|credentials?|auth|sig|signature|_pat"

_EXACT_NAMES = (
    "(?i)password|passwd|passphrase|secret|client[_-]?secret|secret[_-]?key"
    "|secret[_-]?access[_-]?key|aws_secret_access_key|(?:x-)?api[_-]?key|x-goog-api-key"
    "|private[_-]?key|(?:access|refresh|id|auth|session|api)[_-]?token|(?:proxy-)?authorization"
    "|(?:set-)?cookie|(?-i:VMUserPasswd|Kubeconfig)"  # the last two are CB-Spider's
)
# The following patterns match a name in snake case, with an underscore before each word.
_NOT_SECRET = (
    r"_(?:is|has|use|show|hide|no|ask|require|requires)_(?:[a-z]+_)?(?:password|secret)$"
    r"|_(?:first|second|third|last|next|final|single|multi|one|two|by|high|low|band|render|forward"
    r"|backward|boarding|tests?|should|must|will|did|all|to|per|compiler|optimization)_pass$"
    r"|_(?:page|next|prev|previous|continuation|pagination|paging|cursor|sync|resume|cancel"
    r"|cancellation|progress|idempotency|request|change|lock|start|end|pad|eos|bos|unk|public)"
    r"(?:_[a-z]+)?_token$"
    r"|_(?:public|pub|publishable|site|host|primary|foreign|unique|sort|partition|range|hash|row"
    r"|cache|idempotency|dedup|object|s3|bucket|blob|file|path|routing|lookup|index|group|map|item"
    r"|record|entity|parent|child|source|target|next|last|start|end|evaluated|call|task|job|run"
    r"|order|customer|product|project|issue|message|event|resource|config|field|column|data|meta"
    r"|metadata|query|search|state|lock|shard|node|asset|doc|document|translation|thread|trace"
    r"|fingerprint|websocket|socket|surrogate|natural|business|correlation)_key$"
)
_KINDS = (
    (NameKind.AUTHORIZATION, r"_authorization$"),
    (NameKind.COOKIE, r"_cookie$"),
    (NameKind.ABBREVIATION, r"^_(?:pass|pwd|pw)$"),
    (
        NameKind.PASSWORD,
        r"(?:pass(?:word|wd|phrase|code)|pswd)\d?$"
        r"|_(?:db|pg|mysql|redis|ssh|smtp|ftp|admin|root|user|store|key)?(?:pass|pwd|pw)\d?$"
        r"|(?:secret|(?:api|secret|access|private)_?key)$"
        r"|_(?:access|refresh|id|auth|session|api)_?token$",
    ),
    (NameKind.TOKEN, r"token$"),
    (
        NameKind.KEY,
        r"._key(?:_base|_data)?$|_(?:app|auth|account|master|license)key$"
        r"|_(?:credentials?|auth)$|._pat$|_x_amz_signature$",
    ),
)
_PUBLIC_VARIABLE = r"^(?:OLD)?PWD$|(?:^|_)(?:GPG|SSH|SSL|TLS)_KEY$|_(?:AUTH|CREDENTIALS|COOKIE)$"
_SECRET_VARIABLE = r"(?:^|_)(?:TOKEN|SECRET|PASSWORD)$"


@lru_cache(4096)
def classify_name(name: bytes) -> NameKind | None:
    """Return the kind of secret that `name` announces, if any."""
    if name == b"Kubeconfig":
        return NameKind.PASSWORD
    separated = compile_local(r"(?<=[a-z0-9])(?=[A-Z])|(?=Public)|[\W_]+").sub(
        b"_", b"_" + name[-64:]
    )
    snake_case = separated.lower()
    if compile_local(_NOT_SECRET).search(snake_case):
        return None
    kind = next((kind for kind, ending in _KINDS if compile_local(ending).search(snake_case)), None)
    is_vendor_variable = name.isupper() and name.count(b"_") == 1  # such as `STRIPE_KEY`
    return NameKind.TOKEN if kind is NameKind.KEY and is_vendor_variable else kind


def is_secret_name(name: bytes) -> bool:
    """Return whether a header or a tool's argument called `name` is secret whatever it holds.

    This list is narrow and stable: such an argument may receive a true value for a handle, and it
    is a handle in the recorded request by which a resumed call is matched.
    """
    return bool(compile_local(_EXACT_NAMES).fullmatch(name))


def is_secret_variable(name: str) -> bool:
    """Return whether the environment variable `name` holds a secret."""
    encoded = name.encode(errors="replace").upper()
    if compile_local(_SECRET_VARIABLE).search(encoded):
        return True
    return bool(classify_name(encoded)) and not compile_local(_PUBLIC_VARIABLE).search(encoded)
