"""MLM with transformers' Trainer. It logs each update as fairseq does, for `pretrain.py`."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.corpus.tokenizers.renumbering import build_source_ids
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary


class TimedTrainer(transformers.Trainer):
    token_count = 0

    def training_step(self, model, inputs, *arguments, **options):
        attention_mask = inputs.get("attention_mask")
        self.token_count = (
            inputs["input_ids"].numel() if attention_mask is None else attention_mask.sum()
        )
        return super().training_step(model, inputs, *arguments, **options)

    def log(self, logs, *arguments, **options):
        if "loss" in logs:
            record = {"wpb": int(self.token_count)}
            if torch.cuda.is_available():
                total_bytes = torch.cuda.get_device_properties(0).total_memory
                record["gb_free"] = (total_bytes - torch.cuda.max_memory_allocated()) / 2**30
            print(f"| train_inner | {json.dumps(record)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--length", type=int, required=True)
    parser.add_argument("--batch-tokens", type=int, required=True)
    parser.add_argument("--updates", type=int, required=True)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--attention", default="sdpa")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--uneven", action="store_true")
    arguments = parser.parse_args()

    # Even blocks are all full, so the peer needs no padding. Uneven ones are grouped by length.
    break_mode = "complete_doc" if arguments.uneven else "none"
    blocks = BlockDataset([arguments.data], "train", arguments.length, break_mode, has_unknown=True)
    block_indices = [
        index
        for index, length in enumerate(blocks.lengths)
        if arguments.uneven or length == arguments.length
    ]
    vocabulary = load_vocabulary(arguments.model)
    source_ids = np.array(build_source_ids(vocabulary.special_ids, len(vocabulary.symbols)))
    examples = [
        {"input_ids": source_ids[blocks.read(np.array([index]))[0]].tolist()}
        for index in block_indices
    ]
    batch_size = round(arguments.batch_tokens / blocks.lengths[block_indices].mean())
    if arguments.uneven:
        examples.sort(key=lambda example: len(example["input_ids"]))
        # Batches of similar length, spaced evenly over all lengths, so that a short run is fair.
        starts = np.linspace(0, len(examples) - batch_size, arguments.updates + 2)[1:-1].astype(int)
        starts = np.random.default_rng(0).permutation(starts)
        examples = [example for start in starts for example in examples[start : start + batch_size]]

    is_gpu = torch.cuda.is_available()
    with tempfile.TemporaryDirectory() as directory:
        training_arguments = transformers.TrainingArguments(
            directory,
            per_device_train_batch_size=batch_size,
            max_steps=arguments.updates,
            learning_rate=3e-5,
            weight_decay=0.01,
            optim="adamw_torch_fused",
            bf16=arguments.precision == "bf16",
            fp16=arguments.precision == "fp16",
            use_cpu=not is_gpu,
            torch_compile=arguments.compile,
            train_sampling_strategy="sequential",
            dataloader_num_workers=2 if is_gpu else 0,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        model = transformers.AutoModelForMaskedLM.from_pretrained(
            arguments.model, attn_implementation=arguments.attention
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
        TimedTrainer(
            model, training_arguments, data_collator=collator, train_dataset=examples
        ).train()


if __name__ == "__main__":
    main()
