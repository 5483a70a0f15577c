# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Tables, figures and algorithms
#
# Whatever reproduces a table, figure or algorithm of the paper carries the paper's number. Those
# that only this book has come last, page by page.

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
from itertools import groupby

from oodpaper.book import check_parameters, say
from oodpaper.book.executed import records
from oodpaper.book.show import has_number, in_order

check_parameters(globals())

# %% tags=["reads-pages"]
items = [record for record in records(profile, source) if record["kind"] == "item"]


def entry(item, where=""):
    link = f'<a href="{item["page"]}.html#{item["anchor"]}">{item["title"]}</a>'
    return f"- **{link}.** {item['caption']} {where}"


def show_numbered(form):
    numbered = in_order(item for item in items if item["form"] == form)
    say("\n".join(entry(item, f"<small>{item['page_title']}</small>") for item in numbered))


# %% [markdown]
# ## The paper's tables

# %%
show_numbered("table")

# %% [markdown]
# ## The paper's figures

# %%
show_numbered("figure")

# %% [markdown]
# ## The paper's algorithms

# %%
show_numbered("algorithm")

# %% [markdown]
# ## The book's own

# %%
own = [item for item in items if not has_number(item)]
for page, on_page in groupby(own, key=lambda item: item["page_title"]):
    say(f"*{page}*\n\n" + "\n".join(map(entry, on_page)))
