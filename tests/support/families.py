"""A tiny random model of each family, with a tokenizer that is laid out as the published one."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tokenizers
import torch
import transformers

_VOCABULARY_SIZE = 700
_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "max_position_embeddings": 130,
}


def _list_pieces(tokenizer, texts):
    """Return the characters of `texts`, and their most frequent words, in a fixed order."""
    word_counts = {}
    for text in texts:
        normalized_text = tokenizer.normalizer.normalize_str(text) if tokenizer.normalizer else text
        for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(normalized_text):
            word_counts[word] = word_counts.get(word, 0) + 1
    characters = sorted({character for word in word_counts for character in word})
    words = sorted(
        word_counts.keys() - set(characters), key=lambda word: (-word_counts[word], word)
    )
    return characters, words[: _VOCABULARY_SIZE - len(characters)]


def build_wordpiece_tokenizer(texts, class_name="BertTokenizer", *, do_lower_case=False):
    """As in BERT, `[PAD]` is first, and the other special tokens follow some unused ones."""
    tokenizer_class = getattr(transformers, class_name)
    empty_tokenizer = tokenizer_class(do_lower_case=do_lower_case).backend_tokenizer
    characters, words = _list_pieces(empty_tokenizer, texts)
    tokens = ["[PAD]", *(f"[unused{index}]" for index in range(9))]
    tokens += ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *words]
    tokens += [f"##{character}" for character in characters]
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    return tokenizer_class(vocab=vocab, do_lower_case=do_lower_case)


def build_unigram_tokenizer(texts, class_name, special_tokens):
    """`special_tokens` come first. The mask token is added after the pieces."""
    tokenizer_class = getattr(transformers, class_name)
    characters, words = _list_pieces(tokenizer_class().backend_tokenizer, texts)
    vocab = [(token, 0.0) for token in special_tokens]
    return tokenizer_class(vocab=vocab + [(piece, -5.0) for piece in characters + words])


def build_modernbert_tokenizer(texts):
    """A byte-level BPE, to which a run of spaces and all special tokens are added."""
    bpe = tokenizers.ByteLevelBPETokenizer(unicode_normalizer="nfc")
    bpe.train_from_iterator(texts, vocab_size=_VOCABULARY_SIZE, show_progress=False)
    tokenizer = tokenizers.Tokenizer.from_str(bpe.to_str())
    names = ("unk", "cls", "sep", "pad", "mask")
    special_tokens = {f"{name}_token": f"[{name.upper()}]" for name in names}
    tokenizer.add_tokens(["   "])
    tokenizer.add_special_tokens(list(special_tokens.values()))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B [SEP]",
        [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_input_names=["input_ids", "attention_mask"],
        **special_tokens,
    )


_build_uncased_tokenizer = partial(build_wordpiece_tokenizer, do_lower_case=True)
_build_camembert_tokenizer = partial(
    build_unigram_tokenizer,
    class_name="CamembertTokenizer",
    special_tokens=["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED", "<s>", "</s>"],
)
_build_deberta_tokenizer = partial(
    build_unigram_tokenizer,
    class_name="DebertaV2Tokenizer",
    special_tokens=["[PAD]", "[CLS]", "[SEP]", "[UNK]"],
)
_DEBERTA_V3_VALUES = {
    "relative_attention": True,
    "position_buckets": 8,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pooler_hidden_size": 32,
}


class TinyModel(NamedTuple):
    """How to build a tiny model, and the backend that is expected to run it."""

    class_name: str
    build_tokenizer: Callable
    config_values: dict
    uses_transformers: bool = False


TINY_MODELS = {
    "bert": TinyModel("BertForPreTraining", build_wordpiece_tokenizer, {}),
    "bert-encoder": TinyModel("BertModel", _build_uncased_tokenizer, {}),
    "distilbert": TinyModel(
        "DistilBertForMaskedLM",
        partial(_build_uncased_tokenizer, class_name="DistilBertTokenizer"),
        {"hidden_dim": 64},
    ),
    "camembert": TinyModel(
        "CamembertForMaskedLM", _build_camembert_tokenizer, {"type_vocab_size": 1}
    ),
    "electra-generator": TinyModel(
        "ElectraForMaskedLM", _build_uncased_tokenizer, {"embedding_size": 16}
    ),
    "electra-discriminator": TinyModel(
        "ElectraForPreTraining", _build_uncased_tokenizer, {"embedding_size": 32}
    ),
    "modernbert": TinyModel(
        "ModernBertForMaskedLM",
        build_modernbert_tokenizer,
        {"local_attention": 8, "classifier_pooling": "mean"},
        uses_transformers=True,
    ),
    "deberta-v3": TinyModel(
        "DebertaV2ForMaskedLM", _build_deberta_tokenizer, _DEBERTA_V3_VALUES, uses_transformers=True
    ),
    "deberta-v3-encoder": TinyModel(
        "DebertaV2Model", _build_deberta_tokenizer, _DEBERTA_V3_VALUES, uses_transformers=True
    ),
    # A family that the package does not describe, with token types and a pooler.
    "albert": TinyModel(
        "AlbertForPreTraining",
        _build_uncased_tokenizer,
        {"embedding_size": 16},
        uses_transformers=True,
    ),
}


def save_family_model(directory, name, texts):
    """Write the model `name` of `TINY_MODELS` to `directory`, with a tokenizer for `texts`."""
    tiny_model = TINY_MODELS[name]
    tokenizer = tiny_model.build_tokenizer(texts)
    tokenizer.save_pretrained(directory)
    model_class = getattr(transformers, tiny_model.class_name)
    config = model_class.config_class(
        vocab_size=len(tokenizer) + 3,  # as in ModernBERT and DeBERTa, some rows have no token
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        **_SIZES | tiny_model.config_values,
    )
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():  # so that no bias is zero, and attention is far from uniform
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(directory)


def read_config(directory):
    return json.loads((directory / "config.json").read_text())
