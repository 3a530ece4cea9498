"""Token ids in fairseq's order, for a model whose special tokens have other ids.

Every stream and batch has `<s>` 0, `<pad>` 1, `</s>` 2 and `<unk>` 3. BERT's `[CLS]` is 101, so it
exchanges ids with the token 0. A token's id in the model's own tokenizer is its source id.
"""

from collections.abc import Sequence
from typing import Any

from synclm_fairseq.syntax.symbols import BOS, EOS, PAD, UNK

FAIRSEQ_SPECIAL_IDS = (BOS, PAD, EOS, UNK)


def build_source_ids(special_ids: Sequence[int], vocabulary_size: int) -> list[int]:
    """Return the source id of each token id below `vocabulary_size`.

    Args:
        special_ids: The source ids of `<s>`, `<pad>`, `</s>` and `<unk>`, which are distinct.
        vocabulary_size: The number of token ids.
    """
    source_ids = list(range(vocabulary_size))
    for token_id, source_id in enumerate(special_ids):
        index = source_ids.index(source_id)
        source_ids[index] = source_ids[token_id]
        source_ids[token_id] = source_id
    return source_ids


def invert_ids(source_ids: Sequence[int]) -> list[int]:
    """Return the token id of each source id, given the permutation `source_ids`."""
    return sorted(range(len(source_ids)), key=source_ids.__getitem__)


def renumber_definition(definition: dict[str, Any], source_ids: Sequence[int]) -> None:
    """Give the tokenizer `definition`, a parsed tokenizer.json, the order `source_ids`, in place.

    `tokenizers` numbers the added tokens that its model lacks by itself, so they join the model.
    """
    token_ids = invert_ids(source_ids)
    model = definition["model"]
    added_tokens = definition["added_tokens"]
    if isinstance(model["vocab"], dict):
        vocab = model["vocab"] | {token["content"]: token["id"] for token in added_tokens}
        model["vocab"] = {token: token_ids[source_id] for token, source_id in vocab.items()}
    else:  # a unigram model lists its pieces and their scores in the order of their ids
        pieces = {token["id"]: [token["content"], 0.0] for token in added_tokens}
        pieces.update(enumerate(model["vocab"]))
        model["vocab"] = [pieces[source_id] for source_id in source_ids[: len(pieces)]]
        if model.get("unk_id") is not None:
            model["unk_id"] = token_ids[model["unk_id"]]
    for token in added_tokens:
        token["id"] = token_ids[token["id"]]
