"""Continue a transformers model with syntax, in a loop of your own.

python examples/train_transformers.py MODEL TREEBANK OUT [EPOCHS]
"""

import math
import sys

import torch
import transformers

from synclm_fairseq.api import Corpus, ObjectiveOptions, Scorer, SynclmLoss, load_model

BATCH_SIZE = 8
LEARNING_RATE = 1e-4


def main(model_name: str, treebank: str, output_directory: str, epochs: str = "1") -> None:
    torch.manual_seed(1)
    objective = ObjectiveOptions.named("default")
    corpus = Corpus.from_treebank(treebank, model_name, block_length=128)
    model, tokenizer = load_model(model_name)  # in evaluation mode: no dropout
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    criterion = SynclmLoss(model, objective)

    parameters = [*model.parameters(), *criterion.parameters()]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, (0.9, 0.98), 1e-6, fused=True)
    update_count = int(epochs) * math.ceil(len(corpus) / BATCH_SIZE)
    scheduler = transformers.get_linear_schedule_with_warmup(
        optimizer, update_count // 12, update_count
    )
    for epoch in range(int(epochs)):
        for batch in corpus.batches(BATCH_SIZE, objective, epoch):
            loss, metrics = criterion(model, batch)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimizer.step()
            scheduler.step()
            print(
                f"epoch {epoch + 1}: loss {metrics['loss']:.3f}, arcs {metrics['arc_accuracy']:.1%}"
            )

    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    good_score, bad_score = Scorer(output_directory)(["The keys are here.", "The keys is here."])
    print(f"are: {good_score:.1f}, is: {bad_score:.1f}")


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
