import pytest
from browsing import chromium, signed_in


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, site):
    with signed_in(browser, site.url, site.token) as opened:
        yield opened
        assert opened.errors == []
        assert [
            url for url in opened.asked if not url.startswith((site.url, "data:", "blob:"))
        ] == []
