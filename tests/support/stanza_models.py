"""Train real Stanza models offline, in the layout of Stanza's download directory.

    python tests/support/stanza_models.py OUT --conllu *.conllu --trees *.ptb --size small

`stanza.Pipeline(lang, dir=OUT, download_method=None)` then loads them. `tiny` is for tests and
`small` gives plausible parses. `default` has the layer sizes of the published English package
but almost no training, so it is only useful for measuring speed.
"""

import argparse
import hashlib
import json
import logging
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from stanza.models import charlm, constituency_parser, lemmatizer, mwt_expander, tagger, tokenizer
from stanza.models import parser as dependency_parser
from stanza.models.common.char_model import CharacterLanguageModel
from stanza.models.common.constant import langcode_to_lang
from stanza.models.common.foundation_cache import FoundationCache
from stanza.models.common.pretrain import Pretrain, PretrainedWordVocab
from stanza.models.common.utils import set_random_seed
from stanza.models.common.vocab import CharVocab
from stanza.models.constituency import parser_training, tree_reader
from stanza.utils.conll import CoNLL

logging.getLogger("stanza").setLevel(logging.INFO)  # importing the trainers sets it to DEBUG

SEED = 1234
# With fewer updates of "depparse", its predictions have many cycles, which are slow to decode.
UPDATE_COUNTS = {
    "tiny": {"tokenize": 150, "pos": 40, "depparse": 100, "constituency": 30},
    "small": {"tokenize": 1200, "pos": 800, "depparse": 900, "constituency": 400},
    "default": {"tokenize": 900, "pos": 60, "depparse": 4, "constituency": 60},
}
_SMALL_LSTM = "--hidden_dim 64 --num_layers 1 --word_emb_dim 48 --tag_emb_dim 16 --no_pretrain"
SMALL_MODEL_FLAGS = {
    "tokenize": "--emb_dim 16 --hidden_dim 32",
    "mwt": "--emb_dim 16 --hidden_dim 32",
    "pos": f"{_SMALL_LSTM} --deep_biaff_hidden_dim 32 --composite_deep_biaff_hidden_dim 8"
    " --char_emb_dim 16 --char_hidden_dim 32 --transformed_dim 32",
    "lemma": "--dict_only",
    "depparse": f"{_SMALL_LSTM} --deep_biaff_hidden_dim 32 --no_char",
    "constituency": "--hidden_size 64 --num_lstm_layers 1 --delta_embedding_dim 32",
}
# The time of a batch is that of its longest tree.
MAX_TREE_WORDS = {"tiny": 12, "small": 40, "default": 25}
# Small batches, high learning rates and little dropout, because there are very few updates.
_LOW_DROPOUT = "--dropout 0.1 --word_dropout 0.1 --word_cutoff 2"
TRAINING_FLAGS = {
    "tokenize": "--lr0 0.015 --batch_size 16 --dropout 0.05 --unit_dropout 0.05"
    " --feat_unit_dropout 0.05 --eval_steps 1000000",
    "mwt": "--num_epoch 3 --lr 0.01",
    "pos": f"{_LOW_DROPOUT} --batch_size 16 --fix_eval_interval",
    "lemma": "--num_epoch 1",
    "depparse": f"{_LOW_DROPOUT} --batch_size 400 --optim adam --beta2 0.95 --no_second_optim"
    " --no_checkpoint",
    "constituency": "--no_multistage --optim adamw --grad_clipping 5 --train_batch_size 16",
}


def _write_conllu(path, sentences):
    path.write_text("".join(f"{sentence:C}\n\n" for sentence in sentences), encoding="utf-8")
    return path


def _has_multiword_token(sentence):
    return len(sentence.words) > len(sentence.tokens)


def _write_tokenizer_data(path_stem, sentences):
    """Write the text of `sentences` and a label for each character. Return the two paths.

    The label is 1 at the end of a token, 3 at the end of a multiword token, and one more if the
    token also ends its sentence.
    """
    token_texts = []
    token_labels = []
    for sentence_number, sentence in enumerate(sentences, 1):
        for token in sentence.tokens:
            end_label = 3 if len(token.words) > 1 else 1
            separator = " " if token.spaces_after else ""
            if token is sentence.tokens[-1]:
                end_label += 1
                # A heading joined to the next sentence would teach the model to split anywhere.
                is_paragraph_end = sentence_number % 8 == 0 or token.text[-1].isalnum()
                separator = "\n\n" if is_paragraph_end else " "
            token_texts.append(token.text + separator)
            token_labels.append(str(end_label).zfill(len(token.text)) + separator.replace(" ", "0"))
    text_path = path_stem.with_suffix(".txt")
    text_path.write_text("".join(token_texts), encoding="utf-8")
    label_path = path_stem.with_suffix(".labels")
    label_path.write_text("".join(token_labels), encoding="utf-8")
    return text_path, label_path


def _save_random_word_vectors(path, sentences, embedding_size):
    words = sorted({word.text.lower() for sentence in sentences for word in sentence.words})
    vocabulary = PretrainedWordVocab(words, lower=True)
    embeddings = 0.3 * torch.randn(len(vocabulary), embedding_size)
    Pretrain(vocab=vocabulary, emb=embeddings).save(str(path))


def _save_random_charlm(path, sentences, *, is_forward):
    texts = [word.text + " \n" for sentence in sentences for word in sentence.words]
    vocabulary = {"char": CharVocab(texts)}
    model = CharacterLanguageModel(charlm.parse_args([]), vocabulary, is_forward_lm=is_forward)
    model.save(str(path))


def _train_constituency_parser(argv, tree_files, update_count, max_words):
    """Run the updates directly, because Stanza's training loop needs Java to score each epoch."""
    arguments = constituency_parser.parse_args(argv)
    set_random_seed(SEED)
    trees = [tree for path in tree_files for tree in tree_reader.read_treebank(str(path))]
    trees = parser_training.remove_singleton_trees(trees)
    trees = [tree for tree in trees if len(tree.leaf_labels()) <= max_words]
    example_count = update_count * arguments["train_batch_size"]
    trees = random.sample(trees, min(example_count, len(trees)))
    trainer, transition_sequences, _, _ = parser_training.build_trainer(
        arguments, trees, trees[:1], [], FoundationCache(), None
    )
    examples = parser_training.compose_train_data(trees, transition_sequences)
    _, examples = parser_training.next_epoch_data([], examples, example_count)
    examples.sort(key=lambda example: len(example.gold_sequence))
    targets = {
        transition: torch.tensor([index]) for index, transition in enumerate(trainer.transitions)
    }
    criterion = torch.nn.CrossEntropyLoss(reduction="sum")
    trainer.train()
    parser_training.train_model_one_epoch(
        1, trainer, targets, lambda logits: logits, criterion, examples, None, arguments
    )
    trainer.save(arguments["save_name"], save_optimizer=False)


class _PipelineTrainer:
    """Trains the processors of one language and size.

    Attributes:
        dependencies: For each saved model type, the model types that it loads.
    """

    def __init__(self, language_directory, work_directory, language, size, sentences):
        self.dependencies = {}
        self._language_directory = language_directory
        self._work_directory = work_directory
        self._language = language
        self._size = size
        self._is_full_size = size == "default"
        self._update_counts = UPDATE_COUNTS[size]
        self._sentences = sentences
        self._multiword_sentences = list(filter(_has_multiword_token, sentences))
        self._shared_model_flags = {}  # by model type
        # Stanza's trainers require a development set, but it selects no model here.
        self._dev_sentences = self._multiword_sentences[:5] + sentences[:5]
        self._dev_path = _write_conllu(work_directory / "dev.conllu", self._dev_sentences)

    def train_processors(self, tree_files):
        """Train every processor, including a constituency parser if there are `tree_files`."""
        if self._is_full_size or tree_files:
            self._save_shared_models()
        self._train_tokenizer()
        if self._multiword_sentences:
            self._train_multiword_expander()
        self._train_annotators()
        if tree_files:
            self._train_constituency(tree_files)

    def _save_shared_models(self):
        path = self._language_directory / "pretrain" / f"{self._size}.pt"
        _save_random_word_vectors(path, self._sentences, 100 if self._is_full_size else 8)
        self._shared_model_flags["pretrain"] = ["--wordvec_pretrain_file", path]
        if self._is_full_size:
            for direction in ("forward", "backward"):
                model_type = f"{direction}_charlm"
                path = self._language_directory / model_type / f"{self._size}.pt"
                _save_random_charlm(path, self._sentences, is_forward=direction == "forward")
                self._shared_model_flags[model_type] = [f"--charlm_{direction}_file", path]
        self.dependencies |= {model_type: [] for model_type in self._shared_model_flags}

    def _train_tokenizer(self):
        directory = self._work_directory
        text_path, label_path = _write_tokenizer_data(directory / "train", self._sentences)
        dev_text_path, dev_label_path = _write_tokenizer_data(
            directory / "dev", self._dev_sentences
        )
        mwt_path = directory / "mwt.json"
        mwt_path.write_text("[]")
        flags = ["--txt_file", text_path, "--label_file", label_path, "--mwt_json_file", mwt_path]
        flags += ["--dev_txt_file", dev_text_path, "--dev_label_file", dev_label_path]
        flags += ["--lang", self._language, "--steps", self._update_counts["tokenize"]]
        if self._size == "tiny":
            flags += ["--max_seqlen", 150]
        self._run_trainer("tokenize", tokenizer.main, flags)

    def _train_multiword_expander(self):
        train_path = _write_conllu(self._work_directory / "mwt.conllu", self._multiword_sentences)
        flags = ["--train_file", train_path, "--eval_file", self._dev_path]
        flags += ["--gold_file", self._dev_path, "--lang", self._language]
        if self._size == "tiny":
            flags.append("--dict_only")  # there are too few examples for a neural network
        self._run_trainer("mwt", mwt_expander.main, flags)

    def _train_annotators(self):
        """Train the lemmatizer, the tagger and the dependency parser."""
        train_path = _write_conllu(self._work_directory / "train.conllu", self._sentences)
        data_flags = ["--train_file", train_path, "--eval_file", self._dev_path]
        train_fraction = 0.25 if self._is_full_size else 1
        self._run_trainer("lemma", lemmatizer.main, [*data_flags, "--sample_train", train_fraction])

        learning_rate = 0.003 if self._is_full_size else 0.01
        flags = [*data_flags, "--lang", self._language, "--lr", learning_rate]
        if self._is_full_size:
            # So few updates see under 2000 sentences, and loading more would only take time.
            sample_size = min(2000, len(self._sentences))
            _write_conllu(train_path, random.sample(self._sentences, sample_size))
            flags += ["--charlm", "--charlm_shorthand", self._size]
        for processor, train in (("pos", tagger.main), ("depparse", dependency_parser.main)):
            # Evaluate once, at the end: both trainers crash on return if they never evaluated.
            update_count = self._update_counts[processor]
            step_flags = ["--max_steps", update_count, "--eval_interval", update_count]
            self._run_trainer(processor, train, flags + step_flags)

    def _train_constituency(self, tree_files):
        flags = ["--lang", self._language, "--learning_rate", 0.001 if self._is_full_size else 0.01]
        # Nothing is retagged here, but this selects the tags that the pipeline gives the parser.
        flags += ["--retag_method", "xpos" if self._sentences[0].words[0].xpos else "upos"]
        train = partial(
            _train_constituency_parser,
            tree_files=tree_files,
            update_count=self._update_counts["constituency"],
            max_words=MAX_TREE_WORDS[self._size],
        )
        self._run_trainer("constituency", train, flags)

    def _run_trainer(self, processor, train, flags):
        """Call `train` with `flags` and the common flags of `processor`, and print its time."""
        start_time = time.perf_counter()
        save_directory = self._language_directory / processor
        save_directory.mkdir(parents=True, exist_ok=True)
        argv = flags + TRAINING_FLAGS[processor].split()
        argv += ["--seed", SEED, "--cpu", "--shorthand", f"{self._language}_{self._size}"]
        argv += ["--save_dir", save_directory, "--save_name", f"{self._size}.pt"]
        if not self._is_full_size:
            argv += SMALL_MODEL_FLAGS[processor].split()
        uses_shared_models = processor == "constituency" or (
            self._is_full_size and processor in ("pos", "depparse")
        )
        self.dependencies[processor] = list(self._shared_model_flags) if uses_shared_models else []
        for model_type in self.dependencies[processor]:
            argv += self._shared_model_flags[model_type]
        train([str(argument) for argument in argv])
        print(f"{self._language} {processor}: {time.perf_counter() - start_time:.1f} s", flush=True)


def _update_resources_json(output_directory, language, size, dependencies):
    """Add the models of `language` to Stanza's index in `output_directory`."""
    package = {processor: size for processor in TRAINING_FLAGS if processor in dependencies}
    language_name = langcode_to_lang(language)
    language_entry = {"lang_name": language_name, "packages": {"default": package}}
    for model_type, required_types in dependencies.items():
        model_path = output_directory / language / model_type / f"{size}.pt"
        model_entry = {"md5": hashlib.md5(model_path.read_bytes()).hexdigest()}
        if required_types:
            model_entry["dependencies"] = [
                {"model": required_type, "package": size} for required_type in required_types
            ]
        language_entry[model_type] = {size: model_entry}
    path = output_directory / "resources.json"
    resources = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    resources |= {language_name.lower(): {"alias": language}, language: language_entry}
    path.write_text(json.dumps(resources, indent=2), encoding="utf-8")


def train_models(output_directory, language, conllu_files, tree_files, size):
    """Train a pipeline and add it to a directory of Stanza models.

    Args:
        output_directory: The `Path` of the directory, which may hold other languages.
        language: The language code.
        conllu_files: The dependency treebank.
        tree_files: The bracketed trees. Without any, there is no constituency parser.
        size: A key of `UPDATE_COUNTS`. Each model file is named `<size>.pt`.
    """
    output_directory = output_directory.resolve()
    sentences = [
        sentence for path in conllu_files for sentence in CoNLL.conll2doc(str(path)).sentences
    ]
    if not sentences:
        raise ValueError("conllu_files hold no sentences")
    set_random_seed(SEED)
    with tempfile.TemporaryDirectory() as work_directory:
        trainer = _PipelineTrainer(
            output_directory / language, Path(work_directory), language, size, sentences
        )
        trainer.train_processors(tree_files)
    _update_resources_json(output_directory, language, size, trainer.dependencies)


def main():
    """Train the models that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--lang", default="en", dest="language")
    parser.add_argument("--conllu", nargs="+", required=True, dest="conllu_files")
    parser.add_argument("--trees", nargs="+", default=(), dest="tree_files")
    parser.add_argument("--size", choices=UPDATE_COUNTS, default="tiny")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # small batches gain little from more, and stall on a busy machine
    logging.disable(logging.WARNING)
    train_models(**vars(arguments))


if __name__ == "__main__":
    main()
