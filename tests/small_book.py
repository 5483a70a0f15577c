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
record("readme", {"text/html": ""}, text=answers[0])

# %%
from matplotlib import pyplot

pyplot.plot([0, 1]);
"""
GALLERY = r'''# %% [markdown]
# See [a page](first.ipynb), [a label](#table-1) and [this page](#table-7).
#
# $$
# x = 1 \tag{12}
# $$

# %% tags=["experiment"]
def box(name, text, label=""):
    return {"text/markdown": f"{label}::::{{div}} {name}\n{text}\n::::"}

def item(title, form="table"):
    anchor = title.lower().replace(" ", "-").replace(".", "-")
    shown = box(f"{form}-caption", f"**{title}.** A caption.", f"({anchor})=\n")
    record("item", shown, title=title, anchor=anchor, caption="A caption.", form=form)

def table(title, rows, columns, cell):
    item(title)
    head = "".join(f'<th scope="col" class="number">Set{n}</th>' for n in range(columns))
    group = f'<th scope="rowgroup" colspan="{columns + 1}"><span>CIFAR-10 as ID</span></th>'
    cells = "".join(cell.format(n / (columns - 1)) for n in range(columns))
    label = '<th scope="row">Relative Mahalanobis <small>tuned</small></th>'
    kinds = ["", "published continued"] * (rows // 2)
    body = "".join(f'<tr class="{kind}">{label}{cells}</tr>' for kind in kinds)
    html = f"""<div class="table-scroll" tabindex="0"><table class="result">
    <thead><tr><th scope="col">Detector</th>{head}</tr></thead>
    <tbody><tr class="heading">{group}</tr>{body}</tbody></table></div>
    <div class="downloads"><a class="csv" href="data:,">Figures shown</a>
    <a class="csv" href="data:,">Rows behind it</a><details class="columns">
    <summary>Columns</summary><dl><dt>auroc</dt><dd>In percent.</dd></dl></details></div>"""
    display({"text/html": html}, raw=True)

# %% tags=["answer"]
display(box("answer", "**No.** It depends."), box("scale", "Small networks."), raw=True)

# %%
for verdict in ("reproduced", "too-close", "not-seen", "not-tested"):
    text = f'**[A claim](first.ipynb)** <b class="verdict {verdict}">{verdict}</b> Why.'
    display(box("finding", text), raw=True)
display(box("claim", text), box("changed", "Re-executed."), raw=True)
display(box("source", ":::{dropdown} Source\n```python\nx = 1\n```\n:::"), raw=True)

# %%
table("Table 10", 40, 14, '<td class="number">88.8<small>&nbsp;±1.0</small></td>')
table("Table 7", 2, 2, '<td class="number"><strong>88.8</strong></td>')
table("Regret", 4, 17, '<td class="number shaded" style="--shade: {}">8.8<small>a</small></td>')
record("untrue remark", {"text/html": ""}, text="Shown nowhere.")
item("Figure 2", "figure")
item("Table E.3")
'''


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

    def add_gallery(self):
        """A page with each kind of markup that `show` makes, and a page of API entries."""
        self.add("gallery", f"{HEAD.format(title='Gallery')}\n{GALLERY}")
        self.add("list_of_items", (ROOT / "notebooks" / "list_of_items.py").read_text())
        entries = "".join(f".. autoclass:: oodpaper.{n}\n" for n in ("Classifier", "MaxLogit"))
        self.write("book/guide/reexecuting.md", f"# API\n\n```{{eval-rst}}\n{entries}```\n")
        self.write("book/_toc.yml", "- file: guide/reexecuting\n", "a")
        self.append("first", "# %% [markdown]\n# (table-1)=\n# ## Table 7 and Table 70, in words")
