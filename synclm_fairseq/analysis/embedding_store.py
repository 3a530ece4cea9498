"""A treebank's word vectors, computed in one pass of the encoder and cached on disk."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.analysis.inputs import TreebankSplits
from synclm_fairseq.arrays import IntArray
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.word_pooling import compute_word_vectors

# A sentence's index and its word vectors, (words, layers, hidden_size).
IndexedWordVectors = tuple[int, Tensor]


class EmbeddingStore:
    """The word vectors of a list of sentences, held in a file at two bytes a value.

    Attributes:
        word_counts: (sentences,) the number of words in each sentence.
        num_layers: The number of stored layers.
        hidden_size: The size of a word vector in one layer.
        device: The device of the tensors that are read.
        dtype: The dtype of the tensors that are read.
    """

    def __init__(
        self,
        file: IO[bytes],
        word_counts: Sequence[int],
        word_vectors: Iterable[IndexedWordVectors],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """Write `word_vectors`, which may be in any order, to the seekable `file`."""
        self.word_counts = np.array(word_counts)
        self.device = device
        self.dtype = dtype
        self._file = file
        self._byte_offsets = [0] * len(word_counts)
        self._storage_dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.half
        for sentence_index, vectors in word_vectors:
            _, self.num_layers, self.hidden_size = vectors.shape
            self._byte_offsets[sentence_index] = file.tell()
            raw_bytes = vectors.to(self._storage_dtype).contiguous().view(torch.uint8)
            file.write(raw_bytes.cpu().numpy().data)
        file.flush()

    def read_vectors(self, sentence_indices: IntArray) -> Tensor:
        """Return the concatenated vectors of `sentence_indices`: (words, layers, hidden_size)."""
        word_counts = self.word_counts[sentence_indices].tolist()
        vectors = torch.empty(
            sum(word_counts), self.num_layers, self.hidden_size, dtype=self._storage_dtype
        )
        sentence_views = vectors.split(word_counts)
        for sentence_index, sentence_view in zip(sentence_indices, sentence_views, strict=True):
            self._file.seek(self._byte_offsets[sentence_index])
            buffer = sentence_view.view(torch.uint8).numpy().data
            self._file.readinto(buffer)  # type: ignore[attr-defined]
        return vectors.to(self.device, self.dtype)

    def iterate_sentences(self) -> Iterator[IndexedWordVectors]:
        """Yield each sentence's index and vectors, in order."""
        for sentence_index in range(len(self.word_counts)):
            yield sentence_index, self.read_vectors(np.array([sentence_index]))


@contextmanager
def open_embedding_stores(
    model: InferenceModel, splits: TreebankSplits, layers: Sequence[int], scratch_directory: str
) -> Iterator[dict[str, EmbeddingStore]]:
    """Encode each split into a store whose temporary file is deleted when the context exits.

    Args:
        model: The frozen encoder.
        splits: The sentences to encode.
        layers: The layers to store. Layer 0 is the embeddings.
        scratch_directory: The directory of the files. Empty means the system's temporary one.

    Raises:
        InputError: If the vectors cannot be written, as on a full disk.
    """
    # Training with fp16 matmuls would need loss scaling.
    dtype = torch.float32 if model.dtype == torch.half else model.dtype
    with ExitStack() as exit_stack:
        embedding_stores = {}
        for split, sentences in splits.items():
            file = exit_stack.enter_context(tempfile.TemporaryFile(dir=scratch_directory or None))
            word_counts = [len(sentence.word_ends) for sentence in sentences]
            word_vectors = (
                (sentence_index, vectors[:, layers])
                for sentence_index, vectors in compute_word_vectors(model, sentences)
            )
            try:
                embedding_stores[split] = EmbeddingStore(
                    file, word_counts, word_vectors, model.device, dtype
                )
            except OSError as error:
                with suppress(OSError):  # Closing flushes the file, and would replace this error.
                    file.close()
                raise InputError(
                    "Cannot write the word vectors to "
                    f"{scratch_directory or tempfile.gettempdir()}: {error.strerror}. "
                    "Give another directory with --scratch."
                ) from None
        yield embedding_stores
