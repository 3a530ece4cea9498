"""The real fairseq-train, on a tiny model."""

import os
import shutil

import pytest
import torch
from fairseq.models.roberta import RobertaModel

import synclm_fairseq.tasks  # noqa: F401
from tests.support.commands import (
    ROOT,
    TWO_PROCESSES,
    build_train_command,
    get_error_message,
    load_checkpoint,
    parse_log_records,
    run_command,
    run_synclm,
    run_training,
)

FAST_LEARNING_FLAGS = ["--batch-size", 16, "--lr", 3e-3, "--temperature", 0.01]
DETERMINISTIC_FLAGS = ["--dropout", 0, "--attention-dropout", 0, "--precision", "fp32"]
TASK_FLAGS = ["--user-dir", "synclm_fairseq", "--task", "syntax_masked_lm"]


@pytest.fixture(scope="session")
def finished_run(shared_directory, data_directory, roberta):
    """The save directory of a 12-epoch run, with the trainer's output in the file `log`."""

    def train_model(directory):
        flags = [*FAST_LEARNING_FLAGS, "--max-epoch", 12, "--save-interval-updates", 20]
        flags += ["--tensorboard-logdir", directory / "tensorboard", "--wandb-project", "test"]
        flags += ["--peak-tflops", 0]  # the default, which measures it
        environment = {
            "WANDB_MODE": "offline",
            "WANDB_DIR": str(directory),
            "WANDB_ERROR_REPORTING": "false",
        }
        output = run_training(data_directory, roberta, directory, *flags, env=environment)
        (directory / "log").write_text(output)

    return shared_directory("finished_training_run", train_model)


def read_log_records(save_directory, tag="train_inner"):
    return parse_log_records((save_directory / "log").read_text(), tag)


def assert_same_weights(actual_directory, expected_directory, tolerance=0):
    actual = load_checkpoint(actual_directory)["model"]
    expected = load_checkpoint(expected_directory)["model"]
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_training_lowers_and_logs_every_loss(finished_run):
    first_record, *_, last_record = read_log_records(finished_run, "valid")
    for name in ("loss", "mlm_loss", "ppl", "phrase_loss", "tree_loss"):
        assert last_record[f"valid_{name}"] < first_record[f"valid_{name}"]
    assert last_record["valid_ppl"] == pytest.approx(2 ** last_record["valid_mlm_loss"], rel=1e-3)
    last_update = read_log_records(finished_run)[-1]
    assert 0 < last_update["mfu"] < 1
    for name in ("wps", "phrase_accuracy", "tree_accuracy"):
        assert last_update[name] > 0


def test_training_logs_to_tensorboard_and_wandb(finished_run):
    (events_path,) = (finished_run / "tensorboard" / "train_inner").iterdir()
    assert b"phrase_accuracy" in events_path.read_bytes()
    (history_path,) = finished_run.glob("wandb/offline-run-*/*.wandb")
    assert b"train_inner/phrase_accuracy" in history_path.read_bytes()


def test_checkpoint_retention_limit(finished_run):
    checkpoint_paths = list(finished_run.glob("*.pt"))
    assert len(checkpoint_paths) <= 4
    assert len({path.stat().st_ino for path in checkpoint_paths}) <= 3


def test_checkpoint_loads_in_fairseq_and_matches_its_export(finished_run, fairseq_export, tmp_path):
    run_synclm("export", finished_run, "--to", "fairseq", "--out", tmp_path)
    bpe_paths = {
        "gpt2_encoder_json": str(fairseq_export / "encoder.json"),
        "gpt2_vocab_bpe": str(fairseq_export / "vocab.bpe"),
    }
    packed_model = RobertaModel.from_pretrained(
        str(finished_run), "checkpoint_last.pt", **bpe_paths
    ).eval()
    fairseq_model = RobertaModel.from_pretrained(str(tmp_path), **bpe_paths).eval()
    tokens = fairseq_model.encode("The old table.")
    actual = packed_model.extract_features(tokens, return_all_hiddens=True)
    expected = fairseq_model.extract_features(tokens, return_all_hiddens=True)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_fairseq_validate_reproduces_validation_loss(finished_run, data_directory):
    flags = ["--path", finished_run / "checkpoint_last.pt", "--cpu", "--log-format", "json"]
    output = run_command("fairseq-validate", data_directory, *TASK_FLAGS, *flags)
    actual = parse_log_records(output, "valid")[0]["valid_mlm_loss"]
    expected = read_log_records(finished_run, "valid")[-1]["valid_mlm_loss"]
    assert actual == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("optimizer_flags", [[], ["--optimizer", "adam"]])
def test_training_defaults_complete_minimal_command(
    data_directory, fairseq_export, model, tmp_path, optimizer_flags
):
    flags = ["--criterion", "synclm", "--arch", "roberta_base", "--init-from", fairseq_export]
    flags += ["--max-update", 1, "--save-dir", tmp_path, *optimizer_flags]
    output = run_command("fairseq-train", data_directory, *TASK_FLAGS, *flags)
    checkpoint = load_checkpoint(tmp_path)
    if not optimizer_flags:
        assert checkpoint["last_optimizer_state"]["param_groups"][0]["fused"]
    # Adam's first step changes a weight by about the learning rate.
    trained_weight = checkpoint["model"]["encoder.lm_head.dense.weight"]
    weight_change = trained_weight - model.weights["lm_head.dense.weight"]
    assert 2e-5 < weight_change.abs().max() < 4e-5
    assert checkpoint["cfg"]["model"].encoder_layers == 2
    assert "Traceback" not in output


def test_hydra_config_in_docs_matches_flags(data_directory, fairseq_export, tmp_path):
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    (tmp_path / "synclm.yaml").write_text(page.partition("```yaml")[2].partition("```")[0])
    (tmp_path / "DATA:1").symlink_to(data_directory)
    overrides = [
        f"common.user_dir={os.path.relpath(ROOT / 'synclm_fairseq', tmp_path)}",
        "task.data='DATA:1'",
        "dataset.batch_size=null",
        "+task.global_batch=8",
        "common.cpu=true",
        f"task.init_from={fairseq_export}",
        "+task.tokens_per_sample=64",
        "+criterion.negatives=5",
        "+criterion.tether=2",
        "optimization.max_update=3",
    ]
    config_flags = ["--config-dir", tmp_path, "--config-name", "synclm"]
    run_command("fairseq-hydra-train", *config_flags, *overrides, cwd=tmp_path)

    flags = ["--batch-size", 8, "--max-update", 3, "--clip-norm", 1, "--lr", 3e-5]
    flags += ["--negatives", 5, "--distillation-weight", 2]
    output = run_training(data_directory, fairseq_export, tmp_path / "flags", *flags)
    assert parse_log_records(output)[-1]["drift"] > 0
    assert_same_weights(tmp_path / "checkpoints", tmp_path / "flags")


def test_update_is_invariant_to_accumulation_and_process_count(
    data_directory, fairseq_export, blocks, tmp_path
):
    # In the epoch's last update, the first process has a second batch and the other has none.
    batch_size = next(
        size for size in range(4, 40) if 2 * size < len(blocks) % (4 * size) <= 3 * size
    )

    def train_model(name, *flags, launcher=()):
        flags += ("--max-epoch", 2, "--clip-norm", 1, "--optimizer", "sgd", "--lr", 0.1)
        flags += tuple(DETERMINISTIC_FLAGS)
        return parse_log_records(
            run_training(data_directory, fairseq_export, tmp_path / name, *flags, launcher=launcher)
        )

    expected_records = train_model("single_batch", "--batch-size", 4 * batch_size)
    for name, flags, launcher in (
        ("accumulated", ["--update-freq", 4], ()),
        ("distributed", ["--global-batch", 4 * batch_size], TWO_PROCESSES),
    ):
        records = train_model(name, "--batch-size", batch_size, *flags, launcher=launcher)
        for key in ("loss", "gnorm", "bsz"):
            expected = [record[key] for record in expected_records]
            assert [record[key] for record in records] == pytest.approx(expected, abs=2e-3)
        assert_same_weights(tmp_path / name, tmp_path / "single_batch", tolerance=1e-5)


def test_loader_workers_change_training_masks_each_epoch(data_directory, fairseq_export, tmp_path):
    flags = ["--batch-size", 1000, "--max-epoch", 3, "--lr", 0, "--num-workers", 1]
    flags += ["--phrase-weight", 0, "--no-save", *DETERMINISTIC_FLAGS]
    output = run_training(data_directory, fairseq_export, tmp_path, *flags)
    training_records = parse_log_records(output)
    assert len({record["mlm_loss"] for record in training_records}) == 3
    assert len({record["valid_mlm_loss"] for record in parse_log_records(output, "valid")}) == 1
    assert "phrase_loss" not in training_records[0]


@pytest.mark.parametrize(
    "flags",
    [["--fp16", "--fp16-init-scale", 4], ["--optimizer", "adam"], ["--compile", "on"]],
    ids=["fp16", "fairseq_adam", "compiled"],
)
def test_training_variant_matches_default_losses(
    data_directory, fairseq_export, finished_run, tmp_path, flags
):
    flags = [*FAST_LEARNING_FLAGS, "--max-update", 3, *flags]
    output = run_training(data_directory, fairseq_export, tmp_path, *flags)
    actual = [record["loss"] for record in parse_log_records(output)]
    expected = [record["loss"] for record in read_log_records(finished_run)[:3]]
    assert actual == pytest.approx(expected, rel=0.03)
    run_synclm("export", tmp_path, "--out", tmp_path / "hf")


@pytest.mark.gpu
@pytest.mark.parametrize("precision_flags", [[], ["--precision", "fp16"], ["--fp16"]])
def test_gpu_training_lowers_loss(data_directory, fairseq_export, tmp_path, precision_flags):
    flags = ["--batch-size", 16, "--max-epoch", 5, *precision_flags]
    command = build_train_command(data_directory, fairseq_export, tmp_path, *flags)
    command.remove("--cpu")
    first_record, *_, last_record = parse_log_records(run_command(*command), "valid")
    assert last_record["valid_loss"] < first_record["valid_loss"]


@pytest.mark.parametrize(
    ("model_name", "flags", "message"),
    [
        (None, [], "Give --init-from"),
        ("/no/such/model", [], "no such model"),
        ("fairseq_export", ["--restore-file", "missing.pt"], "missing.pt does not exist"),
        ("fairseq_export", ["--arch", "roberta_large"], "Shape mismatch"),
        ("fairseq_export", ["--tokens-per-sample", 512], "the model's limit, 128"),
        ("fairseq_export", ["--sample-break-mode", "eos"], "must be one of"),
        (
            "fairseq_export",
            ["--min-subtree", 60, "--max-subtree", 61],
            "tree objective finds no anchor",
        ),
        ("fairseq_export", ["--distributed-world-size", 2], "torchrun"),
        ("xlmr", [], "another tokenizer"),
    ],
)
def test_training_rejects_invalid_configuration(
    request, data_directory, tmp_path, model_name, flags, message
):
    if model_name in ("fairseq_export", "xlmr"):
        model_name = request.getfixturevalue(model_name)
    output = run_training(
        data_directory, model_name, tmp_path, "--max-update", 1, *flags, expect_failure=True
    )
    assert message in get_error_message(output)
    assert not list(tmp_path.glob("*.pt"))


def test_training_continues_checkpoint_of_fairseq_masked_lm(
    data_directory, fairseq_export, tmp_path
):
    """fairseq's own task reads the token stream, and ours takes its weights unchanged."""
    masked_lm_directory = tmp_path / "masked_lm"
    flags = ["--task", "masked_lm", "--criterion", "masked_lm", "--arch", "roberta_base", "--cpu"]
    flags += ["--encoder-layers", 2, "--encoder-attention-heads", 4]
    flags += ["--encoder-embed-dim", 32, "--encoder-ffn-embed-dim", 64]
    flags += ["--tokens-per-sample", 128, "--finetune-from-model", fairseq_export / "model.pt"]
    flags += ["--optimizer", "adam", "--lr", 1e-4, "--batch-size", 4, "--max-update", 1]
    flags += ["--save-dir", masked_lm_directory]
    flags += ["--data-buffer-size", 0]  # Its prefetching thread can abort the process at exit.
    run_command("fairseq-train", data_directory / "tokens", *flags)
    shutil.copy(fairseq_export / "vocab.bpe", masked_lm_directory)

    flags = ["--restore-file", masked_lm_directory / "checkpoint_last.pt"]
    flags += ["--batch-size", 4, "--max-update", 1, "--lr", 0]
    run_training(data_directory, None, tmp_path / "continued", *flags)
    assert_same_weights(tmp_path / "continued", masked_lm_directory)
