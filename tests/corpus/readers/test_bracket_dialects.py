"""Bracket conventions other than the Penn Treebank's."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.corpus.readers.bracket_dialects import find_word_error, standardize_tree
from synclm_fairseq.corpus.readers.brackets import parse_tree
from synclm_fairseq.errors import InputError
from tests.corpus.readers.sample_corpora import (
    count_dropped,
    format_row,
    read_corpus,
    read_sentences,
    write_file,
)

HISTORICAL_TREE = """( (IP-MAT (NP-SBJ (D The) (N owl)
      (CP-REL (WNP-2 0) (C 0) (IP-SUB (NP-OB1 *T*-2) (NP-SBJ (PRO we)) (VBD saw))))
  (VBD had) (VB *) (NUM 0) (. .))
  (ID OWLS,3.14))
"""
SGML_TREES = """<DOC>
<DOCID> 7 </DOCID>
<HEADLINE>Owls (again)</HEADLINE>
<S ID=1>
( (IP (NP (NN 猫)) (VP (VV 睡))
      (PU 。)) )
</S>
<S ID=2>( (IP (VV 走) (PU <)) )</S>
</DOC>
<DOC>
<S ID=3>
( (IP (VV 来)) )
</S>
</DOC>
"""


@pytest.mark.parametrize(
    ("tree_text", "expected_text", "expected_drop_counts"),
    [
        ("(STA+fcl (H+n Corujas) (,)\n (P+v-fin dormem) (.))", "Corujas, dormem.", {}),
        ("(S (N Owls) (PRN (( () (J old)\n () )))\n (V sleep))", "Owls (old) sleep", {}),
        ("(S (N Owls) (-RRB- ))\n (V sleep) (PUNCT ())", "Owls) sleep (", {}),
        ("(VROOT ($( -LRB-)\n (S (NN Eulen)) ($( -RRB-))", "(Eulen)", {}),
        (HISTORICAL_TREE, "The owl we saw had 0.", {"traces": 4, "markup leaves": 1}),
        ("(S (NP (-NONE- *PRO*)) (CD 0) (NFP *) (VBZ *hugs*))", "0 * *hugs*", {"traces": 1}),
        ("( S ( NP ( NNS Owls ) ) ( VP ( VBP sleep ) ) )", "Owls sleep", {}),
        ("(S (NP the owl) (VP flew off))", "the owl flew off", {}),
        ("(S (NP (Np Hà Nội)) (VP (V đẹp)))", "Hà Nội đẹp", {}),
        ("( (sentence (sn (nc Lechuzas)) (grup.verb (vm duermen))) )", "Lechuzas duermen", {}),
    ],
)
def test_bracket_reader_accounts_for_every_leaf(
    tmp_path, tree_text, expected_text, expected_drop_counts
):
    path = write_file(tmp_path / "a.ptb", f"{tree_text}\n" * 2)
    sentences = read_sentences(path)
    assert [sentence.text for sentence in sentences] == [expected_text] * 2
    assert len(sentences[0].gap_depths) == len(sentences[0].word_ends) - 1
    assert count_dropped(path) == {rule: 2 * count for rule, count in expected_drop_counts.items()}


@pytest.mark.parametrize(
    ("tree_text", "cause"),
    [
        ("( ( The owl ) ( is asleep ) )", "'The' is a word where a label is expected"),
        ("( He ( is asleep ) )", "'He' is a word where a label"),
        ("((The owl) (is asleep))", "'The' is a word where a label"),
        ("((The old owl) (is (fast asleep)))", "'The' is a word where a label"),
        ("(S (NP (owls)) (VP (sleep)))", "the node 'owls' has no leaf"),
        ("(S (sn (da0fp0 Las el) (nc aves ave)) (vm duermen dormir) (Fp . .))", "has a lemma"),
        ("(S (NNS Owls owl) (VBD slept sleep))", "has a lemma"),
        ("(S (N Uglur-ugla) (V sofa-sofa) (ADV vel-vel) (. .-.))", "has a lemma"),
        ("(S (NN owl(s)) (V sleep))", "followed by an unescaped parenthesis"),
        ("(S (NN owl) (SYM () (V sleep)))", "has empty brackets"),
    ],
)
def test_bracket_reader_refuses_or_drops_tree_with_undetermined_words(tmp_path, tree_text, cause):
    path = write_file(tmp_path / "a.ptb", f"(S (V Go))\n{tree_text}\n")
    with pytest.raises(InputError, match=rf"a\.ptb:2: .*{cause}"):
        read_sentences(path)
    assert [sentence.text for sentence in read_sentences(path, keep_malformed=True)] == ["Go", ""]
    assert count_dropped(path, keep_malformed=True) == {
        "malformed sentences with undetermined words": 1
    }


def test_bracket_reader_does_not_keep_text_outside_brackets(tmp_path):
    path = write_file(tmp_path / "a.ptb", "(S (V Go))\nSOURCE: page 3\n")
    assert [sentence.text for sentence in read_sentences(path, keep_malformed=True)] == ["Go", ""]
    assert count_dropped(path, keep_malformed=True) == {"words outside any bracket": 3}


@pytest.mark.parametrize("file_name", ["a.mrg", "a.fid", "a.nw", "a.xml"])
def test_bracket_reader_reads_trees_inside_sgml(tmp_path, file_name):
    path = write_file(tmp_path / file_name, SGML_TREES)
    sentences = read_sentences(path)
    assert [sentence.text for sentence in sentences] == ["猫睡。", "走<", "来"]
    assert sentences[0].gap_depths == [2, 2]
    assert [paragraph.is_document_start for paragraph in read_corpus(path)] == [True, False, True]
    assert count_dropped(path) == {"lines of SGML": 11}


def test_bracket_reader_ends_unbalanced_tree_at_closing_tag(tmp_path):
    path = write_file(tmp_path / "a.mrg", "<S>\n(S (V Go)\n</S>\n<S>\n(IP (V Stop))\n</S>\n")
    sentences = read_sentences(path, keep_malformed=True)
    actual = [(sentence.text, sentence.no_tree_reason) for sentence in sentences]
    assert actual == [("Go", "malformed"), ("Stop", None)]


def test_align_tree_takes_trace_like_word_literally_only_if_conllu_has_it(tmp_path):
    rows = format_row(1, "Go", 0) + format_row(2, "0", 1)
    write_file(tmp_path / "a.conllu", f"{rows}\n{format_row(1, 'Go', 0)}")
    write_file(tmp_path / "a.ptb", "(S (V Go) (NP 0))\n" * 2)
    assert [sentence.gap_depths for sentence in read_sentences(tmp_path)] == [[1], []]


LEAVES = st.sampled_from(["owl", "Owl", "0", "*", "*T*-1", ",", "-LRB-", "x-ray", "<b>", "猫"])
PRETERMINALS = st.builds("({} {})".format, st.sampled_from(["NN", "NP", "-NONE-", ","]), LEAVES)
TREES = st.recursive(
    PRETERMINALS,
    lambda children: st.lists(children, min_size=1).map(lambda nodes: f"(S {' '.join(nodes)})"),
    max_leaves=12,
)


@settings(max_examples=100)
@given(TREES)
def test_parse_tree_keeps_or_counts_every_leaf(tree_text):
    standardized_text = standardize_tree(tree_text)
    tree = parse_tree(standardized_text)
    assert find_word_error(standardized_text) is None
    assert tree.error_message is None
    assert len(tree.words) + len(tree.drop_rules) == len(re.findall(r"[^()]\)", tree_text))


@pytest.mark.parametrize(("template", "expected"), [("<S>\n{}\n</S>", "AT&T"), ("{}", "AT&amp;T")])
def test_bracket_reader_decodes_entities_only_inside_sgml(tmp_path, template, expected):
    path = write_file(tmp_path / "a.mrg", template.format("(S (NNP AT&amp;T) (VBZ wins))"))
    assert [sentence.text for sentence in read_sentences(path)] == [f"{expected} wins"]
