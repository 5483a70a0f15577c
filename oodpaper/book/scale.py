"""The scale of a page's own results, in words for its captions."""

from dataclasses import dataclass

from oodpaper.book.show import say
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, listing
from oodpaper.report.published import published
from oodpaper.study import Committed, Results

WHAT_WAS_RUN = "[What was run, and how it departs from the paper](what_was_run.ipynb)."


@dataclass(frozen=True, eq=False)
class Scale:
    results: Results

    @property
    def on_benchmarks(self) -> bool:
        """Whether any ID set is one of the paper's."""
        return bool(published("results")["id"].isin(self.results.profile.datasets).any())

    @property
    def label(self) -> str:
        """For the title of a panel."""
        return f"Ours ({self.results.profile.name} profile)"

    @property
    def seeds(self) -> int:
        return len(self.results.profile.seeds)

    @property
    def network(self) -> str:
        return self.results.profile.network.name

    @property
    def extent(self) -> str:
        name = self.results.profile.name
        return f"`{name}` profile, {self.network}, {counted(self.seeds, 'seed')}"

    @property
    def stamp(self) -> str:
        """For the end of a caption."""
        return f"Ours: {self.extent}."

    @property
    def spread(self) -> str:
        """What a figure of ours is, for a caption."""
        if self.seeds == 1:
            return "from one seed, so with no spread"
        return "the mean ± the standard deviation over seeds"

    def show(self) -> None:
        """The note under a page's answer."""
        origin = "the committed rows" if isinstance(self.results, Committed) else "your own runs"
        text = f"**Scale.** “Ours” means {origin}: {self.extent}."
        if not self.on_benchmarks:
            text += " They exercise the method, and say nothing about the paper's figures."
        if any(split["source"].startswith("Stand-in") for split in self.results.splits().values()):
            text += " Some test sets are stand-ins."
        if missing := self.results.missing:
            text += f" Pairs with {listing(map(dataset_name, missing))} are not run."
        say(f"{text} {WHAT_WAS_RUN}", "scale")
