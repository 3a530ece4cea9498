"""The losses that are added to MLM. Each module registers its objectives. torch only."""
