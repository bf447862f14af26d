"""The sources of scores that a decoder combines."""

from tighnari_model.hardware import Hardware
from tighnari_model.members.base import Member
from tighnari_model.members.networks import Networks
from tighnari_model.members.trees import Trees
from tighnari_model.members.votes import Vote
from tighnari_model.model_folder import ModelFolder


def members_of(folder: ModelFolder, hardware: Hardware) -> dict[str, Member]:
    """The members of a model's plan by name, yet to be fitted or loaded."""
    plan, config = folder.plan, folder.config
    members: list[Member] = [Networks(folder, hardware, expert) for expert in plan.experts]
    if plan.takes_any_member and config.decoding.trees and folder.schema.has_table:
        members.append(Trees(folder, hardware))
    members += [Vote(folder, hardware, voter) for voter in plan.voters]
    return {member.name: member for member in members}
