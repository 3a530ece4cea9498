"""Block boundaries, against their definition."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.syntax.blocks import BREAK_MODES, find_block_bounds
from synclm_fairseq.syntax.symbols import EOS, INSIDE_WORD, SENTENCE_START

# Documents of lines of sentence lengths.
DOCUMENTS = st.lists(
    st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=3), min_size=1, max_size=3),
    min_size=1,
    max_size=3,
)


@settings(max_examples=300)
@given(DOCUMENTS, st.integers(2, 15), st.sampled_from(BREAK_MODES))
def test_find_block_bounds_covers_each_token_once(documents, max_size, mode):
    join_ids = []
    sentence_spans = []
    document_indices = []
    for document_index, lines in enumerate(documents):
        for line in [*lines, []]:
            for length in line:
                sentence_spans.append(range(len(join_ids), len(join_ids) + length))
                join_ids += [SENTENCE_START, *[INSIDE_WORD + 1] * (length - 1)]
            join_ids.append(EOS)
        document_indices += [document_index] * (len(join_ids) - len(document_indices))

    def may_share_block(first_token, second_token):
        is_same_document = document_indices[first_token] == document_indices[second_token]
        return mode != "complete_doc" or is_same_document

    bounds = list(zip(*find_block_bounds(np.array(join_ids), max_size, mode), strict=True))
    covered_tokens = [
        token for start, stop in bounds for token in range(start, stop) if join_ids[token] != EOS
    ]
    assert covered_tokens == [token for token, symbol in enumerate(join_ids) if symbol != EOS]
    for start, stop in bounds:
        assert 0 < stop - start <= max_size
        assert EOS not in (join_ids[start], join_ids[stop - 1])
        assert may_share_block(start, stop - 1)
        if mode != "none":  # only a sentence that exceeds a block is split
            assert not any(stop in span[1:] and len(span) <= max_size for span in sentence_spans)
        # The block is full: the next sentence would not fit.
        later_spans = [
            span
            for span in sentence_spans
            if span.start >= stop and may_share_block(start, span.start)
        ]
        assert not later_spans or later_spans[0].stop - start > max_size
