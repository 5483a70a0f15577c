"""A chapter's answer, and its verdicts on the paper's claims. The front page collects both."""

from inspect import cleandoc

from oodpaper.book.evidence import WHAT_WAS_RUN, Evidence
from oodpaper.book.show import Figures, display_text, guarded

VERDICTS = {True: "agrees", False: "differs", None: "not tested"}


def answer(text: str, scale: Evidence | str | None, *, when: object, figures: Figures) -> None:
    """The box that opens a page, guarded as by `say`. Rows of several scales name them in words."""
    text, extent = (
        guarded(text, when, figures),
        scale.extent if isinstance(scale, Evidence) else scale,
    )
    display_text(text, "answer", kind="answer", text=text, scale=extent or "")
    if isinstance(scale, Evidence):
        scale.show()
    elif scale:
        display_text(f"**Scale.** This rests on {scale}. {WHAT_WAS_RUN}", "scale")


def judge(
    statement: str,
    holds: object,
    scale: Evidence | None,
    *,
    paper: str,
    ours: str,
    when: object,
    figures: Figures,
    box: str = "claim",
) -> None:
    """Show one of the paper's claims, with our verdict.

    Args:
        holds: Whether our rows pass the claim's test; None if they cannot take it.
        scale: Of those rows. Other images than the paper's test nothing.
        paper: The published evidence.
        ours: Our evidence, guarded by `when` and `figures` as in `say`.
        box: "answer" if it opens the page.
    """
    is_tested = holds is not None and (scale is None or scale.on_benchmarks)
    verdict, ours = VERDICTS[bool(holds) if is_tested else None], guarded(ours, when, figures)
    paper = cleandoc(paper).replace("\n", " ")
    text = f"**The paper's claim.** {statement} {badge(verdict)}\n\n"
    text += f"- *Published.* {paper}\n- *Ours.* {ours}"
    record = {"statement": statement, "verdict": verdict, "scale": scale.extent if scale else ""}
    display_text(text, box, kind="claim", text=ours, **record)
    if scale and box == "answer":
        scale.show()


def badge(verdict: str) -> str:
    words = verdict if verdict == VERDICTS[None] else f"ours {verdict}"
    return f'<span class="verdict {verdict.replace(" ", "-")}">{words}</span>'
