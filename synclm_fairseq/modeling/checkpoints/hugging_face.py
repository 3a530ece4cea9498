"""Import from Hugging Face's format.

The first import of a model asks transformers for its configuration and tokenizer, and checks our
logits against its own. Both results are cached, so the fast encoder's next import needs neither.
"""

from pathlib import Path

from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.modeling.checkpoints.detection_head import read_detection_head
from synclm_fairseq.modeling.checkpoints.hf_weights import (
    convert_from_hf,
    find_weight_files,
    read_weight_files,
)
from synclm_fairseq.modeling.checkpoints.import_cache import (
    compute_cache_key,
    read_cache_entry,
    write_cache_entry,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel, hash_weights
from synclm_fairseq.modeling.encoder.config import EncoderConfig


def find_model_directory(model_name: str) -> Path:
    """Return the local directory of the Hugging Face name or directory `model_name`."""
    if Path(model_name).is_dir():
        return Path(model_name)
    from synclm_fairseq.modeling.checkpoints.hub import find_snapshot_directory

    return find_snapshot_directory(model_name)


def _read_description(model_name: str, directory: Path) -> tuple[EncoderConfig, Vocabulary]:
    if entry := read_cache_entry(compute_cache_key(directory)):
        return EncoderConfig.from_dict(entry["config"]), Vocabulary.from_dict(entry["vocabulary"])
    from synclm_fairseq.modeling.checkpoints.hf_reference import describe_model

    config, vocabulary = describe_model(model_name)
    entry = {"config": config.to_dict(), "vocabulary": vocabulary.to_dict()}
    write_cache_entry(compute_cache_key(directory), entry)  # a download may have added files
    return config, vocabulary


def read_vocabulary(model_name: str) -> Vocabulary:
    """Import the tokenizer of the Hugging Face name or directory `model_name`.

    Raises:
        InputError: If the model is not an encoder, or its tokenizer does not match it.
    """
    _, vocabulary = _read_description(model_name, find_model_directory(model_name))
    return vocabulary


def read_model(model_name: str) -> PretrainedModel:
    """Import the name or directory `model_name`, and check its logits against transformers.

    Raises:
        InputError: As `read_vocabulary` does, if a weight is missing, or if the check fails.
    """
    directory = find_model_directory(model_name)
    config, vocabulary = _read_description(model_name, directory)
    if not find_weight_files(directory):
        from synclm_fairseq.modeling.checkpoints.hf_reference import load_hf_model

        load_hf_model(model_name, has_lm_head=False)  # downloads the files, or reports their lack
    file_weights = read_weight_files(find_weight_files(directory))
    if config.uses_transformers:
        from synclm_fairseq.modeling.checkpoints.hf_reference import load_transformers_weights

        imported = load_transformers_weights(model_name, config, file_weights)
    else:
        imported = convert_from_hf(model_name, config, file_weights)
    model = PretrainedModel(
        model_name,
        imported.config,
        vocabulary,
        imported.weights,
        imported.extra_weights,
        detection_head=read_detection_head(directory),
    )

    check_key = compute_cache_key(directory, hash_weights(file_weights))
    if read_cache_entry(check_key) is None:
        from synclm_fairseq.modeling.checkpoints.hf_reference import check_against_transformers

        difference = check_against_transformers(model, model_name, "transformers")
        write_cache_entry(check_key, {"logit_difference": difference})
    return model
