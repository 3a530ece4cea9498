"""Decoding of BERT's WordPiece tokens, which do not record the spaces around punctuation."""

from tokenizers import Regex, decoders

CONTINUATION_PREFIX = "##"
# The spaces that written text usually lacks. BERT's pre-tokenizer splits at every punctuation
# mark, so the text has the same tokens with them or without.
_REMOVED_SPACE_PATTERN = "|".join(
    [
        r" (?=[.,;:!?%)\]}”»'’/-])",
        r"(?<=[(\[{“«]) ",
        r"(?<=[\p{L}\p{N}] ['’/-]) ",
        r"(?<=\p{N} [.,:]) (?=\p{N})",
    ]
)


def build_wordpiece_decoder(continuation_prefix: str = CONTINUATION_PREFIX) -> decoders.Decoder:
    """Return a decoder that joins subwords by `continuation_prefix`, and attaches punctuation.

    It gives "don't" and "e-mail", where the tokenizer's own gives "don ' t" and "e - mail".
    """
    return decoders.Sequence(
        [
            decoders.WordPiece(continuation_prefix, cleanup=False),
            decoders.Fuse(),
            decoders.Replace(Regex(_REMOVED_SPACE_PATTERN), ""),
        ]
    )
