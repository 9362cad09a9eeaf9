"""Keeping a URL's password and signature out of all that bigridge shows or stores."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

# A web address's query is taken for a signature. Elsewhere "?" belongs to a glob.
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*[^\s'\".,:;)]", re.IGNORECASE)
# A user's name goes too, as it may be a token. Azure names a container in that place.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^\s/:]*:(?!\d+/)\S*?/)??[^\s/]*@")


def without_secrets(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub("", text)) if "://" in text else text


@contextmanager
def errors_without_secrets() -> Iterator[None]:
    """Other libraries name a URL whole, in an error and in the errors that caused it."""
    try:
        yield
    except Exception as error:
        if not any(without_secrets(str(link)) != str(link) for link in _chain(error)):
            raise
        kind = next(kind for kind in type(error).__mro__ if _takes_a_message(kind))
        raise kind(without_secrets(str(error))).with_traceback(error.__traceback__) from None


def _takes_a_message(kind: type) -> bool:
    """Another library's class may need more."""
    is_known = kind.__module__ in ("builtins", "bigridge.core.errors")
    return is_known and not issubclass(kind, UnicodeError | BaseExceptionGroup)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The errors that a traceback shows."""
    while error is not None:
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _log_without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


logging.getLogger("bigridge").addFilter(_log_without_secrets)
