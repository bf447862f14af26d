"""The sources of scores that a decoder combines."""

import numpy as np
import torch

from tighnari_model.hardware import Hardware
from tighnari_model.members.base import Member
from tighnari_model.members.kriged import Kriged
from tighnari_model.members.networks import Networks
from tighnari_model.members.smooth import Smooth
from tighnari_model.members.votes import Vote
from tighnari_model.model_folder import ModelFolder
lazy from tighnari_model.members.trees import Trees


def members_of(folder: ModelFolder, hardware: Hardware, species: np.ndarray | None = None) -> dict[str, Member]:
    """The members of a model's plan by name, yet to be fitted or loaded. They score `species`, or else all."""
    plan, decoding, schema = folder.plan, folder.config.decoding, folder.schema
    given = folder, hardware, np.arange(len(folder.vocabulary)) if species is None else species
    members: list[Member] = [Networks(*given, expert) for expert in plan.experts]
    if plan.takes_any_member and decoding.trees and schema.has_table:
        members.append(Trees(*given))
    if plan.takes_any_member and decoding.smooth and schema.columns:
        members.append(Smooth(*given))
    if plan.takes_any_member and schema.has_table:
        members += [Kriged(*given, set_name) for set_name in plan.kriged]
    members += [Vote(*given, voter) for voter in plan.voters]
    return {member.name: member for member in members}


def titles_of(folder: ModelFolder) -> dict[str, str]:
    """What pages call the baselines, each member and the mixture."""
    members = members_of(folder, Hardware(torch.device("cpu")))
    titles = {name: member.title for name, member in members.items()}
    return {"absent": "absent everywhere", "commonest": "commonest species", **titles, "mixture": "mixture"}
