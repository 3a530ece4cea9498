"""`synclm pretrain`: parse, binarize, train, export and validate."""
