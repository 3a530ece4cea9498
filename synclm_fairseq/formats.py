"""The version that every stored format records. docs/formats.md describes the formats."""

from synclm_fairseq.errors import InputError

FORMAT_VERSION = 1


def check_format_version(version: int, source: object) -> None:
    """Raise `InputError` if `version`, read from the file or model `source`, is too new."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} was written by a newer synclm_fairseq (format version {version}; this "
            f"release reads up to {FORMAT_VERSION}). Upgrade to read it."
        )
