"""A chapter's answer, and its verdicts on the paper's claims. The front page collects both."""

from inspect import cleandoc
from math import inf

import pandas as pd

from oodpaper.book.evidence import WHAT_WAS_RUN, Evidence
from oodpaper.book.show import display_text, tidied
from oodpaper.report.names import network_name
from oodpaper.report.prose import counted, listing, literal
from oodpaper.report.verdicts import CERTAINTY, NOT_TESTED, TOO_CLOSE, Claim, Verdict, decide


def answer(text: str, scale: Evidence | str | None) -> None:
    """The box that opens a page. It states what was measured, in words that are true of any rows.

    Args:
        scale: The rows' `Evidence`, or words that name them if they are of several scales.
    """
    extent, text = scale.extent if isinstance(scale, Evidence) else scale, tidied(text)
    display_text(text, "answer", kind="answer", text=text, scale=extent or "")
    if isinstance(scale, Evidence):
        scale.show()
    elif scale:
        display_text(f"**Scale.** This rests on {scale}. {WHAT_WAS_RUN}", "scale")


def judge(
    claim: Claim, evidence: Evidence | pd.DataFrame, *, paper: str, ours: str, box: str = "claim"
) -> None:
    """Show one of the paper's claims with its verdict. One page judges each claim.

    Args:
        evidence: Plain rows are those of the paper's toys, where a seed draws new test points too.
        paper: The published evidence.
        ours: What we measured, in words that are true of any rows.
        box: "answer" if it opens the page.
    """
    if isinstance(evidence, pd.DataFrame):
        verdict = decide(claim, evidence, is_papers_network=True, images=inf)
        basis = f"the toys, {counted(evidence['seed'].nunique(), 'draw')}"
    else:
        verdict, networks = _verdict(claim, evidence), evidence.rows["network"].unique()
        times = {1: "once", 2: "twice"}.get(evidence.seeds, f"{evidence.seeds} times")
        basis = f"{literal(listing(map(network_name, networks)))}, trained {times}{evidence.sample}"
    lenders = listing(map(network_name, verdict.lenders))
    loan = f"We estimate the noise from repeated trainings of {lenders}." if verdict.lenders else ""
    paper, ours = (cleandoc(text).replace("\n", " ") for text in (paper, ours))
    text = (
        f"**The paper's claim.** {claim.statement} {badge(verdict.word)}\n\n"
        f"- *Published.* {paper}\n- *Ours.* {ours}\n"
        f"- *Judged on* {basis}. {loan} {_doubt(verdict)} "
        "[How verdicts are reached](verdicts.md)."
    )
    record = {"statement": claim.statement, "verdict": verdict.word, "loan": loan}
    display_text(text, box, kind="claim", text=ours, scale=basis, **record)
    if isinstance(evidence, Evidence) and box == "answer":
        evidence.show()


def badge(verdict: str) -> str:
    """Bold, so that it stands out in JupyterLab too, which lacks the book's style sheet."""
    return f'<b class="verdict {"-".join(verdict.split()[:2])}">{verdict}</b>'


def _verdict(claim: Claim, evidence: Evidence) -> Verdict:
    if not evidence.on_benchmarks:
        return Verdict(NOT_TESTED)
    splits = evidence.results.splits()
    return decide(
        claim,
        evidence.rows_with_folds(),
        is_papers_network=evidence.results.profile.trains_as_the_paper,
        images=min(split["images"] for name, split in splits.items() if name.endswith("-test")),
        others=evidence.other_networks,
    )


def _doubt(verdict: Verdict) -> str:
    if verdict.word == NOT_TESTED:
        return (
            "A test needs the paper's images, the rows that it compares, and a spread over seeds."
        )
    if verdict.word == TOO_CLOSE and max(verdict.share, 1 - verdict.share) >= CERTAINTY:
        side = "for" if verdict.share > 0.5 else "against"
        return (
            f"Our result speaks {side} the claim, but our figures are so noisy that chance alone "
            "could give as wide a margin."
        )
    chance = percent_in_doubt(verdict.share)
    text = f"If we trained and tested again, we put the claim's chance of holding at {chance}."
    bar = f" We decide only at {CERTAINTY:.0%} or more, or at {1 - CERTAINTY:.0%} or less."
    return text + bar * (verdict.word == TOO_CLOSE)


def percent_in_doubt(share: float) -> str:
    """Rounded towards 50%, so that a share just short of the bar never prints as the bar."""
    percent = 50 + int(round(100 * share - 50, 6))
    return {0: "under 1%", 100: "over 99%"}.get(percent, f"{percent}%")
