"""The fixed symbols of the `head` and `join` streams, and their ids once binarized."""

# Every fairseq dictionary starts with these four symbols.
SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BOS, PAD, EOS, UNK = range(4)

MAX_SYMBOL_VALUE = 1023  # the largest offset to a head, and the largest constituent height

HEAD_SYMBOLS = (*SPECIAL_SYMBOLS, "_", *map(str, range(-MAX_SYMBOL_VALUE, MAX_SYMBOL_VALUE + 1)))
NO_HEAD = HEAD_SYMBOLS.index("_")
ROOT = HEAD_SYMBOLS.index("0")  # a signed offset to the head has the id ROOT + offset

JOIN_SYMBOLS = (*SPECIAL_SYMBOLS, "S", "_", *map(str, range(MAX_SYMBOL_VALUE + 1)))
SENTENCE_START = JOIN_SYMBOLS.index("S")
NO_JOIN = JOIN_SYMBOLS.index("_")
INSIDE_WORD = JOIN_SYMBOLS.index("0")  # a constituent height has the id INSIDE_WORD + height
