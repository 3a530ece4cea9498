"""`synclm perplexity`: the masked-LM loss on a text, with the same masks for every model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synclm_fairseq.batching import batch_stream
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.readers.detokenize import detokenize
from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.corpus.readers.sources import Source, find_sources, read_source
from synclm_fairseq.corpus.readers.splits import sample_items
from synclm_fairseq.corpus.readers.treebank import read_sentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.metrics import compute_scores, make_ratio_statistics
from synclm_fairseq.evaluation.options import PerplexityOptions
from synclm_fairseq.evaluation.result_records import DisplayExample, RunMetadata, TrialResult
from synclm_fairseq.evaluation.result_store import ResultStore, describe_data, load_or_compute_trial
from synclm_fairseq.files import hash_json
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.likelihood import TokenQuery, compute_log_probabilities
from synclm_fairseq.modeling.inference.loading import load_inference_model

MASK_FRACTION = 0.15
_CHUNK_CHARACTERS = 64_000  # about this much text is tokenized and masked at once
_FINGERPRINT_PARAGRAPHS = 100
_TRIAL_NAME = "scores"


@dataclass(frozen=True)
class PerplexityResult:
    """The masked-LM loss of one model on one text.

    Attributes:
        model_name: The model's canonical name.
        loss: The mean cross-entropy of a masked token, in nats.
        perplexity: `exp(loss)`.
        masked_token_count: The number of tokens in that mean.
    """

    model_name: str
    loss: float
    perplexity: float
    masked_token_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        return {
            "model": self.model_name,
            "loss": self.loss,
            "perplexity": self.perplexity,
            "masked": self.masked_token_count,
        }


def _read_paragraphs(sources: Sequence[Source], options: PerplexityOptions) -> Iterator[str]:
    for source in sources:
        for paragraph in read_source(source, options, None):
            if not isinstance(paragraph, Passage):  # from a treebank
                yield " ".join(read_sentence(entry).text for entry in paragraph.entries)
            elif options.layout == "words":
                yield detokenize(paragraph.text.split()).text
            else:
                yield paragraph.text


def build_masked_queries(
    model: InferenceModel, paragraph: str, rng: np.random.Generator
) -> list[TokenQuery]:
    """Mask `MASK_FRACTION` of a paragraph's tokens, and return a query for each of them.

    Args:
        model: A masked model.
        paragraph: If it exceeds the model's maximum length, it is split into equal segments.
        rng: Samples the masked positions.
    """
    assert model.mask_id is not None
    token_ids = np.array(model.tokenizer.encode(paragraph).ids, np.int64)
    if len(token_ids) == 0:
        return []
    segment_count = math.ceil(len(token_ids) / model.max_text_tokens)
    offset = len(model.prefix_token_ids)
    queries = []
    for segment in np.array_split(token_ids, segment_count):
        mask_count = math.ceil(MASK_FRACTION * len(segment))
        masked_indices = rng.permutation(len(segment))[:mask_count]
        masked_segment = segment.copy()
        masked_segment[masked_indices] = model.mask_id
        input_ids = model.add_special_tokens(masked_segment.tolist())
        for index in masked_indices.tolist():
            queries.append(TokenQuery(input_ids, offset + index, int(segment[index])))
    return queries


def _compute_trial(model: InferenceModel, paragraphs: Sequence[str], seed: int) -> TrialResult:
    rng = np.random.default_rng(seed)
    loss_sums: list[float] = []
    mask_counts: list[int] = []
    with create_progress_bar("Scoring", "paragraphs", len(paragraphs)) as progress_bar:
        for chunk in batch_stream(paragraphs, len, _CHUNK_CHARACTERS):
            queries = [build_masked_queries(model, paragraph, rng) for paragraph in chunk]
            loss_sums += (-compute_log_probabilities(model, queries)).tolist()
            mask_counts += map(len, queries)
            progress_bar.update(len(chunk))
    # A paragraph has no prediction to show, but the stored format has an entry for each example.
    return TrialResult(
        statistics={"loss": make_ratio_statistics(loss_sums, mask_counts)},
        is_correct=[False] * len(paragraphs),
        predictions=[""] * len(paragraphs),
    )


def _hash_tokenization(model: InferenceModel, paragraphs: Sequence[str]) -> str:
    sample = paragraphs[:_FINGERPRINT_PARAGRAPHS]
    token_ids = [model.tokenizer.encode(paragraph).ids for paragraph in sample]
    return hash_json([token_ids])  # stored results hash this nesting


def evaluate_perplexity(
    model_name: str,
    inputs: Sequence[str],
    output_directory: Path | None,
    options: PerplexityOptions,
) -> PerplexityResult:
    """Compute a model's masked-LM loss on a text.

    Args:
        model_name: A masked MODEL.
        inputs: Files, directories or globs of raw text or treebanks.
        output_directory: Where to store the result, or None.
        options: The text layout, the sample of paragraphs, the seed and the device.

    Raises:
        InputError: If there is no text, the model is causal, or `output_directory` holds a
            different run.
    """
    sources = find_sources(inputs, "valid", options)
    paragraphs = [text for text in _read_paragraphs(sources, options) if text.strip()]
    if not paragraphs:
        raise InputError(f"{', '.join(inputs)} holds no text.")
    paragraphs = sample_items(paragraphs, options.sample, options.seed)
    model = load_inference_model(model_name, options, with_head=True)
    if model.mask_id is None:
        raise InputError(f"{model_name} is a causal model. The masked-LM loss needs a masked one.")

    metadata = RunMetadata(
        task="perplexity",
        label=Path(inputs[0]).stem,
        metrics=["loss"],
        split="test",
        name=options.name,
        model={"name": model.name, "checksum": model.checksum},
        data=describe_data([source.path for source in sources], paragraphs),
        settings={"--seed": options.seed, "--precision": model.precision},
        planned_trials=[_TRIAL_NAME],
        # Losses under different tokenizers are not comparable.
        variant=_hash_tokenization(model, paragraphs),
    )
    store = None
    if output_directory:
        examples = [DisplayExample(paragraph, "") for paragraph in paragraphs]
        store = ResultStore.open(output_directory, metadata, examples, overwrite=options.overwrite)
    trial = load_or_compute_trial(
        store, _TRIAL_NAME, lambda: _compute_trial(model, paragraphs, options.seed)
    )
    loss = compute_scores(trial.statistics)["loss"]
    return PerplexityResult(
        model_name=model.name,
        loss=loss,
        perplexity=math.exp(loss),
        masked_token_count=int(trial.statistics["loss"][:, 1].sum()),
    )
