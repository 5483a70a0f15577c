"""What is settled at a fit, is saved with the detector, and every later use must agree with."""

from dataclasses import dataclass, field

from oodpaper.classifier.basis import Basis
from oodpaper.classifier.outputs import Head, Outputs
from oodpaper.datasets.image_set import ImageSet
from oodpaper.scoring.seen import Seen


@dataclass(frozen=True, eq=False)
class FittedTo:
    basis: Basis = field(default_factory=Basis)
    seen: dict[str, Seen] = field(default_factory=dict)  # the training and the validation images
    learnt: list[str] | None = None  # the classes of the training images, if the fit read them
    classes: list[str] | None = None  # the name of each logit
    head: Head | None = None  # that was fitted to an embedding

    def check_classes(self, images: ImageSet | Outputs, name: str) -> None:
        """Refuse ID images of classes that the fit has not seen, since they would look OOD."""
        labelled = images.class_names if isinstance(images, Outputs) else images.class_names()
        if not (labelled and self.learnt):
            return
        others = sorted(set(labelled.values()) - set(self.learnt))
        # Sets may name their classes in other ways, and subfolders need not be classes.
        is_whole = 1 < len(self.learnt) < len(labelled) == self.basis.widths.get("logits")
        if others and (
            len(others) < len(labelled) and not self._is_renumbered(labelled) or is_whole
        ):
            raise ValueError(
                f"{name} has {len(labelled)} classes, and the training images {len(self.learnt)}, "
                f"without {', '.join(others[:5])}. To a detector that learns, those would look "
                "OOD. Give it training images of each class, or move the others to an OOD set."
            )

    def _is_renumbered(self, labelled: dict[int, str]) -> bool:
        """Labels that are numbers may count from 0 in one set and from 1 in another."""
        learnt = self.learnt or []
        classes = len(labelled) if self.head else self.basis.widths.get("logits")
        return len(labelled) <= len(learnt) == classes and all(map(str.isdecimal, learnt))
