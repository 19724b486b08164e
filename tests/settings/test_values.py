import pytest

from edged.settings.values import Address, Size


@pytest.mark.parametrize(
    ("text", "size"),
    [("512M", 1 << 29), ("512 MB", 1 << 29), ("512MiB", 1 << 29), ("1.5g", 3 << 29), ("64k", 1 << 16)],
)
def test_sizes(text, size):
    assert Size.parse(text) == size


@pytest.mark.parametrize("text", ["", "512", "M", "-1G", "1,5G", "1.2.3G", "70%"])
def test_what_is_no_size(text):
    with pytest.raises(ValueError):
        Size.parse(text)


@pytest.mark.parametrize(
    ("text", "whole", "is_loopback"),
    [
        ("127.0.0.1:80", "127.0.0.1:80", True),
        ("localhost:0", "localhost:0", True),
        ("[::1]:80", "[::1]:80", True),
        (":80", "127.0.0.1:80", True),
        ("80", "127.0.0.1:80", True),
        ("0.0.0.0:80", "0.0.0.0:80", False),
        ("[::]:80", "[::]:80", False),
        ("localhost.example:80", "localhost.example:80", False),
    ],
)
def test_addresses(text, whole, is_loopback):
    address = Address.parse(text)
    assert (str(address), address.is_loopback) == (whole, is_loopback)


@pytest.mark.parametrize(
    "text", ["", "localhost", "127.0.0.1", "a:65536", "a:-1", "::1", "[::1]", "http://a:80"]
)
def test_what_is_no_address(text):
    with pytest.raises(ValueError):
        Address.parse(text)
