"""`synclm attention`: plot the paper's Figure 3, and measure how far attention follows syntax."""

from collections.abc import Sequence
from pathlib import Path

from synclm_fairseq.analysis.attention.plots import plot_attention
from synclm_fairseq.analysis.attention.results import (
    AttentionMap,
    AttentionResult,
    ModelAttentionResult,
)
from synclm_fairseq.analysis.attention.statistics import (
    measure_attention,
    normalize_rows,
)
from synclm_fairseq.analysis.inputs import resolve_layers
from synclm_fairseq.analysis.options import AttentionOptions
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    read_annotated_sentences,
)
from synclm_fairseq.corpus.readers.word_tokenizer import remove_whitespace, split_words
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.display_names import shorten_model_names
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.word_pooling import (
    compute_word_attention,
    validate_sentence_lengths,
)
from synclm_fairseq.plotting.figures import lock_plot_paths, save_figure
from synclm_fairseq.plotting.words import validate_plotted_sentence


def _select_plotted_sentence(options: AttentionOptions) -> AnnotatedSentence:
    if not options.parse:
        if not options.text.strip():
            raise InputError("An attention map needs a sentence: give --text or --parse.")
        return split_words(options.text, "--text")
    sentences = read_annotated_sentences([options.parse], "heads")
    if options.text:
        requested_characters = remove_whitespace(options.text)
        for sentence in sentences:
            if remove_whitespace(sentence.text) == requested_characters:
                return sentence
        raise InputError(f"No sentence in {options.parse} matches --text.")
    if not 0 <= options.sentence <= len(sentences):
        raise InputError(f"--sentence must be from 1 to {len(sentences):,}.")
    return sentences[max(options.sentence - 1, 0)]


def _compute_attention_map(
    model: InferenceModel,
    model_name: str,
    sentence: AnnotatedSentence,
    layers: Sequence[int],
    head_indices: Sequence[int],
) -> AttentionMap:
    weights_by_sentence = dict(compute_word_attention(model, [sentence], head_indices))
    if not weights_by_sentence:
        raise InputError(f"The text is longer than {model_name}'s {model.max_text_tokens} tokens.")
    layer_indices = [layer - 1 for layer in layers]
    mean_weights = weights_by_sentence[0][layer_indices].mean(0).double().cpu().numpy()
    return AttentionMap(sentence, normalize_rows(mean_weights))


def analyze_attention(
    model_names: Sequence[str], plot_path: Path | None, options: AttentionOptions
) -> AttentionResult:
    """Plot a sentence's attention, measure attention over `options.treebank`, or do both.

    Args:
        model_names: One MODEL, or two to compare.
        plot_path: The file for the heat maps, or None to leave them to `plot_attention`.
        options: The sentence, treebank, layers and heads.
    """
    if len(model_names) > 2 or len(options.titles) not in (0, len(model_names)):
        raise InputError("Give one MODEL or two, and with --titles one title for each.")
    has_sentence = bool(plot_path or options.text or options.parse)
    if not (has_sentence or options.treebank):
        raise InputError("Give --text and --out to plot a sentence, or --treebank to measure.")
    with lock_plot_paths(plot_path, overwrite=options.overwrite):
        plotted_sentence = _select_plotted_sentence(options) if has_sentence else None
        result = _compute_result(model_names, plotted_sentence, options)
        if plot_path is not None:
            save_figure(plot_attention(result), plot_path)
    return result


def _compute_result(
    model_names: Sequence[str],
    plotted_sentence: AnnotatedSentence | None,
    options: AttentionOptions,
) -> AttentionResult:
    if plotted_sentence is not None:
        validate_plotted_sentence(plotted_sentence)
    treebank = read_annotated_sentences(options.treebank, "trees") if options.treebank else []
    validate_sentence_lengths(treebank)

    titles = list(options.titles) or shorten_model_names(model_names)
    head_indices = [head - 1 for head in options.heads]
    model_results = []
    for model_name, title in zip(model_names, titles, strict=True):
        model = load_inference_model(model_name, options)
        layers = resolve_layers(options.layer, model.num_layers, min_layer=1)
        attention_map = None
        if plotted_sentence is not None:
            attention_map = _compute_attention_map(
                model, model_name, plotted_sentence, layers, head_indices
            )
        statistics = measure_attention(model, treebank, layers, head_indices) if treebank else None
        model_results.append(ModelAttentionResult(model_name, title, attention_map, statistics))
    return AttentionResult(model_results)
