"""What a model is made of. This is the only place that reads `training.scheme`."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from geolabel.support.errors import InputError

from tighnari_model.config import Config
from tighnari_model.decoders import decoder_type
from tighnari_model.decoders.base import VoteRule


@dataclass(frozen=True)
class Stage:
    """`epochs` over the training surveys of some `sets`. If `taught`, the first stage's result completes the labels."""

    sets: tuple[str, ...]
    epochs: int
    rate: float
    suffix: str = ""
    mixup: float = 0.0
    taught: bool = False


@dataclass(frozen=True)
class Refit:
    """A network that answers in place of the folds' networks. Its `number` is no fold's, so nothing is held out."""

    number: int
    stage: Stage


@dataclass(frozen=True)
class Expert:
    """Networks that go through the same stages. Network i has fold i held out."""

    name: str
    networks: int
    stages: list[Stage]
    neighbors: bool = False
    """Whether it takes the neighbours' labels as an input."""
    refit: Refit | None = None

    @property
    def numbers(self) -> list[int]:
        """Of all its networks, the longest to train first."""
        return [*([self.refit.number] if self.refit else []), *range(self.networks)]

    @property
    def answering(self) -> list[int]:
        """The numbers of the networks whose mean is its answer."""
        return [self.refit.number] if self.refit else self.numbers

    def stages_of(self, number: int) -> list[Stage]:
        return [self.refit.stage] if self.refit and number == self.refit.number else self.stages

    @property
    def taught(self) -> bool:
        return any(stage.taught for stage in self.stages)


@dataclass(frozen=True)
class Voter:
    name: str
    title: str
    surveys: str
    """The set that votes."""
    rule: VoteRule


@dataclass(frozen=True)
class Plan:
    experts: list[Expert]
    voters: list[Voter]
    kriged: list[str]
    """The sets that are kriged."""
    folds: int
    """How many folds the decoder is fitted on."""
    fold_models: int
    """How many folds have a model of their own."""
    takes_any_member: bool
    """Whether the decoder can use members beside the experts and the voters."""

    @classmethod
    def of(cls, config: Config, sets: Collection[str]) -> "Plan":
        """The plan for these settings and these sets of surveys: `pa`, `po` or both."""
        scheme, decoder = config.training.scheme, decoder_type(config)
        needed = {"experts": [], "pa": ["pa"], "po": ["po"]}.get(scheme, ["pa", "po"])
        if not set(needed) <= set(sets):
            raise InputError(f"training.scheme {scheme} needs --{' and --'.join(needed)}")

        experts = []
        near, far, folds = config.near, config.far, config.geography.folds
        if "pa" in sets and scheme in ("experts", "pa"):
            stage = Stage(("pa",), near.epochs, near.rate, mixup=near.mixup)
            refits = near.refit_epochs and not near.neighbors
            refit = Refit(folds, replace(stage, epochs=near.refit_epochs)) if refits else None
            experts.append(Expert("near", min(near.models, folds), [stage], near.neighbors, refit))
        if "po" in sets and scheme != "pa" and far.models:
            experts.append(Expert("far", min(far.models, folds), _far_stages(config, "pa" in sets)))

        voters, rules = [], decoder.vote_rules(config)
        if "pa" in sets and "pa" in rules:
            voters.append(Voter("pa-vote", "PA neighbours", "pa", rules["pa"]))
        if "vote-po" in sets and "po" in rules and scheme in ("experts", "po"):
            voters.append(Voter("po-vote", "PO neighbours", "vote-po", rules["po"]))
        if not experts and not (decoder.takes_any_member and config.decoding.smooth):
            raise InputError("far.models = 0 leaves no expert, which needs decoding.smooth in a blend")
        learnt_from = {"pa", "po"} if scheme == "experts" else {"pa", scheme}
        kriged: list[str] = [name for name in config.decoding.kriging if name in sets and name in learnt_from]
        networks = [expert.networks for expert in experts] or [folds]
        return cls(experts, voters, kriged, decoder.folds_needed(networks), max(networks), decoder.takes_any_member)


def _far_stages(config: Config, has_pa: bool) -> list[Stage]:
    near, far, scheme = config.near, config.far, config.training.scheme
    if not has_pa or scheme == "po":
        return [Stage(("po",), far.epochs, far.rate)]
    if scheme == "teacher":
        stages = [Stage(("pa",), near.epochs, near.rate, "-teacher"), Stage(("po",), far.epochs, far.rate, taught=True)]
    else:
        stages = [Stage(("pa", "po"), far.epochs, far.rate)]
    if far.second_epochs and scheme != "joint":
        stages.append(Stage(("pa",), far.second_epochs, far.second_rate, "-finish"))
    return stages
