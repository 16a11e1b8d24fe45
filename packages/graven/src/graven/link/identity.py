"""What tells one library from another, so that a board is never judged on the wrong one."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from graven_linker import Library

DIGEST_BYTES = 16
_LONGEST_VALUE = 80
_MODEL = "the model's SHA-256"


@dataclass(frozen=True)
class Identity:
    """The digest decides. The description only lets a refusal say what differs."""

    library: Library
    """Before the files of `--link`, `--package` and `--dump-ir` are added."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The options that shaped it, in words."""

    @cached_property
    def digest(self) -> bytes:
        """Of the code and the parameters. A blob is flashed apart from those, and so is compared apart."""
        library, digest = self.library, hashlib.sha256()
        blob, origin = library.manifest["blob"], library.manifest["model_sha256"] or ""
        if blob and library.is_updatable:
            # A retrained model's code may differ in names and comments, which the layout hash leaves out.
            return hashlib.sha256(f"{library.name} {blob['layout_hash']}".encode()).digest()[:DIGEST_BYTES]
        for name in sorted(library.files.keys() - {blob and blob["file"]}):
            contents = library.read(name)
            if name == f"{library.name}.h":
                contents = contents.replace(origin.encode(), b"")
            digest.update(hashlib.sha256(contents).digest())
        return digest.digest()[:DIGEST_BYTES]

    @property
    def description(self) -> list[str]:
        """Lines of ASCII, each a key, a colon and a value."""
        manifest = self.library.manifest
        facts = {
            "--name": manifest["name"],
            _MODEL: (manifest["model_sha256"] or "")[:16],
            "Graven's version": manifest["graven_version"],
            "--target": manifest["target"],
            **self.settings,
        }
        return [f"{key}: {_short(value)}" for key, value in facts.items() if value]

    def contrast(self, description: str) -> str:
        """Says how the library of that description differs from this one."""
        theirs, ours = (
            dict(line.partition(": ")[::2] for line in lines)
            for lines in (description.splitlines(), self.description)
        )
        differences = [
            f"\n  {key}: {theirs.get(key, 'not given')} on the board, {ours.get(key, 'not given')} here"
            for key in ours | theirs
            if theirs.get(key) != ours.get(key)
        ]
        name = theirs.get("--name")
        if theirs.get(_MODEL) != ours.get(_MODEL):
            subject = f"another model, {name}"
        else:
            subject = f"{name}, compiled with other options"
        unseen = "\n  look at the values of --calibrate, --bind and --feed, external data and plug-ins"
        return (
            f"{subject}:{''.join(differences) or unseen}\n"
            "Give the firmware's model and options, or flash one that was compiled with these."
        )


def _short(value: str) -> str:
    text = value.encode("unicode_escape").decode("ascii")
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE - 11]}...{hashlib.sha256(text.encode()).hexdigest()[:8]}"
