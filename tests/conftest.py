"""Tiny real models and data, built once for all test processes."""

import contextlib
import json
import os
import random
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
os.environ["OMP_NUM_THREADS"] = "1"  # tests run in parallel
os.environ["TOKENIZERS_PARALLELISM"] = "false"
# Commands run the checkout, not an installed copy, and do not compile it again in each process.
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests" / "support" / "site")])
os.environ.setdefault("SYNCLM_CACHE", str(ROOT / ".pytest_cache" / "synclm"))
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

from tests.support.commands import DEMO, run_synclm  # noqa: E402
from tests.support.preloading import run_interpreter_server  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


_SLOW_FIXTURES = {"real_data_directory", "require_hub_model", "stanza_directory"}


def pytest_configure(config):
    """Start one interpreter server, which the workers of xdist inherit."""
    cleanups = contextlib.ExitStack()
    cleanups.enter_context(run_interpreter_server())
    config.add_cleanup(cleanups.close)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects tests
def pytest_collection_modifyitems(items):
    """Mark each test as one of `end_to_end`, `slow` and `unit`, and skip `gpu` without a GPU."""
    import torch

    # Training the Stanza models takes a minute. With one test that needs them first and the others
    # last, no second worker waits for them.
    stanza_items = [item for item in items if "stanza_directory" in item.fixturenames]
    other_items = [item for item in items if "stanza_directory" not in item.fixturenames]
    items[:] = stanza_items[:1] + other_items + stanza_items[1:]

    for item in items:
        if item.path.is_relative_to(ROOT / "tests" / "end_to_end"):
            item.add_marker("end_to_end")
        elif _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        elif not item.get_closest_marker("slow"):
            item.add_marker("unit")
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="there is no GPU"))


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """Return `get_directory(name, populate)`, which calls `populate` once for all workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_directory(name, populate):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                populate(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return get_directory


@pytest.fixture(scope="session")
def demo_text():
    lines = [
        line
        for path in sorted(DEMO.glob("*/*.conllu"))
        for line in path.read_text(encoding="utf-8").splitlines()
    ]
    return [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]


def save_tiny_model(directory, model_type, vocabulary_size, model_class=None):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=vocabulary_size,
        num_hidden_layers=2,
        hidden_size=32,
        intermediate_size=64,
        num_attention_heads=4,
        max_position_embeddings=130,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
    )
    torch.manual_seed(0)
    model = (model_class or transformers.AutoModelForMaskedLM).from_config(config)
    with torch.no_grad():  # so that no bias is zero, and attention is far from uniform
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(directory)


@pytest.fixture(scope="session")
def roberta(shared_directory, demo_text):
    """As in RoBERTa, the ids are not in GPT-2's order, and `<mask>` is last."""

    def populate(directory):
        from tokenizers import ByteLevelBPETokenizer

        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(demo_text, vocab_size=1200, show_progress=False)
        tokenizer.save_model(str(directory))
        tokens = sorted(tokenizer.get_vocab())
        random.Random(0).shuffle(tokens)
        tokens = ["<s>", "<pad>", "</s>", "<unk>", *tokens, "<|endoftext|>", "madeupword0000"]
        ids = {token: index for index, token in enumerate([*tokens, "<mask>"])}
        (directory / "vocab.json").write_text(json.dumps(ids))
        save_tiny_model(directory, "roberta", len(ids))

    return shared_directory("roberta", populate)


@pytest.fixture(scope="session")
def xlmr(shared_directory, demo_text):
    def populate(directory):
        import sentencepiece

        with (directory / "sentencepiece.bpe.model").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(demo_text),
                model_writer=file,
                vocab_size=600,
                character_coverage=1.0,
                minloglevel=2,
            )
        save_tiny_model(directory, "xlm-roberta", 602)

    return shared_directory("xlmr", populate)


@pytest.fixture(scope="session")
def fairseq_export(shared_directory, roberta):
    """The tiny RoBERTa as a fairseq directory, from which training also starts faster."""
    return shared_directory(
        "exported",
        lambda directory: run_synclm("export", roberta, "--to", "fairseq", "--out", directory),
    )


@pytest.fixture(scope="session")
def streams_directory(shared_directory, roberta):
    inputs = ["--train", DEMO / "train", "--valid", DEMO / "valid", "--tokenizer", roberta]
    return shared_directory(
        "streams", lambda directory: run_synclm("parse", *inputs, "--out", directory)
    )


@pytest.fixture(scope="session")
def data_directory(shared_directory, streams_directory):
    return shared_directory(
        "data", lambda directory: run_synclm("binarize", streams_directory, "--destdir", directory)
    )


@pytest.fixture(scope="session")
def model(roberta):
    from synclm_fairseq.modeling.checkpoints.loading import load_model

    return load_model(str(roberta))


@pytest.fixture(scope="session", params=["roberta", "xlmr"])
def vocabulary(request):
    from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary

    return load_vocabulary(str(request.getfixturevalue(request.param)))


@pytest.fixture(scope="session")
def blocks(data_directory):
    from synclm_fairseq.corpus.streams.block_dataset import BlockDataset

    return BlockDataset([data_directory], "train", 64, "complete", has_unknown=False)


@pytest.fixture(scope="session")
def stanza_directory(shared_directory):
    def populate(directory):
        from tests.support.commands import run_python

        treebank = ["--conllu", *sorted(DEMO.glob("train/*.conllu"))]
        trees = ["--trees", *sorted(DEMO.glob("train/*.ptb"))]
        run_python(
            ROOT / "tests" / "support" / "stanza_models.py",
            directory,
            "--lang",
            "en",
            *treebank,
            *trees,
        )

    return shared_directory("stanza", populate)


@pytest.fixture(scope="session")
def real_data_directory():
    if not os.getenv("SYNCLM_DATA"):
        pytest.skip("SYNCLM_DATA does not name a directory of real corpora")
    return Path(os.environ["SYNCLM_DATA"])


@pytest.fixture(scope="session")
def require_hub_model():
    """Return `require_model(name)`, which returns `name` or skips if it cannot be downloaded."""

    def require_model(name):
        from transformers import AutoConfig

        from synclm_fairseq.errors import InputError
        from synclm_fairseq.modeling.checkpoints.hub import load_pretrained

        try:
            load_pretrained(AutoConfig, name)
        except InputError as error:
            pytest.skip(f"{name} cannot be downloaded: {type(error.__cause__).__name__}")
        return name

    return require_model


@pytest.fixture(scope="session")
def family_model(shared_directory, demo_text):
    """Return a function that gives the directory of a model in `TINY_MODELS`, by its name."""
    from tests.support.families import save_family_model

    return lambda name: shared_directory(
        f"family-{name}", lambda directory: save_family_model(directory, name, demo_text)
    )


@pytest.fixture(scope="session")
def non_roberta_model(shared_directory, demo_text):
    """Return a function that gives the directory of a tiny "bert", "distilbert" or "gpt2"."""

    def populate(model_type, directory):
        import tokenizers
        import transformers

        is_causal = model_type == "gpt2"
        tokenizer = (
            tokenizers.ByteLevelBPETokenizer() if is_causal else tokenizers.BertWordPieceTokenizer()
        )
        specials = {"special_tokens": ["<|endoftext|>"]} if is_causal else {}
        tokenizer.train_from_iterator(demo_text, vocab_size=500, show_progress=False, **specials)
        tokenizer.save_model(str(directory))
        model_class = (
            transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
        )
        save_tiny_model(directory, model_type, tokenizer.get_vocab_size(), model_class)

    return lambda model_type: shared_directory(
        model_type, lambda directory: populate(model_type, directory)
    )
