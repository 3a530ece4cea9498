"""Letter statistics of a corpus, from which spelling edits draw plausible misspellings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from synclm_fairseq.syntax.corruption.distribution import build_distributions

MAX_INFIX_LENGTH = 2
_MIN_INFIX_COUNT = 3  # in word types; rarer infixes come from other languages and scripts
_MIN_CONFUSABLE_COUNT = 5
_MAX_WORD_LENGTH = 40  # a word's deletion variants take quadratic memory


def get_infix_context(form: str, start: int, stop: int) -> tuple[str, str, int]:
    """Return the letters on both sides of `form[start:stop]`, empty at an end, and its length."""
    return form[max(start - 1, 0) : start].lower(), form[stop : stop + 1], stop - start


def iter_deletion_variants(form: str) -> Iterator[str]:
    """Yield `form`, and `form` without each letter. Words one edit apart share a variant."""
    yield form
    for index in range(min(len(form), _MAX_WORD_LENGTH)):
        yield form[:index] + form[index + 1 :]


class Orthography:
    """The spelling patterns of the words in `form_counts`.

    Attributes:
        infixes: The letter sequences that occur in each `get_infix_context`.
        confusables: The frequent words that share each deletion variant.
    """

    def __init__(self, form_counts: Mapping[str, int]) -> None:
        infixes: dict[tuple[str, str, int], Counter[str]] = defaultdict(Counter)
        confusables: dict[str, dict[str, float]] = defaultdict(dict)
        for form, count in form_counts.items():
            if count < 2 or not form.isalpha() or len(form) > _MAX_WORD_LENGTH:
                continue
            for start in range(1, len(form)):
                for stop in range(start + 1, min(start + MAX_INFIX_LENGTH, len(form)) + 1):
                    infixes[get_infix_context(form, start, stop)][form[start:stop]] += 1
            if count >= _MIN_CONFUSABLE_COUNT and len(form) > 1:
                for variant in iter_deletion_variants(form):
                    confusables[variant][form] = count**0.5
        common_infixes = {
            context: {
                infix: count
                for infix, count in counts.items()
                if count >= _MIN_INFIX_COUNT and not infix.isupper()
            }
            for context, counts in infixes.items()
        }
        self.infixes = build_distributions(common_infixes)
        self.confusables = build_distributions(confusables, min_values=2)
