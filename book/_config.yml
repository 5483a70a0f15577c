title: "No true state of the art? A reproduction"
author: the oodpaper contributors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, results, "**.ipynb_checkpoints"]
bibtex_bibfiles: [references.bib, beyond.bib]

# `python -m oodpaper book` has executed the notebooks already.
execute:
  execute_notebooks: "off"
  stderr_output: remove

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

latex:
  use_jupyterbook_latex: false

sphinx:
  recursive_update: true
  config:
    # In full, to leave out Jupyter Book's sphinx_thebe, which logs an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - oodpaper.book.downloads
      - oodpaper.book.lookup
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    html_show_search_summary: false  # summaries need a request, which file:// refuses
    html_copy_source: false
    html_context: {default_mode: auto}  # unset, the theme logs an error on a first visit
    html_theme_options:
      use_download_button: false
      use_fullscreen_button: false
    myst_heading_anchors: 3
    nb_code_prompt_show: code
    nb_code_prompt_hide: hide code
    nb_render_markdown_format: myst
    nb_mime_priority_overrides: [[html, text/markdown, 5]]  # see oodpaper/book/show.py
    default_role: code  # docstrings quote code as Markdown does
    autodoc_member_order: bysource
    autodoc_typehints: none
