"""Word tokenization of plain text in the style of tagged corpora, and its inverse."""

import regex

from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    build_annotated_sentence,
)
from synclm_fairseq.corpus.readers.detokenize import detokenize
from synclm_fairseq.syntax.trees import Sentence

_LETTERS = r"\w[\w\p{Cf}]*"  # combining marks, soft hyphens and joiners stay in their word
_WORD_PATTERN = regex.compile(
    r"https?://\S*[\w/]"  # a URL
    r"|(?:[^\W\d]\.){2,}"  # an abbreviation: U.S.
    r"|\w+?(?=n['’]t\b)|n['’]t\b"  # a verb, and its negation: do n't
    r"|['’](?:s|m|d|re|ve|ll)\b"  # a clitic
    # A word, handle or hashtag, with inner punctuation: well-known, R&D, 1,000, o'clock
    rf"|[@#]?{_LETTERS}(?:(?:[-&]|(?<=\d)[.,:/](?=\d)|['’](?=\w{{3}})){_LETTERS})*"
    r"|\.{2,}"  # an ellipsis
    r"|(?![\s\x1c-\x1f\p{Cf}])\X",  # any other visible grapheme cluster
    regex.IGNORECASE,
)


def split_words(text: str, location: str = "") -> AnnotatedSentence:
    """Tokenize `text`, from `location`, so that clitics and punctuation are separate words."""
    text = text.strip()
    matches = list(_WORD_PATTERN.finditer(text))
    sentence = Sentence(text, [match.end() for match in matches])
    return build_annotated_sentence(sentence, [match[0] for match in matches], location)


def join_words(words: tuple[str, ...], location: str = "") -> AnnotatedSentence:
    """Detokenize the pretokenized sentence `words`, from `location`. A blank word becomes `_`."""
    forms = [word.strip() or "_" for word in words]
    return build_annotated_sentence(detokenize(forms), forms, location)


def remove_whitespace(text: str) -> str:
    """Return `text` without whitespace, which makes it independent of the word tokenization."""
    return "".join(text.split())
