"""Passwords in the user information of URLs."""

from collections.abc import Iterator

from .names import NameKind
from .patterns import compile_local, iterate_matches
from .values import is_secret_value

# The user may be an e-mail address, and the password may hold `@`: the last one ends it.
URL_HINT = r""":\\*/\\*/[\w.~%+$@!-]*:[^\s"`\\/]*@|jdbc:oracle:\w{3,4}:\w+\\*/[^\s"'\\]*@"""
_PASSWORD = (
    r""":\\*/\\*/[\w.~%+$@!-]*+:(?!\d{1,5}[?#,;'])([^\s"`\\/]+)@(?=[\w\[${%/-])"""
    r"""|jdbc:oracle:\w++:\w++\\*/([^\s"'\\]+)@"""
)


def find_url_passwords(data: bytes) -> Iterator[tuple[int, int]]:
    for start, end in iterate_matches(URL_HINT, data):
        if match := compile_local(_PASSWORD).match(data, start, end + 1):
            span = match.span(match.lastindex or 0)
            if is_secret_value(NameKind.PASSWORD, data[slice(*span)]):
                yield span
