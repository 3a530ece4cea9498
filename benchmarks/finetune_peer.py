"""Sequence classification with transformers' Trainer, which logs each update for `finetune.py`."""

import argparse
import json
import tempfile
from pathlib import Path

import torch
import transformers


class TimedTrainer(transformers.Trainer):
    example_count = 0

    def training_step(self, model, inputs, *arguments, **options):
        self.example_count = len(inputs["input_ids"])
        return super().training_step(model, inputs, *arguments, **options)

    def log(self, logs, *arguments, **options):
        if "loss" in logs:
            print(f"| train_inner | {json.dumps({'bsz': self.example_count})}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="a JSON list of [texts, label index]")
    parser.add_argument("model")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--sampling", required=True, help="random or group_by_length")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    examples = [
        {**tokenizer(*texts, truncation=True), "labels": label}
        for texts, label in json.loads(arguments.examples.read_bytes())
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        arguments.model, num_labels=1 + max(example["labels"] for example in examples)
    )
    with tempfile.TemporaryDirectory() as directory:
        training_arguments = transformers.TrainingArguments(
            directory,
            per_device_train_batch_size=arguments.batch_size,
            num_train_epochs=1,
            learning_rate=1e-5,
            weight_decay=0.1,
            max_grad_norm=0,  # as in the GLUE recipe
            optim="adamw_torch_fused",
            bf16=arguments.precision == "bf16",
            fp16=arguments.precision == "fp16",
            use_cpu=not torch.cuda.is_available(),
            train_sampling_strategy=arguments.sampling,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        TimedTrainer(
            model, training_arguments, train_dataset=examples, processing_class=tokenizer
        ).train()


if __name__ == "__main__":
    main()
