"""The section of a fine-tuned export's card that runs the model with transformers.

The code contains no label and no other text of the user's: it reads them from `config.json`.
"""

from synclm_fairseq.finetuning.task_types.base import TaskType

_LOADING_CODE = """\
import torch
from transformers import AutoModel{suffix}, AutoTokenizer

path = "."  # this directory, or its name on the Hub
tokenizer = AutoTokenizer.from_pretrained(path)
model = AutoModel{suffix}.from_pretrained(path)
labels = model.config.id2label

"""
_TEXT_CODE = """\
text = "The ferry left Oslo at noon."
inputs = tokenizer(text, truncation=True, return_tensors="pt")
"""
_TEXT_PAIR_CODE = """\
text = "The ferry left Oslo at noon."
text_pair = "The ferry is still in the harbour."
inputs = tokenizer(text, text_pair, truncation=True, return_tensors="pt")
"""
_MENTION_CODE = """\
text = "The ferry left @ Oslo @ at noon."  # an @ on each side marks the mention
inputs = tokenizer(text, truncation=True, return_tensors="pt")
"""
_WORDS_CODE = """\
words = ["The", "ferry", "left", "Oslo", "at", "noon", "."]
inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
first_tokens = [inputs.word_to_tokens(index).start for index in range(len(words))]
"""
_JOINED_WORDS_CODE = """\
text = "The ferry left Oslo at noon."
word_starts = [0, 4, 10, 15, 20, 23, 27]  # character offsets
inputs = tokenizer(text, return_tensors="pt")
first_tokens = [inputs.char_to_token(start) for start in word_starts]
"""
_FORWARD_CODE = """\
with torch.no_grad():
    logits = model(**inputs).logits[0]
"""
# By `TaskType.hf_problem_type`, which is None for tagging.
_DECODING_CODE = {
    "single_label_classification": "prediction = labels[logits.argmax().item()]\n",
    "multi_label_classification": (
        "prediction = [labels[index] for index, logit in enumerate(logits) if logit > 0]\n"
    ),
    "regression": "prediction = logits.item()\n",
    None: (
        "# A word has the tag of its first token.\n"
        "prediction = [labels[index] for index in logits[first_tokens].argmax(1).tolist()]\n"
    ),
}


def _get_input_code(task_type: TaskType) -> str:
    task = task_type.spec
    if task_type.is_pretokenized:
        return _JOINED_WORDS_CODE if task.tokenization == "text" else _WORDS_CODE
    if task.task_type == "entity_typing":
        return _MENTION_CODE
    return _TEXT_CODE if len(task.text_columns) == 1 else _TEXT_PAIR_CODE


def format_usage_section(task_type: TaskType, class_suffix: str) -> str:
    """Return a Markdown section with a Python program that predicts one example of `task_type`.

    `class_suffix` is that of the model's `ClassifierConfig`.
    """
    code = (
        _LOADING_CODE.format(suffix=class_suffix)
        + _get_input_code(task_type)
        + _FORWARD_CODE
        + _DECODING_CODE[task_type.hf_problem_type]
    )
    return f"\n## Usage\n\n```python\n{code}print(prediction)\n```\n"
