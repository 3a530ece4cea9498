#!/usr/bin/env bash
# The paper's pre-training, with every option pinned. Run it again to resume.
#
#   bash recipes/pretrain.sh SETTING DATA SAVE_DIR [fairseq-train flags]
#
# SETTING is base or large, or one of the base model's variants: continuous, phrase, tree or seprem.
# Later flags override the recipe's. It uses every visible GPU, or PROCESSES processes.
set -euo pipefail

if [[ $# -lt 3 ]]; then
  sed -n '2,7s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi
setting=$1 data=$2 save_dir=$3
shift 3

model=FacebookAI/roberta-base batch=512 updates=300000 warmup_updates=24000 phrase=1 tree=1 seprem=0
case $setting in
  base) ;;
  large) model=FacebookAI/roberta-large batch=256 updates=350000 warmup_updates=30000 ;;
  continuous) phrase=0 tree=0 ;;
  phrase) tree=0 ;;
  tree) phrase=0 ;;
  seprem) phrase=0 tree=0 seprem=1 ;;
  *) echo "error: SETTING is base, large, continuous, phrase, tree or seprem, not $setting" >&2; exit 2 ;;
esac

if [[ -n ${RANK:-} ]]; then  # a launcher has already started one process for each device
  process_count=1
elif [[ -n ${PROCESSES:-} || " $* " == *" --cpu "* ]]; then
  process_count=${PROCESSES:-1}
else
  process_count=$(python -c 'from synclm_fairseq.hardware import count_gpus; print(count_gpus())')
fi
launcher=(fairseq-train)
if ((process_count > 1)); then
  export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-600}  # time to save
  launcher=(torchrun --standalone --nproc-per-node "$process_count" --no-python fairseq-train)
fi

# Without --distributed-world-size, fairseq starts a process for each GPU. WORLD_SIZE overrides it.
exec "${launcher[@]}" "$data" --save-dir "$save_dir" --distributed-world-size 1 \
  --user-dir synclm_fairseq --task syntax_masked_lm --criterion synclm \
  --arch roberta_base --init-from "$model" --seed 1 \
  --tokens-per-sample 512 --sample-break-mode complete --global-batch "$batch" \
  --mask-prob 0.15 --leave-unmasked-prob 0.1 --random-token-prob 0.1 \
  --phrase-weight "$phrase" --tree-weight "$tree" --temperature 0.1 --negatives 3 --layer -1 \
  --head-weight "$seprem" --distance-weight "$seprem" \
  --arc-weight 0 --arc-layers "" --distillation-weight 0 --detection-weight 0 \
  --corrupted-fraction 0.85 --edits syntactic --embeddings trained \
  --phrase-height 2 --phrase-anchors 0.15 --tree-anchors 0.15 --min-subtree 2 --max-subtree 10 \
  --dropout 0.1 --attention-dropout 0.1 --activation-dropout 0 \
  --optimizer fused_adamw --adam-betas '(0.9, 0.98)' --adam-eps 1e-6 --weight-decay 0.01 \
  --clip-norm 1 --lr 3e-5 --lr-scheduler polynomial_decay --power 1 --end-learning-rate 0 \
  --warmup-updates "$warmup_updates" --total-num-update "$updates" --max-update "$updates" \
  --validate-interval-updates 10000 --save-interval-updates 10000 \
  --validate-interval 1000000 --best-checkpoint-metric ppl --patience 5 \
  --keep-interval-updates 1 --no-epoch-checkpoints \
  --num-workers 2 --log-format json --log-interval 100 "$@"
