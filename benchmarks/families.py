"""Pre-training throughput of each family with MLM alone, beside transformers' Trainer.

The fast encoder should train BERT as fast as RoBERTa, and the transformers backend should be at
least as fast as the Trainer. The weights are random, so no network is needed.
"""

import argparse
import json
import shlex
import tempfile
from pathlib import Path

import torch
import transformers
from process import time_training
from tabulate import tabulate
from tokenizers import BertWordPieceTokenizer
from workload import (
    MODEL_SIZES,
    ROBERTA_VOCABULARY_SIZE,
    describe_hardware,
    prepare_corpus,
    read_demo_sentences,
    write_random_model,
)

from synclm_fairseq import hardware
from synclm_fairseq.pretraining.hyperparameters import build_base_flags

DEVICE = hardware.get_default_device()
IS_GPU = DEVICE.type == "cuda"
DROPOUT = 0.1
# The changes to each family's default configuration: DeBERTa-v3's attention, and equal dropout.
CONFIG_VALUES = {
    "bert": {},
    "modernbert": dict.fromkeys(("embedding_dropout", "mlp_dropout", "attention_dropout"), DROPOUT),
    "deberta-v2": {
        "relative_attention": True,
        "position_buckets": 256,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
}


def write_family_model(directory: Path, model_type: str, size: str) -> str:
    """Write a random model with RoBERTa's sizes and a WordPiece tokenizer, and return its name."""
    if model_type == "roberta":
        return write_random_model(directory, size)
    wordpiece = BertWordPieceTokenizer(lowercase=False)
    wordpiece.train_from_iterator(read_demo_sentences(), min_frequency=1, show_progress=False)
    tokenizer = transformers.BertTokenizer(vocab=wordpiece.get_vocab(), do_lower_case=False)
    tokenizer.save_pretrained(directory)
    num_layers, hidden_size, num_heads = MODEL_SIZES[size]
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=ROBERTA_VOCABULARY_SIZE,
        num_hidden_layers=num_layers,
        hidden_size=hidden_size,
        intermediate_size=4 * hidden_size,
        num_attention_heads=num_heads,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        **CONFIG_VALUES[model_type],
    )
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(directory)
    return str(directory)


def measure_family(model_type, directory, arguments):
    """Return the tokens per second of synclm and of the Trainer on a model of `model_type`."""
    model = write_family_model(directory / "model", model_type, arguments.size)
    update_count = arguments.warm_up + arguments.updates
    data_directory = prepare_corpus(directory, [], model, 2 * update_count * arguments.batch_tokens)
    synclm = ["-m", "fairseq_cli.train", *build_base_flags(data_directory, model)]
    synclm += shlex.split(
        f"--phrase-weight 0 --tree-weight 0 --tokens-per-sample {arguments.length} "
        f"--max-tokens {arguments.batch_tokens} --max-update {update_count} "
        f"--dropout {DROPOUT} --attention-dropout {DROPOUT} --precision {arguments.precision} "
        "--optimizer fused_adamw --lr 3e-5 --clip-norm 1 --no-save --disable-validation "
        "--log-format json --log-interval 1"
    )
    synclm += ["--save-dir", directory / "unused"]
    trainer = [Path(__file__).with_name("transformers_peer.py"), data_directory, model]
    trainer += ["--updates", update_count, "--length", arguments.length]
    trainer += ["--batch-tokens", arguments.batch_tokens, "--precision", arguments.precision]
    trainer += ["--attention", "eager" if model_type == "deberta-v2" else "sdpa"]
    return {
        name: time_training(command, "wpb", arguments.warm_up).throughput
        for name, command in {"synclm": synclm, "trainer": trainer}.items()
    }


def main():
    model_types = ["roberta", *CONFIG_VALUES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=model_types, default=model_types)
    parser.add_argument("--size", choices=MODEL_SIZES, default="base")
    parser.add_argument("--length", type=int, default=128, help="tokens in a block")
    parser.add_argument("--precision", default=hardware.select_precision(DEVICE))
    parser.add_argument("--batch-tokens", type=int, default=16384 if IS_GPU else 2048)
    parser.add_argument("--warm-up", type=int, default=15 if IS_GPU else 2)
    parser.add_argument("--updates", type=int, default=40 if IS_GPU else 6)
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()

    transformers.logging.disable_progress_bar()
    print(f"{describe_hardware()}; torch {torch.__version__}; {arguments.precision}\n", flush=True)
    results = {}
    for model_type in arguments.families:
        with tempfile.TemporaryDirectory() as directory:
            results[model_type] = measure_family(model_type, Path(directory), arguments)
    rows = [
        [model_type, result["synclm"], result["trainer"], result["synclm"] / result["trainer"]]
        for model_type, result in results.items()
    ]
    headers = [arguments.size, "synclm tokens/s", "Trainer tokens/s", "ratio"]
    print(tabulate(rows, headers, floatfmt=("", ",.0f", ",.0f", ".2f")))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
