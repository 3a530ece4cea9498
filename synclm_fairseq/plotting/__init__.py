"""What all plots share, and the training curves of `pretrain` and `finetune`."""
