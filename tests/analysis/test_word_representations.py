"""The word-level vectors and attention that the analyses read, against transformers."""

import pytest
import torch
import transformers

from synclm_fairseq.corpus.readers.annotated_sentence import parse_annotated_sentence
from synclm_fairseq.corpus.readers.word_tokenizer import join_words, split_words
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.word_pooling import (
    compute_word_attention,
    compute_word_vectors,
)
from synclm_fairseq.options import DeviceOptions
from tests.support.parity import assert_tensors_close
from tests.support.task_files import SENTENCES, TEXTS

FP32_OPTIONS = DeviceOptions(precision="fp32", cpu=True)
ZERO_WIDTH_SPACE = "\u200b"  # BERT's tokenizer drops it.


@pytest.mark.parametrize("model_family", ["roberta", "xlmr", "bert", "distilbert"])
def test_compute_word_vectors_matches_mean_of_transformers_hidden_states(
    request, non_roberta_model, model_family
):
    if model_family in ("roberta", "xlmr"):
        model_directory = request.getfixturevalue(model_family)
    else:
        model_directory = non_roberta_model(model_family)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    reference_model = transformers.AutoModel.from_pretrained(model_directory).eval()
    model = load_inference_model(str(model_directory), FP32_OPTIONS)

    for sentence_index, word_vectors in compute_word_vectors(model, SENTENCES[:5]):
        sentence = SENTENCES[sentence_index]
        inputs = tokenizer(sentence.text, return_tensors="pt", return_offsets_mapping=True)
        token_starts, token_stops = inputs["offset_mapping"][0].T
        outputs = reference_model(inputs["input_ids"], output_hidden_states=True)
        hidden_states = torch.stack(outputs.hidden_states, 2)[0]  # (tokens, layers, hidden_size)
        for actual, form, word_end in zip(
            word_vectors, sentence.forms, sentence.word_ends, strict=True
        ):
            overlaps_word = (token_starts < word_end) & (token_stops > word_end - len(form))
            expected = hidden_states[overlaps_word].mean(0)
            assert_tensors_close(actual, expected, torch.float32)


def test_compute_word_vectors_returns_vector_for_every_word(roberta, non_roberta_model):
    rows = [
        ("1", "Vins", 0),
        ("2-3", "du", "_"),
        ("2", "de", 5),
        ("3", "le", 5),
        ("4", ZERO_WIDTH_SPACE, 5),
        ("5", "pays", 1),
    ]
    french_sentence = parse_annotated_sentence(
        "\n".join(f"{word_id}\t{form}\t_\t_\t_\t_\t{head}\t_\t_\t_" for word_id, form, head in rows)
    )
    long_sentence = split_words(" ".join(TEXTS[:20]))
    sentences = [french_sentence, long_sentence, join_words((ZERO_WIDTH_SPACE,))]

    for model_directory in (roberta, non_roberta_model("bert")):
        model = load_inference_model(str(model_directory), FP32_OPTIONS)
        assert len(long_sentence.forms) > model.max_positions
        word_vectors = dict(compute_word_vectors(model, sentences))
        assert [len(word_vectors[index]) for index in range(3)] == [5, len(long_sentence.forms), 1]
        french_vectors = word_vectors[0]
        assert torch.equal(french_vectors[1], french_vectors[2])  # Both are the token "du".
        assert not torch.equal(french_vectors[0], french_vectors[1])
        for vectors in word_vectors.values():
            assert vectors.isfinite().all()
            assert vectors.norm(dim=-1).min() > 0


def test_compute_word_attention_ignores_word_that_tokenizer_drops(non_roberta_model):
    model = load_inference_model(str(non_roberta_model("bert")), DeviceOptions(precision="fp32"))
    sentences = [join_words(("Owls", "hunt")), join_words(("Owls", ZERO_WIDTH_SPACE, "hunt"))]
    attention_maps = dict(compute_word_attention(model, sentences, []))
    torch.testing.assert_close(attention_maps[1][:, ::2, ::2], attention_maps[0])
