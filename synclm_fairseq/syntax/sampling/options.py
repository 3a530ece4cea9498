"""The options of masking and of the training objective. fairseq's flags are derived from them."""

import re
from dataclasses import dataclass, fields
from typing import Any

from synclm_fairseq.errors import InputError
from synclm_fairseq.options import accept_aliases, define_option, validate_option

_WEIGHT_SUFFIX = "_weight"
_EDIT_CHOICES = ("syntactic", "random")
_WITHOUT_PAPER_LOSSES = {"phrase_weight": 0, "tree_weight": 0}
_DETECTION = _WITHOUT_PAPER_LOSSES | {"arc_weight": 1.5, "detection_weight": 1.5}
DEFAULT_OBJECTIVE = "detection"  # what the name "default" stands for
# Overrides of the defaults of `ObjectiveOptions`, which are the paper's objective.
NAMED_OBJECTIVES: dict[str, dict[str, Any]] = {
    "default": _DETECTION,
    "detection": _DETECTION,
    "arc": _WITHOUT_PAPER_LOSSES | {"arc_weight": 4, "distillation_weight": 20},
    "paper": {},
    "phrase": {"tree_weight": 0},
    "tree": {"phrase_weight": 0},
    "seprem": _WITHOUT_PAPER_LOSSES | {"head_weight": 1, "distance_weight": 1},
    "mlm": _WITHOUT_PAPER_LOSSES,
}


@dataclass
class MaskingOptions:
    """The probabilities of whole-word masking. The constructor validates them."""

    mask_prob: float = define_option(0.15, "fraction of words to predict")
    leave_unmasked_prob: float = define_option(0.1, "fraction of predicted words left unchanged")
    random_token_prob: float = define_option(
        0.1, "fraction of predicted words replaced by random tokens"
    )

    def __post_init__(self) -> None:
        validate_option(self, 0 < self.mask_prob <= 1, "mask_prob", "above 0 and at most 1")
        validate_option(
            self, 0 <= self.leave_unmasked_prob <= 1, "leave_unmasked_prob", "from 0 to 1"
        )
        validate_option(
            self,
            0 <= self.random_token_prob <= 1 - self.leave_unmasked_prob,
            "random_token_prob",
            "from 0 to 1 minus --leave-unmasked-prob",
        )


@accept_aliases
@dataclass
class ObjectiveOptions:
    """The weights and settings of the losses that are added to MLM.

    A field `NAME_weight` enables the objective that is registered as NAME. The defaults are the
    paper's objective. The constructor validates the values.
    """

    phrase_weight: float = define_option(1.0, "weight of the phrase loss; 0 disables it")
    tree_weight: float = define_option(1.0, "weight of the tree loss; 0 disables it")
    head_weight: float = define_option(0.0, "weight of SEPREM's head prediction")
    distance_weight: float = define_option(0.0, "weight of SEPREM's distance prediction")
    arc_weight: float = define_option(0.0, "weight of the arc loss, at each of its layers")
    arc_layers: str = define_option(
        "", "layers of the arc loss, such as 3,4; by default those at 1/2 and 2/3 of the depth"
    )
    distillation_weight: float = define_option(
        0.0, "weight of hidden-state distillation from the frozen initial model", alias="tether"
    )
    temperature: float = define_option(0.1, "temperature of InfoNCE")
    negatives: int = define_option(3, "negatives for each anchor")
    layer: int = define_option(
        -1, "layer of the phrase, tree and SEPREM losses, from 1; -1 is the last"
    )
    phrase_height: int = define_option(2, "maximum height of a phrase")
    phrase_anchors: float = define_option(0.15, "fraction of tokens that anchor the phrase loss")
    tree_anchors: float = define_option(0.15, "fraction of tokens that anchor the tree loss")
    min_subtree: int = define_option(2, "minimum number of tokens in an anchor's subtree")
    max_subtree: int = define_option(10, "maximum number of tokens in an anchor's subtree")
    detection_weight: float = define_option(0.0, "weight of error detection on corrupted sentences")
    corrupted_fraction: float = define_option(
        0.85, "fraction of the blocks that error detection replaces by corrupted sentences"
    )
    edits: str = define_option(
        "syntactic",
        "the grammar edits of error detection: syntactic, or random as a control",
        *_EDIT_CHOICES,
    )

    def __post_init__(self) -> None:
        for objective_name, weight in self.weights.items():
            validate_option(self, weight >= 0, objective_name + _WEIGHT_SUFFIX, "0 or more")
        for name in ("temperature", "negatives", "phrase_height"):
            validate_option(self, getattr(self, name) > 0, name, "above 0")
        for name in ("phrase_anchors", "tree_anchors"):
            validate_option(self, 0 < getattr(self, name) <= 1, name, "above 0 and at most 1")
        validate_option(
            self, 0 < self.corrupted_fraction < 1, "corrupted_fraction", "above 0 and below 1"
        )
        validate_option(self, self.edits in _EDIT_CHOICES, "edits", " or ".join(_EDIT_CHOICES))
        is_layer_list = bool(re.fullmatch(r"(\d+(,\d+)*)?", str(self.arc_layers)))
        validate_option(self, is_layer_list, "arc_layers", "numbers with commas between")
        validate_option(self, self.min_subtree >= 2, "min_subtree", "2 or more")
        validate_option(
            self, self.max_subtree >= self.min_subtree, "max_subtree", "--min-subtree or more"
        )

    @staticmethod
    def named(name: str, **changes: Any) -> "ObjectiveOptions":
        """Return the options of `synclm pretrain --objective NAME`.

        Args:
            name: A key of `NAMED_OBJECTIVES`.
            changes: Fields to override.
        """
        if name not in NAMED_OBJECTIVES:
            raise InputError(f"The objectives are {', '.join(NAMED_OBJECTIVES)}, not {name}.")
        return ObjectiveOptions(**NAMED_OBJECTIVES[name] | changes)

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each enabled objective, by its name."""
        return {
            option.name.removesuffix(_WEIGHT_SUFFIX): getattr(self, option.name)
            for option in fields(ObjectiveOptions)
            if option.name.endswith(_WEIGHT_SUFFIX) and getattr(self, option.name)
        }
