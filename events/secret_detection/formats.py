"""Credentials that are recognized by their format alone.

Most vendor prefixes and lengths follow the default rules of Gitleaks (MIT), as of commit 5f6ec56.
"""

from collections.abc import Iterator

from .patterns import compile_local, iterate_matches

_ALNUM, _HEX, _BASE64 = "[A-Za-z0-9]", "[0-9a-fA-F]", "[A-Za-z0-9+/]"

# No pattern may require anything after an unbounded repeat. A search that read far ahead and then
# failed would be repeated after each shorter match, which takes quadratic time.
_VENDOR_TOKENS = (
    # Model providers
    r"sk-(?:ant|proj|or|svcacct|admin|None|lf)-[\w-]{20,}",
    rf"sk-{_ALNUM}{{32,}}",
    rf"(?:gsk_|xai-|pplx-|nvapi-|csk-){_ALNUM}[\w-]{{39,}}",
    rf"(?:hf_|api_org_|r8_|tvly-(?:dev-|prod-)?){_ALNUM}{{32,}}",
    r"(?:lsv2_(?:pt|sk)|pcsk)_\w{40,}",
    # Clouds
    r"(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16}\b",
    rf"(?:ABSK|bedrock-api-key-){_BASE64}{{60,}}=*",
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w.-]{30,}|1//0[\w-]{40,}",
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}",  # Microsoft Entra
    rf"LTAI{_ALNUM}{{20}}\b|do[opr]_v1_{_HEX}{{64}}|dapi{_HEX}{{32}}(?:-\d)?",
    rf"v1\.0-{_HEX}{{24}}-{_HEX}{{100,}}|fm[12][ar]?_{_BASE64}{{100,}}=*",
    r"(?:fo1_|sha256~|HRKU-|tk-us-)[\w-]{43,}|pscale_(?:tkn|oauth|pw)_[\w=-]{32,}",
    rf"(?:sbp_|pul-){_HEX}{{40}}|sb_secret_[\w-]{{30,}}|tskey-[a-z]{{3,8}}-[\w-]{{30,}}",
    # Code hosts and package registries
    r"gh[pousr]_\w{36,}|github_pat_\w{40,}|GR1348941[\w-]{20}",
    r"gl(?:pat|cbt|dt|ffct|ft|imt|agent|oas|ptt|rt|soat)-[\w-]{20,}(?:\.[0-9a-z]{2}\.?[0-9a-z]{7,9})?",
    rf"(?:npm_|CLOJARS_|rubygems_|AKCp|cmVmd){_ALNUM}{{36,}}",
    r"pypi-Ag[\w-]{50,}|dckr_[po]at_[\w-]{27,}|sgp_\w{40,}|AT[AC]TT3[\w=-]{60,}",
    # Secret managers
    rf"hv[sbr]\.[\w-]{{24,}}|{_ALNUM}{{14}}\.atlasv1\.[\w=-]{{60,}}",
    rf"dp\.(?:pt|ct|sa|st(?:\.[\w-]{{2,12}})?)\.{_ALNUM}{{40,}}|ops_eyJ[\w+/-]{{60,}}=*",
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}|A3-[A-Z0-9]{6}-[A-Z0-9-]{11,12}(?:-[A-Z0-9]{5}){3}",
    # Payments and commerce
    rf"[sr]k_(?:test|live|prod)_{_ALNUM}{{10,}}|whsec_{_BASE64}{{24,}}=*",
    rf"shp(?:at|ca|pa|ss)_{_HEX}{{32}}|shippo_(?:live|test)_{_HEX}{{40}}",
    rf"sq0(?:atp|csp)-[\w-]{{22,}}|EZ[AT]K{_ALNUM}{{54}}|duffel_(?:test|live)_[\w=-]{{43}}",
    rf"FLWSECK(?:_TEST)?-{_ALNUM}{{12,}}(?:-X)?",
    # Messaging
    r"(?:xoxe\.)?xox[abeoprs]-[\w-]{20,}|xapp-\d-[\w-]{20,}",
    r"hooks\.slack\.com/(?:services|workflows|triggers)/[\w/]{40,}",
    r"discord(?:app)?\.com/api/webhooks/\d{17,20}/[\w-]{60,}",
    r"webhook\.office\.com/webhookb2/[\w@/-]{100,}",
    rf"SG\.[\w-]{{22}}\.[\w-]{{43}}|xkeysib-[\w-]{{81}}|SK{_HEX}{{32}}\b",
    rf"(?:bot)?\d{{8,10}}:AA[\w-]{{33}}|EAA[MC]{_ALNUM}{{100,}}",
    # Monitoring and other services
    rf"(?:glc_|eyJrIjoi){_BASE64}{{32,}}=*|glsa_\w{{41}}|sntry[su]_[\w+/=]{{60,}}",
    rf"dt0c01\.{_ALNUM}{{24}}\.{_ALNUM}{{64}}|NRAK-[A-Z0-9]{{27}}|API-[A-Z0-9]{{26}}\b",
    rf"(?:lin_api_|ntn_|pnu_|rdme_|p8e-|ico-|s-s4t2(?:ud|af)-){_ALNUM}{{32,}}",
    rf"PMAK-{_HEX}{{24}}-{_HEX}{{34}}|pat{_ALNUM}{{14}}\.{_HEX}{{64}}|fio-u-[\w=-]{{64}}",
    rf"sm_[aps]at_{_ALNUM}{{16}}|[ps]at\.[\w-]{{22}}\.{_ALNUM}{{24}}\.{_ALNUM}{{20}}",
)
_JWT = r"eyJ[\w-]{10,}(?:\.[\w-]+){0,4}"
# The end line is optional, since output may be cut. The body has single hyphens in its headers.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s\\+/=:,.]|-\w)*"
    r"(?:-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)?"
)
_TOKENS = "|".join((*_VENDOR_TOKENS, _JWT))
_SEARCH = rf"(?:\b|\\[nrt]|%3D|%20)(?:{_TOKENS})|{_PRIVATE_KEY}"
_TRUNCATED_KEY = r"-----[^-]++-----(?:(?:\s|\\++[nr])++[\w+/=]{16,}+)++"
_FILLER = r"(?i)(?:your|insert)[_-]\w{0,12}[_-]?(?:key|token)"

# JSON may write the character before a token as an escape that ends in a letter or a digit.
FORMAT_HINT = rf"(?:\b|\\[nrtbf]|\\u[0-9a-fA-F]{{4}}|%3D|%20)(?:{_TOKENS})|PRIVATE KEY"


def _measure_private_key(text: bytes) -> int:
    """Return the length of the key at the start of `text`, or 0 if it has no key material."""
    if text.endswith(b"-----") and b"-----END" in text:
        body = text.split(b"-----")[2]
        return len(text) if compile_local(r"[\w+/-]{8}").search(body) else 0
    truncated = compile_local(_TRUNCATED_KEY).match(text)
    return truncated.end() if truncated else 0


def find_known_formats(data: bytes) -> Iterator[tuple[int, int]]:
    for start, end in iterate_matches(_SEARCH, data):
        start += {b"\\": 2, b"%": 3}.get(data[start : start + 1], 0)  # an escape before it
        text = data[start:end]
        if text.startswith(b"-----"):
            if length := _measure_private_key(text):
                yield start, start + length
            # The match may have run on through ordinary text, which can hold tokens.
            rest = start + (length or len("-----"))
            yield from ((rest + a, rest + b) for a, b in find_known_formats(data[rest:end]))
        elif text.startswith(b"eyJ") and not text.startswith(b"eyJrIjoi"):
            if text.count(b".") >= 2:  # otherwise it is any JSON in base64, such as a cursor
                yield start, end
        elif not compile_local(_FILLER).search(text):
            yield start, end
