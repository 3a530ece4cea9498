"""Time the structural probe on all layers at once, against Hewitt and Manning's per-layer method.

Both use the same word vectors. The one encoder pass that computes them is added to both times.
"""

import argparse
import time

import numpy as np
import torch
from tabulate import tabulate
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from workload import describe_hardware

from synclm_fairseq.analysis.embedding_store import open_embedding_stores
from synclm_fairseq.analysis.inputs import read_treebank_splits
from synclm_fairseq.analysis.options import ProbeOptions
from synclm_fairseq.analysis.probe.losses import ProbeTargets
from synclm_fairseq.analysis.probe.metrics import (
    apply_probes,
    compute_probe_scores,
    evaluate_predictions,
)
from synclm_fairseq.analysis.probe.training import ProbeWeights, train_probes
from synclm_fairseq.console import log_message
from synclm_fairseq.modeling.inference.loading import load_inference_model

SENTENCES_PER_BATCH = 20
EARLY_STOPPING_EPOCHS = 5
PADDING_TARGET = -1


def compute_reference_distance_loss(projected, gold_distances, word_counts):
    """Return the published distance loss of `projected`, (sentences, words, rank)."""
    differences = projected[:, :, None] - projected[:, None]  # (sentences, words, words, rank)
    errors = (differences.pow(2).sum(-1) - gold_distances).abs()
    errors = errors * (gold_distances != PADDING_TARGET)
    return (errors.sum((1, 2)) / word_counts**2).mean()


def compute_reference_depth_loss(projected, gold_depths, word_counts):
    """Return the published depth loss of `projected`, (sentences, words, rank)."""
    errors = (projected.pow(2).sum(-1) - gold_depths).abs()
    errors = errors * (gold_depths != PADDING_TARGET)
    return (errors.sum(1) / word_counts).mean()


def iterate_padded_batches(examples, example_order, device):
    """Yield padded vectors, padded targets and word counts. `examples` holds (vectors, target)."""
    for start in range(0, len(example_order), SENTENCES_PER_BATCH):
        batch = [examples[index] for index in example_order[start : start + SENTENCES_PER_BATCH]]
        word_vectors, targets = zip(*batch, strict=True)
        word_counts = torch.tensor([len(vectors) for vectors in word_vectors])
        max_word_count = int(word_counts.max())
        padded_targets = []
        for target in targets:
            padding = (0, max_word_count - len(target)) * target.dim()
            padded_targets.append(functional.pad(target, padding, value=PADDING_TARGET))
        yield (
            pad_sequence(word_vectors, batch_first=True).to(device),
            torch.stack(padded_targets).float().to(device),
            word_counts.to(device),
        )


def train_reference_probe(examples, loss_function, options, device):
    """Train one probe on one layer as published: Adam, decay on a plateau, and early stopping.

    Args:
        examples: For "train" and "valid", each sentence's (words, hidden_size) vectors and target.
        loss_function: The distance loss or the depth loss.
        options: The rank, the epoch limit and the seed.
        device: The device to train on.

    Returns:
        (hidden_size, rank) the weights with the best validation loss.
    """
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    first_vectors, _ = examples["train"][0]
    weights = torch.empty(first_vectors.shape[1], options.rank).uniform_(-0.05, 0.05)
    weights = weights.to(device).requires_grad_()
    optimizer = torch.optim.Adam([weights], lr=1e-3)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.1, patience=0)

    def iterate_losses(split, example_order):
        batches = iterate_padded_batches(examples[split], example_order, device)
        for word_vectors, targets, word_counts in batches:
            yield loss_function(word_vectors @ weights, targets, word_counts)

    best_loss = np.inf
    best_epoch = 0
    best_weights = None
    for epoch in range(options.max_epoch):
        for loss in iterate_losses("train", rng.permutation(len(examples["train"]))):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            valid_losses = iterate_losses("valid", range(len(examples["valid"])))
            valid_loss = np.mean([loss.item() for loss in valid_losses])
        scheduler.step(valid_loss)
        if valid_loss < best_loss - 1e-4:
            best_loss = valid_loss
            best_epoch = epoch
            best_weights = weights.detach().clone()
        elif epoch - best_epoch >= EARLY_STOPPING_EPOCHS:
            break
    return best_weights


def train_layer_by_layer(embedding_stores, targets, options):
    """Train both reference probes on each layer of `embedding_stores` in turn."""
    device = embedding_stores["train"].device
    distance_weights = []
    depth_weights = []
    for layer_index in range(embedding_stores["train"].num_layers):
        distance_examples = {"train": [], "valid": []}
        depth_examples = {"train": [], "valid": []}
        for split in ("train", "valid"):
            for sentence_index, vectors in embedding_stores[split].iterate_sentences():
                layer_vectors = vectors[:, layer_index].float().cpu()
                sentence_targets = targets[split][sentence_index]
                distance_examples[split].append((layer_vectors, sentence_targets.distances))
                depth_examples[split].append((layer_vectors, sentence_targets.depths))
        distance_weights.append(
            train_reference_probe(
                distance_examples, compute_reference_distance_loss, options, device
            )
        )
        depth_weights.append(
            train_reference_probe(depth_examples, compute_reference_depth_loss, options, device)
        )
        log_message(f"The published procedure has finished {layer_index + 1} layers")
    return ProbeWeights(torch.stack(distance_weights), torch.stack(depth_weights))


def train_all_layers(embedding_stores, targets, options):
    """Train the probes on all layers of `embedding_stores` at once, as `synclm probe` does."""
    return train_probes(
        train_embeddings=embedding_stores["train"],
        train_targets=targets["train"],
        valid_embeddings=embedding_stores["valid"],
        valid_targets=targets["valid"],
        options=options,
    )


def parse_arguments():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", help="a CoNLL-U file, from which valid and test are held out")
    parser.add_argument("--model", default="distilbert/distilroberta-base")
    parser.add_argument(
        "--sentences", type=int, default=1500, help="approximate number of training sentences"
    )
    parser.add_argument("--layers", type=int, nargs="+", help="layers to probe (default: all)")
    return parser.parse_args()


def main():
    """Print each method's time, and its test UUAS for each layer."""
    arguments = parse_arguments()
    options = ProbeOptions()
    splits = read_treebank_splits({"train": [arguments.treebank]}, require_heads=True)
    stride = max(len(splits["train"]) // arguments.sentences, 1)
    for split in ("train", "valid"):
        splits[split] = splits[split][::stride]
    targets = {
        split: [ProbeTargets.from_heads(sentence.heads) for sentence in sentences]
        for split, sentences in splits.items()
    }
    model = load_inference_model(arguments.model, options)
    layers = arguments.layers or range(model.num_layers + 1)
    methods = {"synclm": train_all_layers, "layer by layer": train_layer_by_layer}

    rows = []
    start_time = time.perf_counter()
    with open_embedding_stores(model, splits, layers, scratch_directory="") as embedding_stores:
        encoding_seconds = time.perf_counter() - start_time
        for method_name, train_function in methods.items():
            start_time = time.perf_counter()
            weights = train_function(embedding_stores, targets, options)
            predictions = apply_probes(embedding_stores["test"], weights)
            evaluations = evaluate_predictions(splits["test"], targets["test"], predictions)
            uuas_percentages = [
                100 * compute_probe_scores(evaluation.statistics).uuas for evaluation in evaluations
            ]
            total_seconds = encoding_seconds + time.perf_counter() - start_time
            rows.append([method_name, total_seconds, *uuas_percentages])

    split_sizes = ", ".join(f"{len(sentences):,} {split}" for split, sentences in splits.items())
    print(
        f"{describe_hardware()}; torch {torch.__version__}; {split_sizes}; "
        f"encoding {encoding_seconds:.1f} s\n"
    )
    headers = ["", "seconds", *(f"UUAS {layer}" for layer in layers)]
    print(tabulate(rows, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
