import logging
import traceback

import pytest

from bigridge.core.secrets import errors_without_secrets, without_secrets


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("No file at https://me:pw@host/a.csv?sig=1&b=%2F.", "No file at https://host/a.csv."),
        ("url='http://host:80/a@b?sig=1', 403", "url='http://host:80/a@b', 403"),
        ("https://token@host/a", "https://host/a"),
        ("ftp://me@home:se@cret@host/a@2.csv", "ftp://host/a@2.csv"),
        ("s3://KEY:SEC/RET@bucket/a", "s3://bucket/a"),
        ("simplecache::sftp://me:pw@host/a, line 3", "simplecache::sftp://host/a, line 3"),
        ("s3://bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_only_secrets_are_left_out(text, shown, caplog):
    assert without_secrets(text) == shown
    logging.getLogger("bigridge").warning("%s", text)
    assert caplog.messages == [shown]


def test_no_error_in_a_traceback_shows_one():
    error = FileNotFoundError("Not there")
    error.__cause__ = RuntimeError("403 for https://host/a?sig=" + "secret"[::-1])
    with pytest.raises(FileNotFoundError) as caught, errors_without_secrets():
        raise error
    assert "terces" not in "".join(traceback.format_exception(caught.value))
