"""Keeps credentials and signed query strings out of outputs, logs and reports."""

import re

_USER = re.compile(r"(?<=://)[^/\s'\"]*@")
# A path may hold spaces, and a query apostrophes. The punctuation of a sentence around the URL stays.
_QUERY = re.compile(r"""((?:://|/vsi\w+)(?:(?!://|/vsi)[^\n"?])*)\?[^\s"]+?(?=[':,.)\]]*(?:[\s"]|$))""")


def redact(text: object) -> str:
    """The text without the user name, password and query string of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", str(text)))
