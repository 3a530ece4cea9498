"""Unicode composition for tokenizers that were converted from sentencepiece."""

from tokenizers import Regex, Tokenizer, normalizers

# NFC also sorts adjacent combining marks, which sentencepiece does not: Arabic and Burmese are
# commonly typed in another order. A separator keeps the order of marks that never compose.
_MARK_BOUNDARY_PATTERN = r"(?<=\p{Mn})(?=[\p{Mn}&&[^\x{300}-\x{36f}\x{c56}]])"
_MARK_SEPARATOR = "\ufdd0"  # a noncharacter, reserved for internal use


def add_unicode_composition(tokenizer: Tokenizer) -> None:
    """Compose text to NFC before the normalizer of `tokenizer`, if that is meant to compose it.

    `tokenizers` applies a sentencepiece character map only to graphemes of under six bytes, and
    only its first match, so it drops Vietnamese tone marks and leaves Korean decomposed. Any other
    tokenizer, such as byte-level BPE, is left unchanged.
    """
    normalizer = tokenizer.normalizer
    if normalizer is None or "Precompiled" not in repr(normalizer):
        return
    if "é" in normalizer.normalize_str("e\u0301"):
        tokenizer.normalizer = normalizers.Sequence(
            [
                normalizers.Replace(Regex(_MARK_BOUNDARY_PATTERN), _MARK_SEPARATOR),
                normalizers.NFC(),
                normalizers.Replace(_MARK_SEPARATOR, ""),
                normalizer,
            ]
        )
