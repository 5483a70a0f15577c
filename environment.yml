# conda env create -f environment.yml && conda activate oodpaper && make all
name: oodpaper
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - make
  - pip
  - pip:  # torch too: on a login node without a GPU, conda would pick its CPU build
      - --editable .[book,timm,transformers]
