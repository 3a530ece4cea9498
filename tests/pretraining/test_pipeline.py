"""What `synclm pretrain` decides before it starts the trainer."""

from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.pretraining import pipeline
from tests.support.commands import parse_in_this_process, read_stream_files, run_synclm


def test_pretrain_rerun_keeps_train_tokens_below_default_minimum(
    fairseq_export, data_directory, tmp_path, monkeypatch
):
    """The floor of 60 updates applies only to the default budget, also after a restart."""
    planned_updates = []

    def record_updates_and_interrupt(flags, process_count, total_updates, log_path):
        planned_updates.append(total_updates)
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "run_fairseq_train", record_updates_and_interrupt)
    flags = ["--data", data_directory, "--init-from", fairseq_export, "--out", tmp_path]
    run_synclm("pretrain", *flags, "--train-tokens", 3 * 1024, expect_failure=True)
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / "checkpoint_last.pt").touch()
    run_synclm("pretrain", *flags, expect_failure=True)
    assert planned_updates == [3, 3]


def test_pretrain_parses_constituency_only_for_phrase_loss(
    fairseq_export, stanza_directory, demo_text, tmp_path, monkeypatch
):
    def interrupt_training(flags, *arguments, **options):
        assert "--cpu" in flags
        raise KeyboardInterrupt

    def prepare_run(name, objective, *flags):
        flags = [*flags, "--init-from", fairseq_export, "--stanza-dir", stanza_directory, "--cpu"]
        flags += ["--objective", objective, "--out", tmp_path / name]
        return run_synclm("pretrain", *flags, expect_failure=True).err

    monkeypatch.setattr(pipeline, "run_fairseq_train", interrupt_training)
    parse_in_this_process(monkeypatch)
    (tmp_path / "text.txt").write_text("\n\n".join(demo_text[:40]))
    text_flags = ["--train", tmp_path / "text.txt", "--lang", "en"]
    data_directory = tmp_path / "first" / "data"
    assert "--skip-constituency" in prepare_run("first", "mlm", *text_flags)
    assert Manifest.require(data_directory).skips_constituency
    assert "Interrupted" in prepare_run("second", "paper", "--data", data_directory)

    checkpoint_path = tmp_path / "first" / "checkpoints" / "checkpoint_last.pt"
    checkpoint_path.parent.mkdir()
    checkpoint_path.touch()
    assert "adding one changes its data" in prepare_run("first", "paper", *text_flags)
    checkpoint_path.unlink()
    assert "Interrupted" in prepare_run("first", "paper", *text_flags)
    assert not Manifest.require(data_directory).skips_constituency
    expected_streams = read_stream_files(tmp_path / "first" / "streams")
    assert read_stream_files(tmp_path / "second" / "streams") == expected_streams
