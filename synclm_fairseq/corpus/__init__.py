"""From users' files to streams, and from binarized streams to blocks."""
