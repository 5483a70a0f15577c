"""Where a network comes from. Nothing outside this package asks which source it has."""

from oodpaper.base.backbones import Backbone
from oodpaper.study.models import Model
from oodpaper.study.public_checkpoints import PublicCheckpoint
from oodpaper.study.runs import Run
from oodpaper.study.sources.backbone import FrozenBackbone
from oodpaper.study.sources.base import Source
from oodpaper.study.sources.given import Given
from oodpaper.study.sources.public import Published
from oodpaper.study.sources.trained import FineTuned, FromScratch

__all__ = ["Source", "source_of"]


def source_of(run: Run) -> Source:
    match run.recipe.network:
        case Backbone() | Model(frozen=True) as backbone:
            return FrozenBackbone(run, backbone)
        case PublicCheckpoint() as checkpoint:
            return Published(run, checkpoint)
        case Model(trained_on=str()) as model:
            return Given(run, model)
        case architecture if finetuning := run.recipe.finetuning:
            return FineTuned(run, architecture, finetuning)
        case architecture:
            return FromScratch(run, architecture)
