"""Models and corpora for the benchmarks. They need no network unless a model is named."""

import logging
import math
import platform
import random
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.preprocessing.binarize import binarize
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.parse import find_inputs, parse_corpus
from synclm_fairseq.pretraining.options import DEMO_CORPUS_DIRECTORY
from synclm_fairseq.resource_limits import count_available_cores

logging.basicConfig(force=True, level=logging.WARNING)  # importing fairseq would set it to DEBUG

# num_layers, hidden_size, num_heads
MODEL_SIZES = {"tiny": (2, 32, 4), "base": (12, 768, 12), "large": (24, 1024, 16)}
ROBERTA_VOCABULARY_SIZE = 50265
MIN_DOCUMENT_TOKENS = 8
MAX_DOCUMENT_TOKENS = 500


def describe_hardware() -> str:
    """Return the GPU's name, or else the CPU's with its core count and instruction set."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpu_name = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
    return f"{cpu_name}, {count_available_cores()} cores, {torch.backends.cpu.get_cpu_capability()}"


def count_required_flops(config, lengths, masked_count):
    """Count training FLOPs when the last layer's output is needed for one token per sequence."""
    skipped_tokens = sum(lengths) - len(lengths)
    skipped_weights = config.hidden_size * (config.hidden_size + 2 * config.intermediate_size)
    return config.count_training_flops(lengths, masked_count) - 6 * skipped_tokens * skipped_weights


def read_demo_sentences() -> list[str]:
    """Return the text of each sentence of the bundled corpus."""
    paths = sorted(DEMO_CORPUS_DIRECTORY.glob("*/*.conllu"))
    lines = [line for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    return [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]


def write_random_model(directory: Path, size: str, tokenizer_name: str | None = None) -> str:
    """Write a random RoBERTa of `size` to `directory`, and return its name as a MODEL.

    Without `tokenizer_name`, a tokenizer is trained on the bundled corpus.
    """
    transformers.logging.disable_progress_bar()
    directory.mkdir(parents=True)
    if tokenizer_name:
        transformers.AutoTokenizer.from_pretrained(tokenizer_name).save_pretrained(directory)
    else:
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(
            read_demo_sentences(),
            min_frequency=1,
            special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
            show_progress=False,
        )
        tokenizer.save_model(str(directory))
    num_layers, hidden_size, num_heads = MODEL_SIZES[size]
    config = transformers.RobertaConfig(
        vocab_size=ROBERTA_VOCABULARY_SIZE,
        num_hidden_layers=num_layers,
        hidden_size=hidden_size,
        intermediate_size=4 * hidden_size,
        num_attention_heads=num_heads,
        max_position_embeddings=514,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
    )
    transformers.RobertaForMaskedLM(config).save_pretrained(directory)
    return str(directory)


def _split_into_uneven_documents(line_indices, line_lengths, blank_index):
    """Insert `blank_index` so that document lengths are log-uniform."""
    rng = random.Random(0)
    length_ratio = MAX_DOCUMENT_TOKENS / MIN_DOCUMENT_TOKENS
    output_indices = []
    remaining_tokens = 0.0
    for index in line_indices:
        if not line_lengths[index]:
            continue
        if line_lengths[index] > remaining_tokens:
            output_indices.append(blank_index)
            remaining_tokens = MIN_DOCUMENT_TOKENS * length_ratio ** rng.random()
        output_indices.append(index)
        remaining_tokens -= line_lengths[index] + 1
    return output_indices[1:]


def prepare_corpus(
    directory: Path, treebanks: list[str], model: str, min_tokens: int, *, uneven: bool = False
) -> Path:
    """Binarize a treebank, repeated up to `min_tokens`, and return the DATA directory.

    Args:
        directory: Receives the streams and the data.
        treebanks: Input files or directories. The bundled corpus is used if it is empty.
        model: The MODEL whose tokenizer is used.
        min_tokens: The minimum corpus size.
        uneven: Regroup the lines into documents of widely varying length.
    """
    streams_directory = directory / "streams"
    options = ParseOptions()
    sources = find_inputs({"train": treebanks or [str(DEMO_CORPUS_DIRECTORY / "train")]}, options)
    manifest = parse_corpus(sources, load_vocabulary(model), model, streams_directory, options)
    stream_lines = {
        path: path.read_text("utf-8").split("\n")[:-1] for path in streams_directory.glob("train.*")
    }
    line_lengths = [len(line.split()) for line in stream_lines[streams_directory / "train.join"]]
    line_indices = [
        index for index, length in enumerate(line_lengths) if length <= MAX_DOCUMENT_TOKENS
    ]
    line_indices *= math.ceil(min_tokens / manifest.splits["train"]["tokens"])
    if uneven:
        line_indices = _split_into_uneven_documents(
            line_indices, line_lengths, blank_index=line_lengths.index(0)
        )
    for path, lines in stream_lines.items():
        path.write_text("".join(f"{lines[index]}\n" for index in line_indices), encoding="utf-8")
    output_lengths = [line_lengths[index] for index in line_indices]
    blank_count = output_lengths.count(0)
    manifest.splits["train"].update(
        {
            "documents": blank_count,
            "lines": len(output_lengths) - blank_count,
            "tokens": sum(output_lengths),
        }
    )
    manifest.write(streams_directory)
    binarize(streams_directory, directory / "data")
    return directory / "data"
