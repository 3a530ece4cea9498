"""Bracketed trees, as treebanks write them."""

from tests.corpus.readers.sample_corpora import read_sentences, write_file


def test_bracket_reader_skips_comments_traces_and_markup(tmp_path):
    content = """*x* A copyright notice *x*
( (S (NP-SBJ-1 (PRP He))
     (VP (VBZ does) (RB n't)

         (S (NP-SBJ (-NONE- *-1)) (VP (VB smile)))
         (PRN (-LRB- -LRB-) (SYM :-RRB-) (-RRB- -RRB-)))
     (. .)
))
((CODE <TURN>))
(ROOT
(NP (CD 1\\/2)
(NN cup)))
"""
    with_trace, markup_only, unindented = read_sentences(write_file(tmp_path / "a.mrg", content))
    assert with_trace.text == "He doesn't smile (:))."
    assert with_trace.gap_depths == [2, 3, 3, 3, 4, 4, 2]
    assert markup_only.word_ends == []
    assert unindented.text == "1/2 cup"
    assert unindented.heads is None


def test_bracket_reader_recovers_after_unbalanced_tree(tmp_path):
    content = "(S (D a) (N b)\n(S (V Go))\n(S (V Stop)))\n(S (V Run))\n"
    sentences = read_sentences(write_file(tmp_path / "a.ptb", content), keep_malformed=True)
    no_tree_reasons = [sentence.no_tree_reason for sentence in sentences]
    assert no_tree_reasons == ["malformed", None, "malformed", None]


def test_bracket_reader_handles_depth_above_recursion_limit(tmp_path):
    path = write_file(tmp_path / "a.ptb", "(X " * 50_000 + "a b" + ")" * 50_000)
    (sentence,) = read_sentences(path)
    assert sentence.text == "a b"
