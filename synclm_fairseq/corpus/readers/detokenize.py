"""Detokenization of a list of words, since a model never sees `do n't` in natural text."""

import re
from collections.abc import Sequence

from synclm_fairseq.syntax.trees import Sentence

_UNESCAPED_LEAVES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "\\/": "/",
    "\\*": "*",
}
_LEAF_ESCAPE_PATTERN = re.compile("|".join(map(re.escape, _UNESCAPED_LEAVES)))

# Words with no space on either side, and their surface forms. WikiText writes the first three.
_INFIXES = {"@-@": "-", "@,@": ",", "@.@": ".", "-": "-", "/": "/"}
_PREFIXES = frozenset(["(", "[", "{", "``", "`", "“", "‘", "$", "£", "€", "#", "¿", "¡"])
_SUFFIX_PATTERN = re.compile(r"[.,;:!?%)\]}”’…]+|''|n['’]t|['’](?:s|m|d|re|ve|ll)?", re.IGNORECASE)
_SPLIT_CONTRACTIONS = frozenset(["can not", "gon na", "wan na", "got ta", "lem me", "gim me"])
_TREEBANK_QUOTES = {"``": '"', "''": '"', "`": "'"}
# Thai, Lao, Burmese, Khmer, Chinese and Japanese are written without spaces.
UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef]"
)


def escape_leaf(word: str) -> str:
    """Escape the parentheses in `word`, so that it can be a leaf of a bracketed tree."""
    return word.replace("(", "-LRB-").replace(")", "-RRB-")


def unescape_leaf(word: str) -> str:
    """Undo the Penn Treebank's escapes anywhere in `word`: `-LRB-` becomes `(`."""
    if "-" in word or "\\" in word:
        return _LEAF_ESCAPE_PATTERN.sub(lambda match: _UNESCAPED_LEAVES[match[0]], word)
    return word


def detokenize(words: Sequence[str]) -> Sentence:
    """Join the non-empty `words` with conventional spacing, into a sentence without trees."""
    surface_forms = []
    word_ends = []
    text_length = 0
    previous_word = ""
    previous_attaches_right = True  # so that the first word has no space before it
    is_in_quotes = False
    for word in words:
        surface_form = word
        if word.isalnum():
            attaches_left = (
                len(word) <= 3 and f"{previous_word} {word}".lower() in _SPLIT_CONTRACTIONS
            )
            attaches_right = False
        elif word in _INFIXES:
            surface_form = _INFIXES[word]
            attaches_left = True
            attaches_right = True
        elif word == '"':
            attaches_left = is_in_quotes
            attaches_right = not is_in_quotes
            is_in_quotes = not is_in_quotes
        else:
            surface_form = _TREEBANK_QUOTES.get(word, word)
            attaches_left = bool(_SUFFIX_PATTERN.fullmatch(word))
            attaches_right = word in _PREFIXES
        if not (
            previous_attaches_right
            or attaches_left
            or UNSPACED_SCRIPT_PATTERN.match(word)
            or UNSPACED_SCRIPT_PATTERN.match(previous_word[-1])
        ):
            surface_form = " " + surface_form
        surface_forms.append(surface_form)
        text_length += len(surface_form)
        word_ends.append(text_length)
        previous_word = word
        previous_attaches_right = attaches_right
    return Sentence("".join(surface_forms), word_ends)
