"""Classification with ONNX Runtime, for `predict.py`. It needs only onnxruntime and tokenizers.

It reads a request from each line of standard input, and answers with the predicted label indices.
"""

import json
import os
import sys
from itertools import batched

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def main():
    model_path, tokenizer_path, pad_id = sys.argv[1:]
    options = onnxruntime.SessionOptions()  # every graph optimization is on by default
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model_path, options)
    tokenizer = Tokenizer.from_file(tokenizer_path)
    for line in sys.stdin:
        texts, batch_size = json.loads(line)
        sequences = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
        order = sorted(range(len(texts)), key=lambda index: len(sequences[index]))
        labels = np.zeros(len(texts), int)
        for indices in batched(order, batch_size):
            input_ids = np.full((len(indices), len(sequences[indices[-1]])), int(pad_id))
            for row, index in zip(input_ids, indices, strict=True):
                row[: len(sequences[index])] = sequences[index]
            mask = (input_ids != int(pad_id)).astype(np.int64)
            (logits,) = session.run(None, {"input_ids": input_ids, "attention_mask": mask})
            labels[list(indices)] = logits.argmax(1)
        print(json.dumps(labels.tolist()), flush=True)


if __name__ == "__main__":
    main()
