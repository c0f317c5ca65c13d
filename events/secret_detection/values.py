"""Tells a secret value from code, a placeholder and ordinary words."""

from .names import NameKind
from .patterns import compile_local

HANDLE = r"\[secret[:-][0-9a-f]{16}\]"
SCHEME = r"(?i:bearer|basic|token|bot|api-?key|key|oauth|negotiate|ntlm|ssws|dpop) +"

# A value that consists of these words describes a secret, or stands for one.
_LABEL_WORDS = frozenset(
    """
    password passwords passwd passphrase pass pwd pw secret secrets token tokens key keys apikey
    api access refresh auth authorization cookie credential credentials client private session id
    user username name bearer basic x new old current confirm value text string str bytes int
    bool boolean number any object dict list optional required none null nil undefined true false
    yes no on off ok empty unset missing invalid unknown default hidden masked redacted removed
    omitted filtered placeholder example todo tbd n a enabled disabled set reset change changed
    valid expired incorrect wrong weak strong env file type input self await lambda not if the
    passwort kennwort contraseña senha wachtwoord hasło
    пароль 密码 密碼 パスワード 비밀번호
    """.encode().split()
)
_PROSE_WORDS = _LABEL_WORDS | frozenset(
    b"is are be was must should cannot too to of for in with and or your this that field".split()
)
_PROSE = r"(?:(?:[A-Za-z\x80-\xff'()./!?-]++|\d++) *+)++"
_PLACEHOLDER = (
    r"(?s)\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$[a-z]+(?:[A-Z][a-z]+)+|\$\d|%[A-Za-z_]+%|[:@][a-z_]+"
    r"|(?:[$#]\{|\$\(|\{\{|\{%|<%|\$env:|!(?:Ref|Sub|vault)\b|ENC\[|op://|arn:|https?://).*"
    r"|%(?:\(\w+\))?[srdqv]|<[^<>]*>|<[A-Za-z_-]+|\[[A-Za-z _-]*\]"
    r"|[^\w\x80-\xff]+|[xX*._-]+|.{0,8}(?:\*{3}|\.{3}|…).{0,8}"
    r"|(?i:your|insert|enter|replace)(?:[ _-][A-Za-z _-]*|[A-Z][A-Za-z]*)"
    r"|\{[A-Za-z_]++(?:\.\w++)*+\}"
    r"|[A-Z]{2,}(?:_[A-Z][A-Z0-9]*)+"  # the name of a variable
)
_INTERPOLATION = r"\{(?:[a-z_][\w.]{0,40}+(?:[\[(!:][^{}]{0,40}+)?|[A-Z_]{1,40}+|\d?)\}|\$\{\w"
_PATH = r"(?:~|\.{1,2}|[A-Z]:)?(?:(?:/|\\++)[\w.-]++)++/?"
_WORD = r"(?:[A-Z]|(?<![A-Za-z])[a-z])[a-z]{2,14}(?![a-z])|(?<![A-Z])[A-Z]{3,14}(?![A-Za-z0-9])"
_IDENTIFIER = r"[*&!@$(\[{-]{0,2}[A-Za-z_]\w*+"
_MAX_JUDGED_LENGTH = 256


def _list_words(value: bytes) -> list[bytes]:
    separated = compile_local(r"(?<=[a-z])(?=[A-Z])|[ _.:/?<>-]+").split(value)
    return [word.decode(errors="replace").lower().encode() for word in separated if word]


def _is_made_of_words(value: bytes) -> bool:
    """Return whether most of `value` is words, as an identifier is and a generated key is not."""
    words = (word.lower() for word in compile_local(_WORD).findall(value))
    has_vowel = compile_local("[aeiouy]").search
    word_length = sum(len(word) for word in words if has_vowel(word) and word.strip(b"abcdef"))
    return word_length >= 0.75 * len(value.translate(None, b"_-./ "))


def _is_generated(value: bytes) -> bool:
    """Return whether `value` looks like a generated key of at least 12 characters."""
    if not compile_local(r"[\w.~+/=%:|!$*-]{12,}").fullmatch(value):
        return False
    if len(value) < 16 and not compile_local(r"\d[A-Za-z]").search(value):
        return False
    if compile_local(r"[\d.:_-]+|[a-z_.:/-]*[_.:/-][a-z]*|[A-Z_]*_[A-Z]*").fullmatch(value):
        return False
    return not _is_made_of_words(value)


def _is_sentence(value: bytes) -> bool:
    """Return whether `value` is a message or a fragment of code, as opposed to a passphrase."""
    words = value.lower().split()
    if len(words) < 2:
        return False
    if value != value.strip() or compile_local(r"[=+%|] |[,;:] |\w\(|[\[{]").search(value):
        return True
    if not compile_local(_PROSE).fullmatch(value):
        return len(words) > 4
    is_capitalized = not value[:1].islower() and not compile_local(r"\d").search(value)
    return is_capitalized or any(word.strip(b".!?") in _PROSE_WORDS for word in words)


def _is_placeholder(value: bytes) -> bool:
    return bool(
        compile_local(_PLACEHOLDER).fullmatch(value)
        or compile_local(_INTERPOLATION).search(value)
        or _LABEL_WORDS.issuperset(_list_words(value))
        or (compile_local(_PATH).fullmatch(value) and not _is_generated(value))
    )


def is_plain_word(value: bytes) -> bool:
    return bool(compile_local(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}").fullmatch(value))


def is_code(value: bytes) -> bool:
    """Return whether the unquoted `value` reads as an expression in a programming language."""
    value = value[:_MAX_JUDGED_LENGTH]
    expression = compile_local(rf"{_IDENTIFIER}(?:(?:\??\.|->|::)[A-Za-z_]\w*+)*+").match(value)
    if not expression:
        return value[:1] in b"([{" and not _is_generated(value.strip(b"([{}])"))
    head, rest = expression.group(), value[expression.end() :]
    if rest[:1] in (b"(", b"[", b"<"):  # a call, a subscript or a generic type
        closed = rest[-1:] in b"()[]>,:" or compile_local(r"[)\]]\.|[,=.]").search(rest)
        is_qualified = compile_local(r"[._]").search(head)
        return bool(closed or is_qualified or not compile_local(r"\d").search(rest))
    if not rest and compile_local(r"[a-z.](?:[A-Z]++[a-z]*+)*(?:Key|Token)$").search(head):
        return True  # a type, such as `Ed25519PrivateKey`
    if _is_generated(head):
        return False
    if rest.strip(b")]},;:!?."):
        return rest[:1] in b",)]" and not compile_local(r"\d").search(value)
    # Passwords often end in a number, and identifiers seldom do.
    if head[-1:].isdigit():
        return False
    letters = head.translate(None, b"0123456789")
    has_few_case_changes = len(compile_local("[a-z][A-Z]").findall(head)) <= len(head) // 6
    return _is_made_of_words(letters) or (letters == head and has_few_case_changes)


def is_secret_value(kind: NameKind, value: bytes) -> bool:
    """Return whether the literal `value`, under a name of this `kind`, is a secret."""
    if b"[secret" in value and compile_local(HANDLE).search(value):
        return False
    is_long, value = len(value) > _MAX_JUDGED_LENGTH, value[:_MAX_JUDGED_LENGTH]
    if kind is NameKind.COOKIE and (pair := compile_local(r"[\w.-]++=(?!=)").match(value)):
        return is_secret_value(NameKind.ABBREVIATION, value[pair.end() :].partition(b";")[0]) or (
            any(map(_is_generated, value.split(b"; ")[1:]))
        )
    if kind is NameKind.AUTHORIZATION and (scheme := compile_local(SCHEME).match(value)):
        kind, value = NameKind.ABBREVIATION, value[scheme.end() :]
    if kind is NameKind.PASSWORD and b"\n" in value.strip():  # a file, such as a kubeconfig
        return True
    if not value or _is_placeholder(value):
        return False
    if kind is NameKind.AUTHORIZATION:  # a scheme with parameters, such as Digest or AWS4
        return any(map(_is_generated, compile_local(r'[ ,"]+').split(value)))
    if kind is NameKind.TOKEN and compile_local(r"(?=.{16})\w++(?:-\w++){2,}").fullmatch(value):
        return True
    if kind in (NameKind.TOKEN, NameKind.KEY, NameKind.COOKIE):
        return _is_generated(value) and not compile_local(r"\.[a-z]{2,5}$").search(value)
    if kind is NameKind.ABBREVIATION and is_plain_word(value):
        return False
    return is_long or not _is_sentence(value)


def is_weak_value(value: bytes) -> bool:
    """Return whether `value`, found by its name, is too ordinary to search for in other text."""
    ordinary = r"(?s).{0,7}|\d{0,10}|[A-Z]{1,12}|[A-Za-z][a-z]{0,11}"
    phrase = r"[A-Za-z][a-z]{0,11}+(?: [A-Za-z][a-z]{0,11}+)++"
    return bool(compile_local(f"{ordinary}|{phrase}").fullmatch(value))
