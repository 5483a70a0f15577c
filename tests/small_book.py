"""A book of three notebooks, with the real one's configuration and style."""

import shutil

from tests.tiny_study import ROOT

HEAD = """# %% [markdown]
# # {title}

# %% tags=["parameters"]
profile = None  # the scale
source = "runs"  # of the rows
seeds = None  # of the networks

# %% tags=["remove-cell"]
from IPython.display import display

def record(kind, shown=None, **fields):
    bundle = shown or {{"text/markdown": fields["text"]}}
    display(bundle, metadata={{"oodpaper": {{"kind": kind, **fields}}}}, raw=True)
"""
CHAPTER = """# %% tags=["experiment"]
text = f"{name} on {{profile}} {{source}}"

# %% tags=["answer"]
record("answer", text=text)
record("claim", statement="A claim", verdict="differs", text="Its evidence")
"""
INDEX = """# %% tags=["reads-pages"]
from oodpaper.book.executed import records

answers = [r["text"] for r in records(profile, source) if r["kind"] == "answer"]
print(answers)
record("readme", text=answers[0])

# %%
from matplotlib import pyplot

pyplot.plot([0, 1]);
"""


class SmallBook:
    def __init__(self, root):
        self.root, self.site = root, root / "book" / "_build" / "html"
        shutil.copytree(ROOT / "book" / "_static", root / "book" / "_static")
        for path in [ROOT / "book" / "_config.yml", *ROOT.glob("book/*.bib")]:
            shutil.copy(path, root / "book")
        self.write("book/_toc.yml", "format: jb-book\nroot: index\nchapters:\n")
        self.write("notebooks/index.py", f"{HEAD.format(title='Index')}\n{INDEX}")
        for name in ("first", "second"):
            self.add(name, f"{HEAD.format(title=name.title())}\n{CHAPTER.format(name=name)}")

    def write(self, path, text, mode="w"):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / path).open(mode) as file:
            file.write(text)

    def add(self, name, text):
        self.write(f"notebooks/{name}.py", text)
        self.write("book/_toc.yml", f"- file: {name}\n", "a")

    def append(self, name, cells):
        self.write(f"notebooks/{name}.py", f"\n{cells}\n", "a")
