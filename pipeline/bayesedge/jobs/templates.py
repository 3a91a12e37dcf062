"""Output templates. What a source is called stays text in them: it is one name, never a path or a field."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from bayesedge.redaction import redact
from bayesedge_core.errors import SettingsError

FIELDS = ("stem", "id", "parent", "folder", "collection", "date", "year", "month", "day")

_FIELD = re.compile(r"\{([^{}]*)\}")
# In object storage, fsspec would read `::` as a chain of file systems and `?` as the start of a version.
_UNSAFE = {False: re.compile(r"[/\\\x00-\x1f\x7f]|^\.|^$"), True: re.compile(r"[/\\\x00-\x1f\x7f:?#]|^\.|^$")}


class Template:
    def __init__(self, text: str, folder: Path) -> None:
        self._text, self._parts = redact(text), _FIELD.split(text.rstrip("/"))
        self._is_remote = "://" in text
        unknown = [f"{{{name}}}" for name in self._parts[1::2] if name not in FIELDS]
        if wrong := unknown or re.findall("[{}]", "".join(self._parts[::2])):
            fields = ", ".join(f"{{{name}}}" for name in FIELDS)
            raise SettingsError(f"The output {self._text} holds {wrong[0]}, but the fields are {fields}.")
        self.suffix = PurePosixPath(f"name{self._parts[-1]}").suffix.lower()
        head, slash, self._parts[0] = self._parts[0].rpartition("/")
        self.root = head if self._is_remote else os.path.normpath(folder / Path(head + slash).expanduser())
        """The folder that holds every output."""
        pieces = (
            {"folder": ".*"}.get(part, "[^/]+") if odd % 2 else re.escape(part) for odd, part in enumerate(self._parts)
        )
        self._pattern = re.compile(re.escape(self.root.rstrip("/")) + "/" + "".join(pieces).replace(".*/", ".*"))

    def __str__(self) -> str:
        return self._text

    def filled(self, fields: Mapping[str, str]) -> str:
        parts = list(self._parts)
        for index in range(1, len(parts), 2):
            name = parts[index]
            if name not in fields:
                raise SettingsError(f"The output {self} uses {{{name}}}, which only a STAC Item that states it has.")
            steps = filter(None, fields[name].split("/")) if name == "folder" else [fields[name]]
            parts[index] = "/".join(_UNSAFE[self._is_remote].sub("_", step) for step in steps)
        return "/".join([self.root.rstrip("/"), *filter(None, "".join(parts).split("/"))])

    def could_give(self, location: str) -> bool:
        return bool(self._pattern.fullmatch(location))
