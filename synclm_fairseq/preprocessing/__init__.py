"""`synclm parse`, `binarize` and `inspect`, in resumable shards."""
