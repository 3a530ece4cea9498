"""The Python API: each command as a function, and the losses for a training loop of your own.

docs/api.md describes these names. Each is imported on first use.
"""
# ruff: noqa: E402


class _AllModules:
    """Makes every import below lazy (PEP 810), so that `synclm --help` does not import torch."""

    def __contains__(self, module_name: str) -> bool:
        return True


__lazy_modules__ = _AllModules()

from synclm_fairseq.analysis.attention.plots import plot_attention
from synclm_fairseq.analysis.constituents.plots import plot_dendrogram
from synclm_fairseq.analysis.probe.plots import plot_probe_layers, plot_probe_tree
from synclm_fairseq.analysis.probe.results import ProbeResult
from synclm_fairseq.api.batches import Corpus
from synclm_fairseq.api.commands.attention import analyze_attention
from synclm_fairseq.api.commands.binarize import CorpusResult, binarize
from synclm_fairseq.api.commands.blimp import score_blimp
from synclm_fairseq.api.commands.constituents import (
    parse_constituents,
    score_entity_recall,
    train_constituent_space,
)
from synclm_fairseq.api.commands.demo import DemoResult, run_demo
from synclm_fairseq.api.commands.detect import Detector, detect_errors
from synclm_fairseq.api.commands.export import export_model
from synclm_fairseq.api.commands.finetune import finetune
from synclm_fairseq.api.commands.inspect import inspect_corpus
from synclm_fairseq.api.commands.parse import parse
from synclm_fairseq.api.commands.perplexity import compute_perplexity
from synclm_fairseq.api.commands.predict import Predictor, predict
from synclm_fairseq.api.commands.pretrain import PretrainResult, pretrain
from synclm_fairseq.api.commands.probe import train_probe
from synclm_fairseq.api.commands.report import ReportResult, build_report
from synclm_fairseq.api.loss import SynclmLoss
from synclm_fairseq.api.model_with_loss import ModelWithLoss
from synclm_fairseq.api.models import Scorer, load_model
from synclm_fairseq.detection.find_errors import LineResult, WordError
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.blimp import BlimpResult
from synclm_fairseq.finetuning.command import FinetuneResult
from synclm_fairseq.finetuning.prediction.records import TaggedSpan, TextPrediction
from synclm_fairseq.plotting.training import plot_training
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions

__all__ = [
    "BlimpResult",
    "Corpus",
    "CorpusResult",
    "DemoResult",
    "Detector",
    "FinetuneResult",
    "InputError",
    "LineResult",
    "MaskingOptions",
    "ModelWithLoss",
    "ObjectiveOptions",
    "Predictor",
    "PretrainResult",
    "ProbeResult",
    "ReportResult",
    "Scorer",
    "SynclmLoss",
    "TaggedSpan",
    "TextPrediction",
    "WordError",
    "analyze_attention",
    "binarize",
    "build_report",
    "compute_perplexity",
    "detect_errors",
    "export_model",
    "finetune",
    "inspect_corpus",
    "load_model",
    "parse",
    "parse_constituents",
    "plot_attention",
    "plot_dendrogram",
    "plot_probe_layers",
    "plot_probe_tree",
    "plot_training",
    "predict",
    "pretrain",
    "run_demo",
    "score_blimp",
    "score_entity_recall",
    "train_constituent_space",
    "train_probe",
]
